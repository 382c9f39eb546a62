"""The ways to make a module smaller, in the order in which they are tried."""

from functools import partial

from xdsl.ir import Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import leaf_types
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.graph import all_ops, body_of, copy_before, inputs_of, replace, yielded
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.tools.reduction.constants import fold_ops
from xhlo.tools.reduction.draft import NESTS, Change, Draft, Edit
from xhlo.tools.reduction.loops import count_loops, steering
from xhlo.tools.reduction.shapes import make_scalars, retype, shrink_sizes, use_plain_elements


def remove_unused(draft: Draft) -> list[Change]:
    unused = [value for value in draft.values() if value in draft.spared]
    return [partial(draft.spared.discard, value) for value in unused]


def flatten_tuples(draft: Draft) -> list[Change]:
    types = [value.type for value in draft.values()]
    return [draft.flatten_tuples] * (leaf_types(types) != types)


def drop_results(draft: Draft) -> list[Change]:
    """Of functions and fusions, branches and loops."""
    changes: list[Change] = []
    steers = steering(draft.module)
    functions = hlo.functions_of(draft.module).values()
    for outer in *functions, *(op for op in draft.ops() if isinstance(op, NESTS)):
        for k in range(len(yielded(outer.regions[-1]))):
            if not any(user.results[k] in steers for user in draft.users_of(outer)):
                changes.append(partial(draft.drop_result, outer, k))
    return changes


def remove_ops(draft: Draft) -> list[Change]:
    """An op's results become parameters, and its operands results, so all else stays in sight."""

    def remove(op: Operation) -> None:
        inputs = dict.fromkeys(inputs_of(op))
        for result in op.results:
            draft.release(result)
        op.detach()
        op.erase()
        for value in inputs:
            if not value.first_use and isinstance(value.owner, Operation) and not _is_plain(value):
                draft.expose(value)

    steers = steering(draft.module)
    ops = (op for op in draft.ops() if steers.isdisjoint(op.results))
    return [partial(remove, op) for op in ops if not any(map(_is_plain, op.results))]


def _is_plain(value: SSAValue) -> bool:
    """A lone number says more than a parameter would, and is no longer."""
    return isinstance(value.owner, hlo.ConstantOp) and value.owner.is_splat


def open_regions(choice: int, draft: Draft) -> list[Change]:
    """Replaces a call, fusion or map by its body, a loop by one step, a conditional by a branch."""

    def open(op: Operation, region: Region) -> None:
        replace(op, copy_before(op, region, op.operands if region.block.args else []))

    def open_map(op: hlo.MapOp) -> None:
        builder = Builder.before(op)
        scalars = [Tensor(builder, operand).reshape().value for operand in op.operands]
        (result,) = copy_before(op, op.body, scalars)
        replace(op, [Tensor(builder, result).reshape(shape_of(op.result)).value])

    changes: list[Change] = []
    functions, steers = hlo.functions_of(draft.module), steering(draft.module)
    for op in draft.ops():
        match op:
            case hlo.CallOp() if not choice:
                changes.append(partial(open, op, functions[op.callee].body))
            case hlo.FusionOp() | hlo.WhileOp() if not choice:
                changes.append(partial(open, op, op.body))
            case hlo.MapOp() if not choice and count_of(op.result) == 1:
                changes.append(partial(open_map, op))
            case hlo.ConditionalOp() if steers.isdisjoint(op.results):
                changes.append(partial(open, op, op.branches[choice % len(op.branches)]))
            case _:
                pass
    return changes


def bypass_ops(choice: int, draft: Draft) -> list[Change]:
    """Replaces an op by its first or its last operand of the same type."""

    def bypass(op: Operation, k: int) -> None:
        replace(op, [op.operands[k]])

    changes: list[Change] = []
    steers = steering(draft.module)
    in_maps = (op for outer in ops_in(draft.module, hlo.MapOp) for op in body_of(outer.block))
    for op in *draft.ops(), *in_maps:
        if len(op.results) == 1 and op.results[0] not in steers:
            alike = [k for k, type in enumerate(op.operand_types) if type == op.results[0].type]
            changes += [partial(bypass, op, alike[choice])] if alike else []
    return changes


def drop_pieces(draft: Draft) -> list[Change]:
    """Of concatenations."""

    def drop(op: hlo.ConcatenateOp, k: int) -> None:
        op.operands = [piece for position, piece in enumerate(op.operands) if position != k]
        retype(draft.module, {})

    joins = [op for op in draft.ops() if isinstance(op, hlo.ConcatenateOp) and len(op.inputs) > 1]
    return [partial(drop, op, k) for op in joins for k in range(len(op.inputs))]


def drop_attributes(draft: Draft) -> list[Change]:
    """Such as shardings and layouts. They are not among an op's settings."""
    ops = draft.module, *all_ops(draft.module)
    return [partial(op.attributes.pop, name) for op in ops for name in op.attributes]


def drop_plans(draft: Draft) -> list[Change]:
    """A fusion's kind and schedule hold it to its ops and its shapes."""

    def drop(op: hlo.FusionOp) -> None:
        op.properties.pop("schedule", None)
        op.set(kind=hlo.FusionKind.GIVEN, rows=0)

    fusions = (op for op in draft.ops() if isinstance(op, hlo.FusionOp))
    return [partial(drop, op) for op in fusions if op.kind != hlo.FusionKind.GIVEN]


EDITS: list[tuple[str, Edit]] = [
    ("removed what is unused", remove_unused),
    ("flattened tuples", flatten_tuples),
    ("dropped attributes", drop_attributes),
    ("dropped schedules", drop_plans),
    # These come early, since they make all later tests quick.
    ("shortened loops", partial(count_loops, 2)),
    *(("shrank shapes", partial(shrink_sizes, partial(min, size))) for size in (1, 2, 3)),
    ("opened regions", partial(open_regions, 0)),
    ("opened regions", partial(open_regions, -1)),
    ("opened regions", partial(open_regions, 1)),
    ("removed instructions", remove_ops),
    ("dropped results", drop_results),
    ("bypassed instructions", partial(bypass_ops, 0)),
    ("bypassed instructions", partial(bypass_ops, -1)),
    ("folded constants", fold_ops),
    ("dropped operands", drop_pieces),
    ("shrank shapes", partial(shrink_sizes, lambda size: size // 2)),
    ("shrank shapes", partial(shrink_sizes, lambda size: size - max(size // 8, 1))),
    ("shrank shapes", make_scalars),
    ("simplified types", use_plain_elements),
]
