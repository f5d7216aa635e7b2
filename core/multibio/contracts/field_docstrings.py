"""Reading the docstrings below a class's fields from its source."""

import ast
import inspect
from itertools import pairwise


def read_field_docstrings(owner: type) -> dict[str, str]:
    """Return the docstring of each annotated attribute of `owner` and of its base classes."""
    docstrings = {}
    for base_class in reversed(owner.__mro__):
        if base_class.__module__.partition(".")[0] == "pydantic":
            continue
        for statement, next_statement in pairwise(_parse_class_body(base_class)):
            match statement, next_statement:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = inspect.cleandoc(text)
    return docstrings


def _parse_class_body(owner: type) -> list[ast.stmt]:
    """Return no statements if the source is unavailable, or has changed since the import."""
    try:
        source = inspect.getsource(owner)
        # The enclosing block makes the indented source of a nested class valid.
        tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    except OSError, TypeError, SyntaxError:
        return []
    return next((node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)), [])
