"""Modules with open sizes, such as the `?` of `tensor<?x4xf32>`, until they are refined."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Region
from xdsl.irdl import var_operand_def, var_region_def, var_result_def
from xdsl.parser import Parser
from xdsl.utils.hints import isa
from xdsl.utils.mlir_lexer import MLIRTokenKind

from xhlo.dialects.hlo.base import EffectOp
from xhlo.dialects.ir.op import SettingAttr, operation, require, setting
from xhlo.dialects.ir.places import place_of
from xhlo.errors import UnsupportedError

SYMBOLIC = "hlo.symbolic"
"""An attribute of a module that is yet to be refined: the parameters that must be known for it."""


@operation
class SymbolicOp(EffectOp):
    """An op of StableHLO that waits for its sizes. `hlo-refine-shapes` makes it ops of `hlo`."""

    name = "hlo.symbolic"
    arguments = var_operand_def()
    outputs = var_result_def()
    bodies = var_region_def("single_block")
    op = setting(str)
    given = setting(tuple[tuple[str, Any], ...], ())
    """Its attributes by name. One that is no number, string or list is `["#", its text]`."""

    TAKES_OPEN_TYPES: ClassVar[bool] = True

    def infer(self) -> Sequence[Attribute]:
        return self.result_types

    @classmethod
    def parse_body(cls, parser: Parser, *named: Parser.Argument) -> Region:
        token = parser._current_token.kind  # pyright: ignore[reportPrivateUsage]
        has_body = token in (MLIRTokenKind.L_PAREN, MLIRTokenKind.L_BRACE)
        return super().parse_body(parser) if has_body else Region()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        if not op.regions[-1].blocks:
            op.detach_region(len(op.regions) - 1)
        return op


class OpenSizesError(UnsupportedError):
    """The work needs sizes that a symbolic module leaves open."""


def is_symbolic(module: ModuleOp) -> bool:
    return SYMBOLIC in module.attributes


def known_parameters(module: ModuleOp) -> tuple[int, ...]:
    """Those in `SYMBOLIC`, such as JAX's platform index."""
    mark = module.attributes.get(SYMBOLIC, SettingAttr(()))
    positions = mark.data if isinstance(mark, SettingAttr) else None
    require(isa(positions, tuple[int, ...]), f"{SYMBOLIC} must list positions of parameters")
    return positions or ()


def require_static(module: ModuleOp) -> None:
    if is_symbolic(module):
        advice = "give them with --shapes, or with the pass hlo-refine-shapes"
        raise OpenSizesError(f"the module has symbolic sizes: {advice}", place_of(module))
