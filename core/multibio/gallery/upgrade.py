"""Upgrading a gallery to the installed releases of its plugins."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from multibio.contracts.errors import InputError, PluginError
from multibio.gallery.sqlite_file import READ_ONLY_ERRORS
from multibio.gallery.sqlite_store import SqliteStore
from multibio.io.serialization import encode
from multibio.storage.component_loader import ComponentLoader
from multibio.storage.component_migration import RecordMigration, migrate_nodes
from multibio.storage.gallery.cipher import IntegrityError
from multibio.storage.gallery.tables import GalleryTables
from multibio.storage.migrations.models import FORMAT_VERSION
from multibio.storage.model_schema import open_model_document
from multibio.storage.record_schema import compute_template_hash, list_record_columns
from multibio.storage.stored_node import find_ancestors
from multibio.storage.verification_model import MODEL_KIND
from multibio.verification.model import Model


def attach_model(store: SqliteStore, model: Model) -> bool:
    """Return whether `model` makes the gallery's templates, and if so upgrade it as necessary.

    `PluginError` is raised if the components are the same, and their release computes other
    templates.
    """
    with store.open_tables():
        binding, content = store.read_binding(), store.read_model()
    assert binding
    assert content
    files = [value for node in model.policy.nodes for _, value in node.component or ()]
    directories = [store.path.parent, *(file.parent for file in files if isinstance(file, Path))]
    with open_model_document(content, f"the model in {store.path}", MODEL_KIND) as document:
        ((system,),) = document["systems"].values()
        nodes = system["policy"]["nodes"]
        loader = ComponentLoader(nodes, model.registry.catalog, directories)
        is_migrated = migrate_nodes(loader)
        if compute_template_hash(nodes, list_record_columns(nodes)) != model.template_hash:
            return False
        loader.require_same_templates()
        migration = RecordMigration.from_nodes(nodes, loader.load_component)
        store.stale_columns = _find_stale_guard_columns(loader)
    store.column_aliases = system["policy"].get("column_aliases", {})
    store.record_migration.columns = model.record_migration.columns | migration.columns
    model_id = None
    if is_migrated:
        system["facts"].setdefault("extraction", sha256(content).hexdigest())
        model_id = _rewrite_gallery(store, content, encode(document | {"format": FORMAT_VERSION}))
    store.expected_model_id = model_id or binding.model_id
    return True


def _find_stale_guard_columns(loader: ComponentLoader) -> set[str]:
    """Return the columns of guards whose features have changed under the same `version`."""
    stale_columns = set()
    for column in list_record_columns(loader.nodes):
        if loader.nodes[column.node_index]["kind"] == "guard":
            with suppress(PluginError, InputError):  # no model has that guard any longer
                ancestors = find_ancestors(loader.nodes, [column.node_index])
                if any(map(loader.has_other_templates, ancestors)):
                    stale_columns.add(column.name)
    return stale_columns


def _rewrite_gallery(store: SqliteStore, old_model: bytes, new_model: bytes) -> str | None:
    """Replace the model and the migrated blocks in one transaction.

    Returns:
        The binding's new id, which stops any process that still runs the earlier release. None for
        a read-only gallery, whose blocks are migrated as they are read.
    """
    model_id = sha256(new_model).hexdigest()
    try:
        with store.open_tables(write=True) as tables:
            assert tables.state.binding
            if tables.read_model() == old_model:  # another process may have come first
                added_ids, deleted_ids = _migrate_blocks(store, tables)
                tables.replace_model(new_model)
                tables.state.binding[0] = model_id
                tables.log.record("upgraded", (), added_ids, deleted_ids)
    except InputError as error:
        if not getattr(error.__cause__, "sqlite_errorname", "").startswith(READ_ONLY_ERRORS):
            raise
        return None
    return model_id


def _migrate_blocks(store: SqliteStore, tables: GalleryTables) -> tuple[list[int], list[int]]:
    """Return the ids of the added and of the deleted blocks."""
    added_ids, deleted_ids = [], []
    for block_id in tables.blocks.list_ids():
        try:
            block = tables.blocks.read(block_id).rename_columns(store.column_aliases)
        except IntegrityError:  # it stays unreadable, and its subjects can still be removed
            continue
        if block.columns.keys() & store.record_migration.columns.keys():
            tables.blocks.delete(block_id)
            deleted_ids.append(block_id)
            added_ids.append(tables.blocks.insert(store.record_migration.migrate_block(block)))
    return added_ids, deleted_ids
