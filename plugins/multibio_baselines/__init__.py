"""The baseline methods that others are compared with."""

from multibio import Named, hookimpl


@hookimpl
def multibio_image_fusers() -> Named:
    return {
        "average": "multibio_baselines.fixed:Average",
        "kong": "multibio_baselines.fixed:Kong",
        "singh": "multibio_baselines.singh:Singh",
    }


@hookimpl
def multibio_belief_fusers() -> Named:
    return {
        "sum": "multibio_baselines.rules:Sum",
        "product": "multibio_baselines.rules:Product",
        "min": "multibio_baselines.rules:Min",
        "max": "multibio_baselines.rules:Max",
        "all": "multibio_baselines.voting:AllOf",
        "any": "multibio_baselines.voting:AnyOf",
        "k-of-n": "multibio_baselines.voting:KOfN",
        "logistic": "multibio_baselines.classifiers:Logistic",
        "svm": "multibio_baselines.classifiers:Svm",
        "plr": "multibio_baselines.likelihood:Plr",
        "dempster-shafer": "multibio_baselines.likelihood:DempsterShafer",
        "quality-weighted": "multibio_baselines.quality_weighted:QualityWeighted",
    }


@hookimpl
def multibio_selectors() -> Named:
    return {"fallback": "multibio_baselines.fallback:Fallback"}
