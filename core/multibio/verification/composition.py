"""Turning a graph of stored models into a model, without training."""

from multibio.contracts.errors import InputError
from multibio.decision.composition import compose_policy, explain_training_need, list_model_nodes
from multibio.graphs.graph import Graph
from multibio.storage.model_schema import System
from multibio.storage.verification_model import serialize_verification_model
from multibio.verification.metadata import ModelMetadata


def compose_model(graph: Graph) -> bytes:
    """Return the serialized model. It decides at the lowest of its models' rates."""
    if cause := explain_training_need(graph):
        raise InputError(
            f"{graph.name}: this graph is not a model, since {cause}; train it first: "
            f"multibio train {graph.name} MANIFEST --out {graph.name}.model, with the same "
            "--registry and --plugin"
        )
    policy = compose_policy(graph)
    models = list_model_nodes(policy.output)
    thresholds = policy.full_evidence_thresholds
    fmr = max(min(model.component.state["fmr"] for model in models), thresholds.lowest_fmr)
    metadata = ModelMetadata(
        graph=graph.name,
        inputs=list(graph.inputs),
        required=list(graph.required),
        fmr=fmr,
        threshold=thresholds.get_threshold(fmr),
        subjects=0,
        samples=0,
        failed_samples=0,
        impostor_trials=0,
        training_eer=None,
        training_fnmr=None,
        guards=[guard.name for guard in policy.guards],
        models=[model.method for model in models],
    )
    return serialize_verification_model(System(policy, metadata))
