"""The document in a model file: the inputs, and each system's policy and metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from multibio.contracts.errors import InputError, MultibioError
from multibio.contracts.sample import Json
from multibio.decision.policy import Policy
from multibio.graphs.catalog import Catalog
from multibio.io.serialization import encode
from multibio.storage.migrations.models import FORMAT_VERSION, migrate_model
from multibio.storage.model_file import decode_model
from multibio.storage.node_schema import deserialize_nodes
from multibio.storage.policy_schema import deserialize_policy, serialize_policy


class System(NamedTuple):
    """A trained graph or fusion rule, with the metadata of its training."""

    policy: Policy
    facts: Any


class ModelContents(NamedTuple):
    """A graph's inputs are files, and a rule's are columns of scores."""

    inputs: list[Json]
    systems: dict[str, list[System]]
    """By name. A rule that uses a cohort has a second form, for files without one."""


def serialize_model(kind: str, contents: ModelContents) -> bytes:
    systems = {
        name: [{"policy": serialize_policy(policy), "facts": facts} for policy, facts in forms]
        for name, forms in contents.systems.items()
    }
    return encode_model(kind, contents.inputs, systems)


def encode_model(kind: str, inputs: list[Json], stored_systems: Json) -> bytes:
    header = {"format": FORMAT_VERSION, "kind": kind, "multibio": version("multibio")}
    return encode({**header, "inputs": inputs, "systems": stored_systems})


@contextmanager
def open_model_document(content: bytes, name: str | Path, kind: str) -> Iterator[Json]:
    """Yield the document in the current format. Any error in the block gets the model's `name`."""
    document = decode_model(content, name)
    if document["format"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{name}: this model has format {document['format']}, and this multibio reads up to "
            f"format {FORMAT_VERSION}; upgrade to multibio {document.get('multibio')} or later"
        )
    if document.get("kind") != kind:
        raise InputError(f"{name}: it is a model for {document.get('kind')}, and not for {kind}")
    try:
        yield migrate_model(document)
    except MultibioError as error:
        raise type(error)(f"{name}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{name}: the model is damaged: {error!r}") from error


@contextmanager
def open_model(
    content: bytes, name: str | Path, kind: str, catalog: Catalog, directory: Path | None = None
) -> Iterator[ModelContents]:
    """Yield all systems of a model, as `open_model_document` yields its document."""
    load_id = uuid4().hex

    def load_system(stored: Json) -> System:
        nodes = deserialize_nodes(stored["policy"]["nodes"], catalog, load_id, directory)
        return System(deserialize_policy(stored["policy"], nodes), stored["facts"])

    with open_model_document(content, name, kind) as document:
        systems = {key: list(map(load_system, forms)) for key, forms in document["systems"].items()}
        yield ModelContents(document["inputs"], systems)
