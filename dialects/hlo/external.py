"""Ops that the runtime carries out, between kernels."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar, cast

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import var_operand_def, var_result_def

from xhlo.dialects.hlo.base import HloOp, describe_all, flattened
from xhlo.dialects.ir.op import SettingAttr, operation, require, setting
from xhlo.dialects.types.arrays import Dims, is_array, rank_of, row_major, shape_of

LAYOUTS = "hlo.layouts"
"""An attribute of a custom call that was made row-major: its operands' and results' old layouts."""


class ExternalOp(HloOp):
    """An op that XLA spells as a custom call."""

    API_VERSIONS: ClassVar = (
        *("UNSPECIFIED", "ORIGINAL", "STATUS_RETURNING", "STATUS_RETURNING_UNIFIED", "TYPED_FFI"),
    )
    TYPED_FFI: ClassVar = API_VERSIONS.index("TYPED_FFI")

    arguments = var_operand_def()
    outputs = var_result_def()
    target = setting(str)
    config = setting(str, "")
    has_side_effect = setting(bool, False)
    operand_layouts = setting(tuple[Dims, ...], ())
    result_layouts = setting(tuple[Dims, ...], ())
    aliases = setting(tuple[Dims, ...], ())
    api_version = setting(int, 1)

    @property
    def has_effects(self) -> bool:
        return self.has_side_effect

    @property
    def updated(self) -> dict[SSAValue, SSAValue]:
        """For each aliased result of a call without tuples, the operand that it starts as."""
        return {self.results[result]: self.operands[operand] for result, operand in self.aliases}

    @property
    def declared_shapes(self) -> tuple[Dims, ...]:
        """Of the operands and the results, if layouts that are now transposes have changed any."""
        if not isinstance(noted := self.attributes.get(LAYOUTS), SettingAttr):
            return ()
        layouts: Iterator[Dims] = chain.from_iterable(cast(Any, noted).data)
        shapes = tuple(shape_of(value) for value in (*self.operands, *self.results))
        declared = tuple(
            tuple(size for _, size in sorted(zip(layout, shape[::-1], strict=True)))
            for shape, layout in zip(shapes, layouts, strict=True)
        )
        return () if declared == shapes else declared

    def infer(self) -> Sequence[Attribute]:
        require(
            0 <= self.api_version < len(self.API_VERSIONS),
            f"there is no api_version {self.api_version}",
        )
        operands = _laid_out("operand_layouts", self.operand_types, self.operand_layouts)
        results = _laid_out("result_layouts", self.result_types, self.result_layouts)
        unpaired_operands, unpaired_results = dict(enumerate(operands)), dict(enumerate(results))
        for pair in self.aliases:
            require(
                len(pair) == 2 and pair[0] in unpaired_results and pair[1] in unpaired_operands,
                "an alias must pair a result and an operand that are in no other alias",
            )
            require(
                unpaired_results.pop(pair[0]) == unpaired_operands.pop(pair[1]),
                "a result and the operand that it aliases must have one type and one layout",
            )
        return self.result_types


@operation
class CustomCallOp(ExternalOp):
    """Calls the function that is registered as `target`, with the string `config`.

    Layouts run from minor to major, one for each array among the operands and the results. With
    none, arrays are row-major. Each of `aliases` pairs a result with an operand, counted with
    tuples flattened: the function gets one buffer for both, which holds a copy of the operand.
    `api_version` is how XLA would make the call.
    """

    name = "hlo.custom_call"


def _laid_out(
    name: str, types: Sequence[Attribute], layouts: Sequence[Dims]
) -> Iterator[tuple[Attribute, Dims]]:
    """Each array and token in `types`, with its layout."""
    usual = [row_major(rank_of(type)) for type in flattened(types) if is_array(type)]
    require(
        not layouts or list(map(sorted, layouts)) == list(map(sorted, usual)),
        f"{name} must order the dimensions of each array in {describe_all(types)}",
    )
    rest = iter(layouts or usual)
    return ((type, next(rest) if is_array(type) else ()) for type in flattened(types))
