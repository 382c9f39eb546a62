"""The pass `hlo-refine-shapes`, which takes the sizes as text."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened, is_open, with_leaves
from xhlo.dialects.types.arrays import Dims, count_of, describe, element_of, shape_of, tensor
from xhlo.dialects.types.elements import Kind
from xhlo.errors import ArgumentError
from xhlo.machine.target import Target

_ENTRY = re.compile(r"(?:([0-9]{1,9})=)?(-?[0-9]{1,20}(?:x-?[0-9]{1,20})*)")


@dataclass(frozen=True)
class RefineShapesPass(ModulePass):
    """Gives a module with symbolic sizes static shapes, from those of its arguments.

    %y = hlo.symbolic %x op = "stablehlo.abs" : tensor<?xf32>  ->  %y = hlo.abs %x : tensor<8xf32>
    """

    name = "hlo-refine-shapes"

    shapes: str = ""
    """As "0=8x128,2=4": a parameter's shape, or its value if it is a size. "8" is for all."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not hlo.is_symbolic(op):
            return
        refined = with_shapes(op, self.shapes, Target.of(op).platform)
        op.body.detach_block(0)
        refined.body.move_blocks(op.body)
        del op.attributes[hlo.SYMBOLIC]


def with_shapes(module: ModuleOp, shapes: str, platform: str) -> ModuleOp:
    """A refined copy. Arrays in tuples are counted one by one, as parameters are."""
    from xhlo.frontend.stablehlo.symbolic.refine import refine

    declared = hlo.entry_of(module).function_type.inputs.data
    flat, given, default = list(flattened(declared)), dict[int, Dims](), None
    for entry in filter(None, shapes.replace(" ", "").split(",")):
        if not (found := _ENTRY.fullmatch(entry)) or (found[1] is None and not entry.isdigit()):
            raise ArgumentError(f"expected shapes such as 0=8x128,2=4 or 8, found {entry!r}")
        if found[1] is None:
            default = int(entry)
        elif int(found[1]) < len(flat) and flat[int(found[1])].name == "tensor":
            given[int(found[1])] = tuple(map(int, found[2].split("x")))
        else:
            raise ArgumentError(f"the module has no array as its parameter {found[1]}")

    def sized(k: int, type: Attribute) -> Attribute:
        if not is_open(type) or (k not in given and default is None):
            return type
        shape = given.get(k) or [(default or 0) if n < 0 else n for n in shape_of(type)]
        if min(shape) < 0:
            raise ArgumentError(f"the shape of parameter {k} has a negative size")
        return tensor(shape, element_of(type))

    def value_of(position: int) -> NDArray[Any] | None:
        k = len(list(flattened(declared[:position])))
        type, element = types[position], element_of(types[position])
        if is_open(flat[k]) or element.kind in Kind.INEXACT:
            return None
        if (numbers := given.get(k)) is None:
            if default is None or position in hlo.known_parameters(module):
                return None
            numbers = (default,) * count_of(type)
        low, high = element.limits
        if len(numbers) != count_of(type) or not all(low <= n <= high for n in numbers):
            spelled = "x".join(map(str, numbers))
            raise ArgumentError(f"parameter {k} is {describe(type)}, and cannot hold {spelled}")
        return np.array(numbers, element.dtype).reshape(shape_of(type))

    leaves = (sized(k, type) for k, type in enumerate(flat))
    types = [with_leaves(type, leaves) for type in declared]
    return refine(module, types, value_of, platform)
