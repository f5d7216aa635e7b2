"""Guards against false matches between two samples that are both unlike the training samples."""

from multibio import Named, hookimpl


@hookimpl
def multibio_guards() -> Named:
    return {
        "face-artefacts": "multibio_guards.face_artefacts:FaceArtefacts",
        "familiarity": "multibio_guards.familiarity:Familiarity",
        "template-novelty": "multibio_guards.template_novelty:TemplateNovelty",
    }


@hookimpl
def multibio_default_guards() -> dict[str, str]:
    return {
        "image": "familiarity",
        "template": "template-novelty",
        "visible-face": "face-artefacts",
        "thermal-face": "face-artefacts",
    }
