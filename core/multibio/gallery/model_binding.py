"""Selecting the model that a gallery works with: the caller's, or the one that it stores."""

import logging
from contextlib import suppress

from multibio.contracts.errors import InputError
from multibio.gallery.sqlite_store import SqliteStore
from multibio.gallery.upgrade import attach_model
from multibio.registry import Registry
from multibio.storage.gallery.state import Binding
from multibio.storage.migrations.format1_backup import get_backup_path
from multibio.verification.model import Model

UNNAMED_MODEL = "?"
"""The file name in the binding of a model that has no file."""

log = logging.getLogger("multibio")


def select_model(store: SqliteStore, requested: Model | None, registry: Registry | None) -> Model:
    """Return the `requested` model if it makes the gallery's templates, and else the stored one.

    The stored model replaces a requested one only if that was saved over its file.
    """
    binding = store.read_binding()
    if binding is None:
        if requested is None:
            raise InputError(f"{store.path}: the gallery is new; give the model to enrol with")
        store.bind(create_binding(requested, requested), requested.content)
        binding = store.read_binding()  # another process may have come first
        assert binding

    if not binding.name:  # a gallery of format 1 stores no model until its first use
        model = _bind_format_1_model(store, binding, requested)
        _attach_own_model(store, binding, model)
        if requested and requested.template_hash == model.template_hash:
            return requested
    elif requested and _attach_if_compatible(store, binding, requested):
        return requested
    else:
        model = _load_stored_model(store, binding, requested, registry)
        _attach_own_model(store, binding, model)
    if requested:
        _apply_requirements(model, requested, store)
    return model


def create_binding(model: Model, requested: Model) -> Binding:
    return Binding(model.extraction, requested.file.name if requested.file else UNNAMED_MODEL)


def _attach_if_compatible(store: SqliteStore, binding: Binding, model: Model) -> bool:
    """Return whether `model` has the matchers of the stored one, and if so prepare the store."""
    if model.extraction != binding.model_id:
        return attach_model(store, model)
    _attach_own_model(store, binding, model)
    return True


def _attach_own_model(store: SqliteStore, binding: Binding, model: Model) -> None:
    """`model` is the stored one, and loading it has checked its components."""
    store.column_aliases = model.column_aliases
    store.record_migration.columns = model.record_migration.columns
    # A read-only gallery of format 1 has no model to upgrade.
    if not (model.record_migration.columns and store.read_model() and attach_model(store, model)):
        store.expected_model_id = binding.model_id


def _load_stored_model(
    store: SqliteStore, binding: Binding, requested: Model | None, registry: Registry | None
) -> Model:
    directory = store.path.parent
    if requested:
        if not requested.file or requested.file.name != binding.name:
            raise _create_mismatch_error(
                store, requested, "Omit the model to use the gallery's own"
            )
        registry = requested.registry
        directory = requested.file.parent
    return Model(
        store.read_model() or b"", registry, f"the model in {store.path}", folder=directory
    )


def _bind_format_1_model(store: SqliteStore, binding: Binding, requested: Model | None) -> Model:
    advice = "Give the model that it was made with"
    if requested is None:
        raise _create_mismatch_error(store, requested, advice)
    model = requested
    if binding.model_id not in (requested.extraction, *requested.ancestor_ids):
        backup_path = requested.file and get_backup_path(requested.file, binding.model_id)
        if not backup_path or not backup_path.is_file():
            raise _create_mismatch_error(store, requested, advice)
        model = Model.load(backup_path, requested.registry)
    with suppress(InputError):  # a read-only gallery still works
        store.bind(create_binding(model, requested), model.content)
    return model


def _apply_requirements(model: Model, requested: Model, store: SqliteStore) -> None:
    """Give the stored `model` the rate and the required inputs of `requested`, if stricter."""
    stored_gates = {gate.spec_hash for gate in model.policy.gates}
    lacks_gate = any(
        gate.spec_hash not in stored_gates
        for gate in requested.policy.gates
        if not gate.component.enrolment_only
    )
    if lacks_gate or set(requested.facts["required"]) - model.policy.output.modalities:
        advice = "Its own lacks a gate or an input that this one requires"
        raise _create_mismatch_error(store, requested, advice)
    model.fmr = min(model.fmr, requested.fmr)
    model.facts["required"] = model.list_required_inputs(requested.facts["required"])
    if "successor" not in model.facts:  # a superseded model logs its own warning
        log.warning(
            "%s has been trained anew and makes other templates, so %s works with the earlier "
            "model that it stores. `multibio gallery migrate` moves it to the new one.",
            requested.name,
            store.path,
        )


def _create_mismatch_error(store: SqliteStore, requested: Model | None, advice: str) -> InputError:
    cause = "it holds no model"
    if requested:
        cause = f"it was made with another model than {requested.name}, which has other templates"
    return InputError(
        f"{store.path}: {cause}. {advice}, or migrate it with its original samples: "
        "multibio gallery migrate GALLERY --model MODEL --manifest FILE"
    )
