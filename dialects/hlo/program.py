"""A whole program: its entry function, and the rules that span more than one op."""

from collections.abc import Iterable

from xdsl.dialects.builtin import MemRefType, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from xhlo.dialects.hlo.base import is_open, is_value_type
from xhlo.dialects.hlo.fusion import FusionOp
from xhlo.dialects.hlo.structure import CallOp, ConditionalOp, WhileOp
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.errors import InvalidProgramError

ENTRY = "main"
"""The name of the entry function. Without one of this name, it is the only public function."""

SIGNATURE = "hlo.signature"
"""An attribute of the entry function: its type as callers see it, with tuples and tokens."""

DONATED = "hlo.donated"
"""An attribute of the entry function: pairs of a flat argument and the result it may become."""

OPTIMIZED = "hlo.optimized"
"""An attribute of a module that has been through XLA's passes, and is to be fused again."""

_HLO_TYPES = "tensor", "memref", "tuple", "hlo.token"


def functions_of(module: ModuleOp, with_helpers: bool = False) -> dict[str, FuncOp]:
    """The helpers are the functions on scalars that kernels call. They are not HLO."""
    functions = (op for op in module.ops if isinstance(op, FuncOp))
    return {op.sym_name.data: op for op in functions if with_helpers or not _is_helper(op)}


def _is_helper(function: FuncOp) -> bool:
    arguments = function.body.block.args if function.sym_visibility and function.body.blocks else ()
    return bool(arguments) and arguments[0].type.name not in _HLO_TYPES


def roots_of(module: ModuleOp) -> dict[str, FuncOp]:
    """The functions that are called from outside: `@main`, or else all the public ones."""
    if ENTRY in (functions := functions_of(module)):
        return {ENTRY: functions[ENTRY]}
    public = None, StringAttr("public")
    return {name: each for name, each in functions.items() if each.sym_visibility in public}


def reached_from(module: ModuleOp, names: Iterable[str]) -> set[str]:
    """These functions, and all that they call, directly or not."""
    functions, reached = functions_of(module), set[str]()
    for name in (pending := list(names)):
        if name not in reached:
            reached.add(name)
            pending += [call.callee for call in ops_in(functions[name], CallOp)]
    return reached


def drop_unreached(module: ModuleOp) -> None:
    """Erases the functions that cannot run."""
    reached = reached_from(module, roots_of(module))
    for name, function in functions_of(module).items():
        if name not in reached:
            replace(function, ())


def find_entry(module: ModuleOp) -> FuncOp | None:
    """The function that a run calls. Most passes also take a module that has none."""
    match list(roots_of(module).items()):
        case [(name, root)] if name == ENTRY or SIGNATURE in root.attributes:
            return root
        case [(_, root)]:
            types = *root.function_type.inputs, *root.function_type.outputs
            return root if all(is_value_type(x) or is_open(x) for x in types) else None
        case _:
            return None


def entry_of(module: ModuleOp) -> FuncOp:
    if (entry := find_entry(module)) is None:
        message = f"there is no function @{ENTRY}, nor just one public function to run"
        raise InvalidProgramError(message, place_of(module))
    return entry


def is_bufferized(module: ModuleOp) -> bool:
    """Whether the entry function takes a buffer for each result, and returns nothing."""
    if (entry := find_entry(module)) is None or entry.function_type.outputs:
        return False
    values = *entry.args, *(result for op in entry.body.ops for result in op.results)
    return any(isinstance(value.type, MemRefType) for value in values)


def donations_of(entry: FuncOp) -> tuple[tuple[int, int], ...]:
    """Pairs of the number of a donated argument and that of the result which gets its buffer."""
    pairs = entry.attributes.get(DONATED)
    return pairs.data if isinstance(pairs, SettingAttr) else ()


def host_ops(block: Block) -> list[Operation]:
    """The ops of a function's block and of its control flow, but not those inside other ops."""
    ops = list(iter(block.ops))  # Without `iter`, Python first walks them to count.
    for op in ops:
        if op.regions and isinstance(op, (WhileOp, ConditionalOp)):
            ops += [inner for region in op.regions for inner in region.block.ops]
    return ops


def is_host_op(op: Operation) -> bool:
    """Whether an op is among the `host_ops` of its function."""
    parent = op.parent_op()
    while isinstance(parent, WhileOp | ConditionalOp):
        parent = parent.parent_op()
    return isinstance(parent, FuncOp)


def fusions_of(module: ModuleOp) -> list[FusionOp]:
    """The fusions among the `host_ops` of all functions."""
    blocks = (function.body.block for function in functions_of(module).values())
    return [op for block in blocks for op in host_ops(block) if isinstance(op, FusionOp)]
