"""Writes docs/dialects.md from the definitions of the ops."""

import inspect
from collections import defaultdict
from pathlib import Path

from xdsl.irdl import VariadicDef

from xhlo.dialects import hlo, loop

PAGE = Path(__file__).parents[1] / "docs/dialects.md"

INTRODUCTION = """# The dialects

`python scripts/describe_dialects.py` writes this page from the definitions in `dialects/`.

An op prints its operands, then the settings that differ from their defaults, its result types and
its regions. `...` marks a list, and a setting with `=` has a default.

```mlir
%y = hlo.reverse %x dimensions = [0] : tensor<4xf32>
```
"""


def own_text(thing):
    """The docstring, without what is inherited."""
    return inspect.cleandoc(vars(thing).get("__doc__") or "")


def names(definitions):
    return [f"`{name}{'...' * isinstance(each, VariadicDef)}`" for name, each in definitions]


def spelled(value):
    return repr(str(value) if isinstance(value, str) else value).replace("()", "[]")


def row(op):
    definition = op.get_irdl_definition()
    settings = [
        f"`{name}`" if default is None else f"`{name}={spelled(default)}`"
        for name, (_, default) in op.declared_settings().items()
    ]
    cells = names(definition.operands) + names(definition.regions), settings
    meaning = " ".join(own_text(op).split()).replace("|", "\\|")
    return f"| `{op.name}` | {' | '.join(map(', '.join, cells))} | {meaning} |"


def page():
    lines = [INTRODUCTION]
    for dialect in (hlo.HLO, loop.LOOP):
        lines += [f"## `{dialect.name}`", ""]
        families = defaultdict(list)
        for op in dialect.operations:
            families[inspect.getmodule(op)].append(op)
        for module, ops in sorted(families.items(), key=lambda item: item[0].__name__):
            title = module.__name__.rpartition(".")[2].capitalize()
            lines += [f"### {title}", "", own_text(module), ""]
            lines += ["| op | operands and regions | settings | notes |", "| --- " * 4 + "|"]
            lines += [*map(row, ops), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
