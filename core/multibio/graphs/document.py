"""A YAML loader that records line numbers for error messages, and enforces the size limits."""

import io
import re
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml

from multibio.contracts.errors import GraphError, suggest_name
from multibio.graphs import limits

TAG_PREFIX = "tag:yaml.org,2002:"
SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))",
    "merge": r"<<",
}
"""The scalars that are not strings, as in YAML 1.2: `no` is text, `010` is 10, `1e-3` a float."""
MAX_QUOTED_LINE_LENGTH = 80


class Section(dict[str, Any]):
    """A YAML mapping with its location. `context` names it in the error messages."""

    def __init__(self, file: str, line: int) -> None:
        self.file = file
        self.line = line
        self.key_lines: dict[str, int] = {}

    def locate(self, key: str = "") -> str:
        """Return "file:line" of `key`, or of the mapping if it has no such key."""
        return f"{self.file}:{self.key_lines.get(key, self.line)}"

    def validate_keys(self, valid_keys: Iterable[str], context: str) -> None:
        valid_keys = list(valid_keys)
        for key in self:
            if key not in valid_keys:
                hint = suggest_name(key, valid_keys)
                raise GraphError(f"{self.locate(key)}: {context}: unknown key '{key}'; {hint}")

    def get_section(self, key: str, context: str) -> Section:
        if not isinstance(self.get(key), Section):
            raise GraphError(f"{self.locate(key)}: {context}: needs '{key}', as a mapping")
        return self[key]

    def get_names(self, key: str, context: str) -> list[str]:
        """Return the value of `key`, which is one name or a list of names, as a list."""
        value: Any = self.get(key)
        names = value if isinstance(value, list) else [value]
        if not names or not all(isinstance(name, str) for name in names):
            raise GraphError(f"{self.locate(key)}: {context}: needs '{key}', as one or more names")
        limits.NAME_COUNT.check(len(names), f"{self.locate(key)}: {context}")
        return names

    def get_name(self, key: str, context: str) -> str:
        if not isinstance(self.get(key), str):
            raise GraphError(f"{self.locate(key)}: {context}: needs '{key}', as one name")
        return self[key]

    def get_text(self, key: str) -> str:
        """Return the value of the optional `key`, as one line of text."""
        value = self.get(key)
        if isinstance(value, list | dict):
            raise GraphError(f"{self.locate(key)}: '{key}' must be text; put it in quotes")
        return "" if value is None else " ".join(str(value).split())


class _ExpandedSize(NamedTuple):
    """The size of a YAML node with its aliases expanded."""

    value_count: int
    depth: int


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Checks the limits while it reads, and counts an alias by its expanded size.

    libyaml parses, for speed. Python composes, so that a limit can interrupt it.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [
            (TAG_PREFIX + tag, re.compile(rf"({pattern})\Z"))
            for tag, pattern in SCALAR_PATTERNS.items()
        ]
    }

    def __init__(self, content: bytes, name: str) -> None:
        stream = io.BytesIO(content)
        stream.name = name
        yaml.CSafeLoader.__init__(self, stream)
        yaml.composer.Composer.__init__(self)
        self._value_count = 0
        self._depth = 0
        self._sizes: dict[yaml.Node, _ExpandedSize] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        location = _locate_mark(event.start_mark)
        if getattr(event, "tag", None) not in (None, f"{TAG_PREFIX}str"):
            raise GraphError(f"{location}: not valid YAML: the tag '{event.tag}' is not supported")
        initial_value_count = self._value_count
        self._depth += 1
        limits.NESTING_DEPTH.check(self._depth, location)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            child_depths = [self._sizes[child].depth for child in _list_children(node)]
            child_value_count = self._value_count - initial_value_count
            self._sizes[node] = _ExpandedSize(
                child_value_count + 1, max(child_depths, default=0) + 1
            )
        elif node not in self._sizes:
            raise GraphError(f"{location}: the alias '{event.anchor}' is inside its own anchor")
        self._value_count = initial_value_count + self._sizes[node].value_count
        limits.VALUE_COUNT.check(self._value_count, location)
        limits.NESTING_DEPTH.check(self._depth + self._sizes[node].depth, location)
        limits.VALUE_LENGTH.check(len(getattr(event, "value", "")), location)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        earlier_keys = set()
        for key, _ in node.value:
            location = _locate_mark(key.start_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise GraphError(f"{location}: a key must be a name")
            if key.value in earlier_keys:
                raise GraphError(f"{location}: the key '{key.value}' is repeated")
            earlier_keys.add(key.value)
        return node

    def build_section(self, node: yaml.MappingNode) -> Section:
        section = Section(node.start_mark.name, node.start_mark.line + 1)
        self.flatten_mapping(node)
        for key, value in node.value:
            section[key.value] = self.construct_object(value, deep=True)
            section.key_lines[key.value] = key.start_mark.line + 1
        return section


_Loader.add_constructor(f"{TAG_PREFIX}map", _Loader.build_section)
_Loader.add_constructor(f"{TAG_PREFIX}int", lambda _, node: int(node.value.replace("_", "")))


def read_document(path: Path) -> Section:
    try:
        with path.open("rb") as stream:
            content = stream.read(limits.FILE_BYTES.maximum + 1)
    except OSError as error:
        raise GraphError(f"{path}: {error.strerror}") from error
    document = _parse_yaml(content, str(path))
    if not isinstance(document, Section):
        raise GraphError(f"{path}:1: a registry is a mapping with the key 'graphs'")
    return document


def parse_setting(text: str) -> Any:
    """Parse a parameter's value as a registry would."""
    return _parse_yaml(text.encode(errors="surrogatepass"), f"the value {reprlib.repr(text)}")


def _parse_yaml(content: bytes, name: str) -> Any:
    limits.FILE_BYTES.check(len(content), name)
    # Text that is pasted from a web page has invisible no-break spaces.
    content = content.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    try:
        return _Loader(content, name).get_single_data()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, content) from error
    except yaml.reader.ReaderError as error:
        cause = f"{error.reason} at byte {error.position}"
        raise GraphError(f"{name}: not plain text ({cause}); save it as UTF-8") from error


def _convert_syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> GraphError:
    mark: Any = error.problem_mark
    if "nesting depth" in str(error.problem):  # libyaml's lookahead reached its own limit first
        return limits.NESTING_DEPTH.create_error(_locate_mark(mark))
    line = b"".join(content.splitlines()[mark.line : mark.line + 1]).decode(errors="replace")
    cause = f"{error.context}, {error.problem}" if error.context else error.problem
    if "\t" in line:
        hint = "; the line has a tab; use spaces"
    else:
        hint = f", in {line.strip()[:MAX_QUOTED_LINE_LENGTH]!r}"
    return GraphError(f"{_locate_mark(mark)}: not valid YAML: {cause}{hint}")


def _locate_mark(mark: Any) -> str:
    return f"{mark.name}:{mark.line + 1}"


def _list_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []
