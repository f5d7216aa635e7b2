"""All code for galleries of formats 1 and 2.

Format 1 has a row for each sample, and no encryption. Format 2 has blocks and a log, and
authenticates each row alone. A migration runs within one transaction. It encrypts under a new salt,
so no row of an earlier backup is valid in the migrated file.
"""

from collections.abc import Callable
from contextlib import suppress
from sqlite3 import Connection
from unicodedata import normalize

from multibio.contracts.sample import Json
from multibio.io.files import hash_repr
from multibio.io.serialization import decode
from multibio.storage.gallery.blocks import SAMPLES_PER_BLOCK, SampleBlock, SampleRow
from multibio.storage.gallery.cipher import Cipher, IntegrityError
from multibio.storage.gallery.tables import GalleryTables, read_setting

OLD_SCHEMAS = {
    1: (
        "model (identity TEXT NOT NULL)",
        "samples (subject TEXT NOT NULL, content TEXT NOT NULL, record BLOB NOT NULL, UNIQUE "
        "(subject, content))",
    ),
    2: (
        "settings (name TEXT PRIMARY KEY, content BLOB NOT NULL)",
        "blocks (id INTEGER PRIMARY KEY, size INTEGER, padding BLOB, ids BLOB, columns BLOB)",
        "members (tag INTEGER, block INTEGER, PRIMARY KEY (tag, block)) WITHOUT ROWID",
        "log (number INTEGER PRIMARY KEY, token INTEGER NOT NULL, entry BLOB NOT NULL)",
    ),
}

type CipherLoader = Callable[[object, object, object], Cipher]
"""From the stored salt, the stored key check and its context to a cipher. It checks the key."""


def migrate(
    sql: Connection,
    version: int,
    load_cipher: CipherLoader,
    create_tables: Callable[[], GalleryTables],
) -> None:
    """Replace the tables of format `version` by those of the current format."""
    if version == 1:
        load_cipher(bytes(16), b"", "key")  # refuses a key, as for any plain gallery
    else:
        old_cipher = load_cipher(read_setting(sql, "salt"), read_setting(sql, "key"), "key")
    table_names = [definition.split()[0] for definition in OLD_SCHEMAS[version]]
    for name in table_names:
        sql.execute(f"ALTER TABLE {name} RENAME TO old_{name}")
    tables = create_tables()
    if version == 1:
        _migrate_format_1(sql, tables)
    else:
        _migrate_format_2(sql, tables, old_cipher)
    tables.save_state()
    for name in table_names:
        sql.execute(f"DROP TABLE old_{name}")


def _migrate_format_1(sql: Connection, tables: GalleryTables) -> None:
    model_hashes = [identity for (identity,) in sql.execute("SELECT identity FROM old_model")]
    model_hash = model_hashes[0] if model_hashes else None
    if model_hash is not None:
        tables.state.binding = [model_hash, ""]
    rows = sql.execute("SELECT subject, content, record FROM old_samples ORDER BY rowid")
    while batch := rows.fetchmany(SAMPLES_PER_BLOCK):
        samples = []
        for subject, content, stored in batch:
            try:
                record = decode(stored)
            except (ValueError, TypeError) as error:
                raise IntegrityError(str(error)) from error
            if (record.pop("subject", None), record.pop("model", None)) != (subject, model_hash):
                raise IntegrityError(f"a sample of {subject!r} has been moved")
            samples.append(SampleRow(normalize("NFC", subject), content, record))
        block = SampleBlock.from_samples(samples)
        tables.log.record("migrated", block.subjects, [tables.blocks.insert(block)])


def _migrate_format_2(sql: Connection, tables: GalleryTables, old_cipher: Cipher) -> None:
    settings = dict(sql.execute("SELECT name, content FROM old_settings"))
    if "binding" in settings:
        tables.state.binding = old_cipher.decrypt_arrays(settings["binding"], "binding")
    if "model" in settings:
        tables.insert_model(old_cipher.decrypt(settings["model"], "model"))

    entries = {}
    for number, stored in sql.execute("SELECT number, entry FROM old_log ORDER BY number"):
        entry = entries[number] = old_cipher.decrypt_json(stored, number)
        # Deterministic, so that an open read-only gallery recognises its history in a later copy.
        token = hash_repr(old_cipher.salt, number, entry["added"], entry["deleted"])
        tables.log.append(entry, int(token[:15], 16))

    block_ids = {block_id for (block_id,) in sql.execute("SELECT id FROM old_blocks")}
    if {block_id for (block_id,) in sql.execute("SELECT block FROM old_members")} - block_ids:
        raise IntegrityError("a block is missing")
    if settings["key"]:
        _verify_against_log(entries, block_ids, has_binding="binding" in settings)
    for block_id in sorted(block_ids):
        _move_block(sql, tables, old_cipher, block_id)


def _verify_against_log(entries: dict[int, Json], block_ids: set[int], has_binding: bool) -> None:
    """Keep a migration from authenticating rows that were put back or deleted before it."""
    if list(entries) != list(range(1, len(entries) + 1)):
        raise IntegrityError("entries of its log have been deleted")
    added_ids = {block_id for entry in entries.values() for block_id in entry["added"]}
    deleted_ids = {block_id for entry in entries.values() for block_id in entry["deleted"]}
    if block_ids != added_ids - deleted_ids:
        raise IntegrityError("its blocks differ from its log: rows have been added or deleted")
    if entries and not has_binding:
        raise IntegrityError("the record 'binding' is missing")


def _move_block(sql: Connection, tables: GalleryTables, old_cipher: Cipher, block_id: int) -> None:
    query = "SELECT ids, columns FROM old_blocks WHERE id = ?"
    stored_keys, stored_columns = sql.execute(query, [block_id]).fetchone()
    stored_id, subjects, contents = old_cipher.decrypt_arrays(stored_keys, ("ids", block_id))
    if stored_id != block_id:
        raise IntegrityError("a block has been moved")
    columns = b""  # a damaged block stays unreadable, and its subjects can still be removed
    with suppress(IntegrityError):
        columns = old_cipher.decrypt(stored_columns, ("columns", block_id))
    sql.execute("DELETE FROM old_blocks WHERE id = ?", [block_id])  # its pages are reused next
    tables.blocks.insert_encoded(block_id, subjects, contents, columns)
