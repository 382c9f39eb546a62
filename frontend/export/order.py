"""Control dependencies. An op's notes name its predecessors by their labels."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from xhlo.dialects.hlo.base import has_effects
from xhlo.dialects.ir.graph import all_ops, inputs_of
from xhlo.dialects.ir.notes import NOTES, listed


def _labels(op: Operation, field: str) -> list[str]:
    return [label for notes in listed(op) for label in getattr(notes, field)]


def predecessors_in(block: Block) -> Iterator[tuple[Operation, list[Operation]]]:
    """Each op that has control predecessors, with those, once they are obeyed."""
    labelled: dict[str, Operation] = {}
    for op in block.ops:
        if NOTES in op.attributes:
            if found := [labelled[label] for label in _labels(op, "after") if label in labelled]:
                yield op, list(dict.fromkeys(found))
            labelled.update(dict.fromkeys(_labels(op, "labels"), op))


def obey_control_dependencies(module: ModuleOp) -> None:
    """Moves ops until each follows its predecessors, unless one of those needs its results."""
    for op in [op for op in all_ops(module) if NOTES in op.attributes]:
        for label in _labels(op, "after"):
            if not _is_preceded(op, label):
                _move_after(op, label)


def _is_preceded(op: Operation, label: str) -> bool:
    while (earlier := op.prev_op) is not None:
        if label in _labels(op := earlier, "labels"):
            return True
    return False


def _move_after(op: Operation, label: str) -> None:
    """What must follow `op` moves with it."""
    moved, results, labels = [op], set(op.results), set(_labels(op, "labels"))
    other = op.next_op
    while other is not None:
        follows = not (
            results.isdisjoint(inputs_of(other)) and labels.isdisjoint(_labels(other, "after"))
        ) or (has_effects(other) and any(map(has_effects, moved)))
        if label in _labels(other, "labels"):
            if not follows and other.parent is not None:
                for each in moved:
                    each.detach()
                other.parent.insert_ops_after(moved, other)
            return
        if follows:
            moved.append(other)
            results.update(other.results)
            labels.update(_labels(other, "labels"))
        other = other.next_op
