"""Adding a node's name to the errors that its component raises."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from multibio.contracts.errors import Failure, MultibioError, PluginError
from multibio.graphs.graph import Node

MESSAGE_PREFIX = "node '"


@contextmanager
def wrap_component_errors(node: Node, activity: str) -> Iterator[None]:
    """Prefix any error with the node and the `activity`. A `Failure` passes unchanged."""
    prefix = f"{MESSAGE_PREFIX}{node.name}' ({node.kind} '{node.method}'), {activity}"
    try:
        yield
    except Failure:
        raise
    except MultibioError as error:
        if str(error).startswith(MESSAGE_PREFIX):  # it came from an input that ran lazily
            raise
        raise type(error)(f"{prefix}: {error}") from error
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise PluginError(f"{prefix}: {error!r} at {frame.filename}:{frame.lineno}") from error
