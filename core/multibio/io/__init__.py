"""File and text utilities: hashing, atomic writes, serialization, SQLite and spill files."""
