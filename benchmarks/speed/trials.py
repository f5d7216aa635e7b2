"""Belief combination rules and error rates, over many trials at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from multibio import Roc
from multibio.toolkit.beliefs import CONFLICT, GENUINE, IGNORANCE, IMPOSTOR, hybrid_dsm, pcr5

from .jobs import Sides, register_job
from .sides import Call, create_map_call

TRIAL_COUNT = 100_000
PEER_TRIAL_COUNT = 500


@register_job(
    "pcr5", "PCR5 combination, in logs", pcr5, "pcr5", False, peer="evidencelib", target=500
)
@register_job(
    "dsm", "DSm combination, in logs", hybrid_dsm, "dsmh", True, peer="evidencelib", target=500
)
def prepare_belief_combination(
    rule: Callable[..., object], peer_method_name: str, is_free_model: bool
) -> Sides:
    from evidencelib import Frame

    create_frame = Frame.dsmt if is_free_model else Frame.dst
    frame = create_frame(["g", "i"])
    genuine, impostor = frame.symbols()
    peer_elements = {GENUINE: genuine, IMPOSTOR: impostor, IGNORANCE: genuine | impostor}
    if is_free_model:
        peer_elements[CONFLICT] = genuine & impostor

    rng = np.random.default_rng(0)
    sources = []
    peer_sources = []
    for masses in rng.dirichlet(np.ones(len(peer_elements)), (2, TRIAL_COUNT)):
        sources.append(dict(zip(peer_elements, np.log(masses.T.copy()), strict=True)))
        peer_masses = [
            frame.mass(dict(zip(peer_elements.values(), trial_masses, strict=True)))
            for trial_masses in masses[:PEER_TRIAL_COUNT]
        ]
        peer_sources.append(peer_masses)
    peer_rule = getattr(type(peer_sources[0][0]), peer_method_name)
    return Call(partial(rule, sources), TRIAL_COUNT), create_map_call(peer_rule, *peer_sources)


@register_job("roc-small", "EER, FNMR and ROC of 1e4 scores", 10**4, peer="scikit-learn")
@register_job(
    "roc", "EER, FNMR and ROC of 1e7 scores", 10**7, peer="scikit-learn", target=20, is_slow=True
)
def prepare_roc(trial_count: int) -> Sides:
    from sklearn.metrics import roc_curve

    rng = np.random.default_rng(0)
    is_genuine = rng.random(trial_count) < 0.01
    scores = rng.normal(size=trial_count) + 3 * is_genuine

    def compute_error_rates() -> object:
        roc = Roc(scores, is_genuine)
        return roc.eer, roc.gar(0.001), roc.curve

    return Call(compute_error_rates), Call(partial(roc_curve, is_genuine, scores))
