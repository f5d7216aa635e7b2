"""The start-up check of the model, which runs before the service listens."""

from multibio import Component, Model, MultibioError, PluginError


def prepare_model(model: Model) -> None:
    """Call `prepare` on every node, including those that a given probe would never reach."""
    for node in model.policy.nodes:
        if not isinstance(node.component, Component):
            continue
        prefix = f"{model.name}: node '{node.name}' ({node.kind} '{node.method}') cannot start"
        try:
            with model.workers:  # selects the device
                node.component.prepare()
        except MultibioError as error:
            raise PluginError(f"{prefix}: {error}") from error
        except Exception as error:
            raise PluginError(f"{prefix}: `prepare` raised {error!r}") from error
