"""The templates of one capture, for storage outside a gallery."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import InputError, Reason
from multibio.contracts.sample import Json
from multibio.io.files import create_overwrite_error, wrap_read_errors, write_file
from multibio.io.serialization import decode, encode
from multibio.storage.gallery.blocks import Record

FILE_KIND = "template"
FORMAT_VERSION = 2
"""Version 1, from multibio 0.2.0, has column names that only its own model can translate."""


@dataclass(frozen=True, eq=False)
class Template:
    """Everything that a model needs of one capture or attempt. `Model.template` creates one.

    It can replace its capture on either side of a verification, and in a gallery. It is biometric
    data, and is not encrypted.

    Example:
        stored = model.template("multibio-demo/data/visible/synthetic-03-1.png").to_bytes()
        reference = multibio.Template.from_bytes(stored)
        print(model.verify(reference, "multibio-demo/data/visible/synthetic-03-3.png").decision)
    """

    extraction: str
    """The id of the model that made it. Any model with the same matchers accepts it."""
    content: str
    """A hash of the capture."""
    record: Record
    others: tuple[Template, ...] = ()
    """For an attempt of several samples, the templates of its other selected captures."""
    origin: Sequence[Json] = ()
    """The versions and the releases of the components that made it."""

    @property
    def inputs(self) -> list[str]:
        """The modalities that the capture had."""
        records = [self.record, *(other.record for other in self.others)]
        return list(dict.fromkeys(name for record in records for name in record["inputs"]))

    def to_bytes(self) -> bytes:
        """Serialize the template, in a form that every later release reads."""
        header = {"kind": FILE_KIND, "format": FORMAT_VERSION}
        fields = {"extraction": self.extraction, "content": self.content, "record": self.record}
        others = [[other.content, other.record] for other in self.others]
        return encode(header | fields | {"others": others, "origin": self.origin})

    @classmethod
    @validate_arguments
    def from_bytes(cls, content: bytes) -> Template:
        """Deserialize the result of `to_bytes`. Damaged bytes are refused; none is executed."""
        try:
            stored = decode(content)
            if stored["kind"] != FILE_KIND or stored["format"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"they hold a {stored['kind']} of format {stored['format']}")
            model_id = stored["extraction"]
            origin = stored.get("origin", ())
            others = tuple(
                cls(model_id, other_content, record, origin=origin)
                for other_content, record in stored.get("others", ())
            )
            template = cls(model_id, stored["content"], stored["record"], others, origin)
            for part in (template, *others):
                _validate_fields(part)
            return template
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"these bytes are not a whole multibio template: {error}") from error

    @validate_arguments
    def save(self, path: FilePath) -> None:
        """Write the template to a private file. Only another template is replaced."""
        path = Path(path)
        if path.exists():
            try:
                Template.load(path)
            except InputError:
                raise create_overwrite_error(path) from None
        write_file(path, self.to_bytes(), 0o600)

    @classmethod
    @validate_arguments
    def load(cls, path: FilePath) -> Template:
        """Read the file that `save` wrote."""
        with wrap_read_errors(Path(path)):
            content = Path(path).read_bytes()
        try:
            return cls.from_bytes(content)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def __bytes__(self) -> bytes:
        return self.to_bytes()

    def __repr__(self) -> str:
        return f"<Template of {', '.join(self.inputs)}>"


def _validate_fields(template: Template) -> None:
    """Checksums detect damage, and not another program's values of the wrong types."""
    for name in ("extraction", "content"):
        value = getattr(template, name)
        if not isinstance(value, str) or not re.fullmatch(r"[0-9a-f]{1,64}", value):
            raise ValueError(f"'{name}' is not a hash")
    columns = dict(template.record.items())
    input_names = columns.pop("inputs")
    if not isinstance(input_names, list) or not all(isinstance(name, str) for name in input_names):
        raise ValueError("'inputs' is not a list of names")
    for value in columns.values():
        match value:
            case np.ndarray():
                pass
            case [str(), str(reason)] if reason in Reason:
                pass
            case _:
                raise ValueError("a column is neither an array nor a failure")
