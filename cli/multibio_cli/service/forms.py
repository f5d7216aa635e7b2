"""The multipart forms of the service: their OpenAPI schemas, and their parsing."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from multibio import InputError, Template
from multibio_cli.arguments import join_names, parse_metadata
from multibio_cli.service.audit import add_log_fields

MAX_TEXT_PARTS = 100
MAX_FILE_PARTS = 200
TEMPLATE_FIELD = "template"
"""In place of an input's name, it marks a part that holds a result of POST /template."""
HAS_TEMPLATE_KEY = "multibio.has_template"
"""Set in the ASGI scope of a request that has such a part."""
FILE_ARRAY_SCHEMA = {"type": "array", "items": {"type": "string", "format": "binary"}}
STRING_ARRAY_SCHEMA = {"type": "array", "items": {"type": "string"}}
TEXT_FIELD_SCHEMAS: dict[str, dict[str, Any]] = {
    "subject": {"type": "string", "minLength": 1, "description": "The subject's id."},
    "fmr": {"type": "number", "description": "The false match rate. Defaults to the model's."},
    "fpir": {"type": "number", "description": "The false positive identification rate."},
    "top": {
        "type": "integer",
        "minimum": 1,
        "maximum": 1000,
        "description": "The length of the candidate list.",
    },
    "force": {
        "type": "boolean",
        "description": "Enrol the capture even if it conflicts with the enrolled subjects.",
    },
    "require": {
        **STRING_ARRAY_SCHEMA,
        "description": "Accept only if each of these inputs' own evidence also favours a match.",
    },
    "meta": {**STRING_ARRAY_SCHEMA, "description": "Sample metadata, each item as NAME=VALUE."},
}
BOOLEAN_BY_TEXT = {"true": True, "1": True, "false": False, "0": False}
PARSER_BY_TYPE: dict[str, Callable[[str], Any]] = {
    "string": str,
    "number": float,
    "integer": int,
    "boolean": lambda text: BOOLEAN_BY_TEXT[text.lower()],
}


class InMemoryParser(MultiPartParser):
    """Keeps uploads in memory. Starlette's parser moves those above 1 MB to disk."""

    spool_max_size = 0
    is_complete = False

    def on_end(self) -> None:
        self.is_complete = True


@dataclass(frozen=True)
class Form:
    """One endpoint's form: file fields named ROLE.INPUT, such as probe.visible, and text fields."""

    input_names: list[str]
    roles: tuple[str, ...]
    """The role of each capture. The last capture is required."""
    text_fields: tuple[str, ...]
    """Keys of `TEXT_FIELD_SCHEMAS`."""

    @property
    def file_fields(self) -> list[str]:
        """ROLE alone is for a file that serves every input that it holds."""
        names = dict.fromkeys([TEMPLATE_FIELD, *self.input_names])
        return [*self.roles, *(f"{role}.{name}" for role in self.roles for name in names)]

    def build_openapi_request_body(self) -> dict[str, Any]:
        properties = dict.fromkeys(self.file_fields, FILE_ARRAY_SCHEMA)
        properties |= {name: TEXT_FIELD_SCHEMAS[name] for name in self.text_fields}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return {"required": True, "content": {"multipart/form-data": {"schema": schema}}}

    async def read(self, request: Request) -> dict[str, Any]:
        """Return the text fields that were sent, and for each role its attempt, which may be []."""
        values: dict[str, Any] = {role: [] for role in self.roles}
        files: dict[str, dict[str, list[BytesIO]]] = defaultdict(dict)
        form_data = await _parse_multipart(request, MAX_FILE_PARTS)
        if "subject" in self.text_fields and isinstance(subject := form_data.get("subject"), str):
            add_log_fields(request.scope, subject=subject)  # even if another field is invalid
        try:
            for name in form_data:
                parts = form_data.getlist(name)
                self._validate_parts(name, parts)
                uploads = [
                    await _read_upload(part, f"{name}[{index}]" if len(parts) > 1 else name)
                    for index, part in enumerate(parts)
                    if isinstance(part, UploadFile)
                ]
                role, _, input_name = name.partition(".")
                if not uploads:
                    values[name] = _parse_text_field(name, list(map(str, parts)))
                elif name in self.roles:
                    values[role] += uploads
                elif input_name in self.input_names:
                    files[role][input_name] = uploads
                else:
                    request.scope[HAS_TEMPLATE_KEY] = True
                    values[role] += [_parse_template(upload, name) for upload in uploads]
        finally:
            await form_data.close()
        for role, files_by_input in files.items():
            values[role].insert(0, files_by_input)
        required_role = self.roles[-1]
        if not values[required_role]:
            raise InputError(f"send a {required_role} file, such as '{self.file_fields[-1]}'")
        return values

    def _validate_parts(self, name: str, parts: list[UploadFile | str]) -> None:
        valid_names = [*self.file_fields, *self.text_fields]
        if name not in valid_names:
            raise InputError(f"no field is named {name!r}; choose from {', '.join(valid_names)}")
        is_file_field = name in self.file_fields
        is_repeatable = is_file_field or TEXT_FIELD_SCHEMAS[name]["type"] == "array"
        if len(parts) > 1 and not is_repeatable:
            raise InputError(f"'{name}' is given twice")
        if any(isinstance(part, UploadFile) != is_file_field for part in parts):
            raise InputError(f"'{name}' must be {'a file' if is_file_field else 'text'}")


async def _parse_multipart(request: Request, max_files: int) -> FormData:
    media_type, _ = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data":
        raise InputError("send the files as a form, with Content-Type: multipart/form-data")
    parser = InMemoryParser(
        request.headers, request.stream(), max_files=max_files, max_fields=MAX_TEXT_PARTS
    )
    try:
        form_data = await parser.parse()
    except MultiPartException as error:
        raise InputError(error.message) from error
    if not parser.is_complete:  # its last field, such as `require`, would be dropped
        raise InputError("the form is truncated: it has no closing boundary")
    return form_data


async def _read_upload(upload: UploadFile, field_name: str) -> BytesIO:
    """Of the client's file name, keep only the suffix, which selects the reader."""
    suffix_match = re.search(r"\.[A-Za-z0-9]{1,12}$", upload.filename or "")
    suffix = suffix_match[0] if suffix_match else ".bin"
    file = BytesIO(await upload.read())
    file.name = field_name + suffix
    return file


def _parse_template(upload: BytesIO, field_name: str) -> Template:
    try:
        return Template.from_bytes(upload.read())
    except InputError as error:
        raise InputError(f"'{field_name}': {error}") from error


def _parse_text_field(name: str, texts: list[str]) -> Any:
    if name == "meta":
        return parse_metadata(texts)
    schema = TEXT_FIELD_SCHEMAS[name]
    if schema["type"] == "array":
        return join_names(texts)
    try:
        value = PARSER_BY_TYPE[schema["type"]](texts[0])
    except (ValueError, KeyError) as error:
        raise InputError(f"'{name}' must be of type {schema['type']}") from error
    if "maximum" in schema and not schema["minimum"] <= value <= schema["maximum"]:
        raise InputError(
            f"'{name}' must be from {schema['minimum']} to {schema['maximum']}, not {value}"
        )
    return value
