"""Has the ops that a user's pass makes inherit the location and the notes of those they replace.

Our own rewriters do that as they go. xDSL's, and so PDL's, pass on only the name of a value.
"""

from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import OpResult, SSAValue

from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.notes import hand_over


@contextmanager
def inheriting(module: ModuleOp) -> Generator[None]:
    """In here each result has a name of its own, by which the values that replace it are found."""
    values = _values_in(module)
    olds, counts = set(values), Counter(value.name_hint for value in values)
    named: dict[str | None, tuple[OpResult, str | None]] = {}
    for number, value in enumerate(values):
        if isinstance(value, OpResult):
            if (hint := value.name_hint) is None or counts[hint] > 1:
                value.name_hint = f"{hint or 'value'}.${number}"
            named[value.name_hint] = value, hint
    yield
    heirs: dict[OpResult, SSAValue] = {}
    for value in _values_in(module):
        if value.name_hint not in named:
            continue
        old, value.name_hint = named[value.name_hint]
        if isinstance(value, OpResult) and value not in olds and old.first_use is None:
            if isinstance(value.op.location, UnknownLoc):
                value.op.location = old.op.location
            heirs[old] = value  # Of several new ops with the name, the last has the value.
    for old, new in heirs.items():
        hand_over(old.op, [new if result is old else None for result in old.op.results])


def _values_in(module: ModuleOp) -> list[SSAValue]:
    ops = all_ops(module)
    blocks = (block for op in ops for region in op.regions for block in region.blocks)
    return [*(x for op in ops for x in op.results), *(x for block in blocks for x in block.args)]
