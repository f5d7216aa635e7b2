"""Encryption and authentication of a gallery: AES-256-GCM and BLAKE2b, keyed through scrypt."""

import json
import os
import zlib
from hashlib import blake2b, scrypt
from pathlib import Path
from typing import Any

from multibio.contracts.errors import InputError
from multibio.io.serialization import decode

SHORTEST_KEY = 16
"""Bytes."""
NONCE_SIZE = 12
SALT_SIZE = 16
DIGEST_SIZE = 16
SCRYPT = {"n": 1 << 14, "r": 8, "p": 1}


def read_key(path: Path) -> bytes:
    """A key file's content. White space around it, such as an editor's newline, does not count."""
    try:
        key = path.read_bytes().strip()
    except OSError as error:
        key, cause = b"", error.strerror
    else:
        cause = f"a key needs at least {SHORTEST_KEY} bytes"
    if len(key) < SHORTEST_KEY:
        raise InputError(f"{path}: {cause}; `openssl rand -hex 32` makes one")
    return key


class IntegrityError(Exception):
    """Stored content that is damaged, or that was changed by another program."""


class Cipher:
    """Encrypts and hashes under a key. With `key=None`, it encrypts nothing, and its digests
    detect only accidental damage.

    A ciphertext decrypts only with the `context` that it was encrypted with, which names its row.
    """

    def __init__(self, key: bytes | None, salt: bytes) -> None:
        self.salt, self._hash_key, self._aes = salt, salt, None
        if key is not None:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            derived = scrypt(key, salt=salt, dklen=64, **SCRYPT)
            self._aes, self._hash_key = AESGCM(derived[:32]), derived[32:]

    def encrypt(self, content: bytes, context: object) -> bytes:
        if self._aes is None:
            return content
        nonce = os.urandom(NONCE_SIZE)
        return nonce + self._aes.encrypt(nonce, content, repr(context).encode())

    def decrypt(self, stored: object, context: object) -> bytes:
        if not isinstance(stored, bytes):
            raise IntegrityError(f"the record {context!r} is missing")
        if self._aes is None:
            return stored
        from cryptography.exceptions import InvalidTag

        nonce, ciphertext = stored[:NONCE_SIZE], stored[NONCE_SIZE:]
        try:
            return self._aes.decrypt(nonce, ciphertext, repr(context).encode())
        except (InvalidTag, ValueError) as error:
            raise IntegrityError(f"the record {context!r} has been edited") from error

    def encrypt_json(self, value: Any, context: object) -> bytes:
        return self.encrypt(zlib.compress(json.dumps(value).encode()), context)

    def decrypt_json(self, stored: object, context: object) -> Any:
        try:
            return json.loads(zlib.decompress(self.decrypt(stored, context)))
        except (ValueError, zlib.error) as error:
            raise IntegrityError(f"the record {context!r} is unreadable: {error}") from error

    def decrypt_arrays(self, stored: object, context: object) -> Any:
        """The value whose `serialization.encode` was encrypted."""
        try:
            return decode(self.decrypt(stored, context))
        except ValueError as error:
            raise IntegrityError(f"the record {context!r} is unreadable: {error}") from error

    def compute_digest(self, content: bytes, domain: bytes) -> bytes:
        """A keyed hash. Those of different `domain`s are independent."""
        return blake2b(content, digest_size=DIGEST_SIZE, key=self._hash_key, person=domain).digest()
