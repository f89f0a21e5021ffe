"""Finding the front ends' advice in their source."""

import ast
import re
from pathlib import Path

from edgegait import frontends

# A clause that starts with one of these is advice, wherever it stands.
_VERBS = (
    "add avoid build call change choose compile compute convert encode end export fit fix fold give if index install "
    "keep leave make move name number open pass pick pip put quantize refit remove replace retrain run save set slice "
    "train transform try upgrade use write"
)
_COMMAND = re.compile(rf"(^|[;.:] )({_VERBS.replace(' ', '|')}) | as in (--|model)", re.IGNORECASE)
_REMEDY_PLACES = {"Refused": 1, "Refusal": 3, "_refusal": 2}


def _text(node, constants):
    """With … for what is known only at run time."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(_text(part, constants) for part in parts)
        case ast.FormattedValue(value):
            return _text(value, constants)
        case ast.Name(name) if name in constants:
            return _text(constants[name], constants)
    return "…"


def _advice(node, constants):
    match node:
        case ast.Expr(ast.Constant()):  # A docstring.
            return
        case ast.Assign([ast.Name(name)]) if name in constants:  # It counts at each place that uses it.
            return
        case ast.Assign([ast.Name("remedy" | "advice")], value) | ast.AugAssign(ast.Name("advice"), _, value):
            if re.search(r"\w", text := _text(getattr(value, "body", value), constants)):
                yield text
                return
        case ast.Call(ast.Name(name), parts) if name in _REMEDY_PLACES:
            if any(_text(part, constants) != "…" for part in parts[_REMEDY_PLACES[name] :]):
                yield "; ".join(_text(part, constants) for part in parts)
                return
        case ast.Yield(ast.Tuple([_, ast.Constant()] as parts)):
            yield "; ".join(_text(part, constants) for part in parts)
            return
        case ast.Tuple([_, remedy] as parts) if _COMMAND.match(_text(remedy, constants)):
            yield "; ".join(_text(part, constants) for part in parts)
            return
        case ast.Constant() | ast.JoinedStr() | ast.Name():
            if _COMMAND.search(text := _text(node, constants)):
                yield text
            return
    for child in ast.iter_child_nodes(node):
        yield from _advice(child, constants)


def advice_in(*sources):
    """The text of each place that gives some."""
    trees = list(map(ast.parse, sources))
    named = (line for tree in trees for line in tree.body if isinstance(line, ast.Assign))
    texts = (line for line in named if isinstance(line.value, ast.Constant | ast.JoinedStr))
    constants = {line.targets[0].id: line.value for line in texts}
    return {text for tree in trees for text in _advice(tree, constants)}


def all_advice():
    return advice_in(*(path.read_text() for path in sorted(Path(frontends.__file__).parent.rglob("*.py"))))
