"""A model and its options as one piece of text: `simple_cnn:dropout=0.3,filters=(16,32)`."""

import ast
import re
from typing import Any

from zoo.errors import ZooError

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None}


def parse_model(text: str) -> tuple[str, dict[str, Any]]:
    name, _, options = text.partition(":")
    return (name, parse_options(options)) if options and not text.endswith((".keras", ".h5", ".hdf5")) else (text, {})


def parse_options(text: str) -> dict[str, Any]:
    """`name=value` pairs between commas. A value is a Python literal, a bare word, or a list of them."""
    options = {}
    for pair in re.split(r",(?=\s*\w+\s*=)", text):
        name, _, value = pair.partition("=")
        try:
            options[name.strip()] = _value(ast.parse(value.strip(), mode="eval").body)
        except SyntaxError, ValueError:
            raise ZooError(f"Cannot read the option {pair!r}. Write it like dropout=0.3 or filters=16,32.") from None
    return options


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(_value, node.elts))
    return ast.literal_eval(node)
