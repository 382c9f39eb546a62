"""Makes the functions that repeated code moves to."""

from collections.abc import Iterator, Sequence
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import hlo


def unused_names(module: ModuleOp, stem: str) -> Iterator[str]:
    taken = hlo.functions_of(module)
    return (name for k in count() if (name := f"{stem}_{k}") not in taken)


def private_function(name: str, body: Block, results: Sequence[SSAValue]) -> func.FuncOp:
    body.add_op(func.ReturnOp(*results))
    type = body.arg_types, [value.type for value in results]
    return func.FuncOp(name, type, Region(body), "private")
