"""Ops that carry index expressions, whose variables are the op's last operands.

%v = loop.load %x[%i * 1024 + %j] : f32
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Block, Data, Region, SSAValue
from xdsl.irdl import irdl_attr_definition, prop_def, result_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from xhlo.dialects.index import Expr, Index, Quotient, Remainder, Var
from xhlo.dialects.ir.op import Op, parse_optional_use, require, setting


@irdl_attr_definition
class IndexMapAttr(Data[tuple[int, Index]]):
    """A number of variables, and expressions whose variables have their positions as keys."""

    name = "loop.map"

    @staticmethod
    def unbind(index: Sequence[Expr]) -> tuple[IndexMapAttr, tuple[SSAValue, ...]]:
        """Splits expressions over SSA values into a map and its operands."""
        keys: dict[Any, None] = {var.key: None for expr in index for var in expr.variables()}
        map = object.__new__(IndexMapAttr)
        vars(map).update(count=len(keys), source=(tuple(index), keys))
        return map, tuple(keys)

    @cached_property
    def count(self) -> int:
        return self.data[0]

    if not TYPE_CHECKING:

        @cached_property
        def data(self):
            """Few maps are ever printed or compared, so `unbind` leaves the numbering to this."""
            index, keys = vars(self).pop("source")
            numbered = {key: Var(position, 0, 0) for position, key in enumerate(keys)}
            return len(keys), tuple([expr.rename(lambda var: numbered[var.key]) for expr in index])

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, Index]:
        def position() -> int | None:
            return parser.parse_integer() if parser.parse_optional_keyword("var") else None

        with parser.in_angle_brackets():
            count = parser.parse_integer()
            exprs = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: parse_expr(parser, position)
            )
        return count, tuple(exprs)

    def print_parameter(self, printer: Printer) -> None:
        count, exprs = self.data
        listed = ", ".join(expr.format(lambda var: f"var {var.key}") for expr in exprs)
        printer.print_string(f"<{count} [{listed}]>")


def parse_expr(parser: AttrParser, parse_variable: Callable[[], Any]) -> Expr:
    """Reads what `Expr.format` wrote. Ranges are not known yet, so it simplifies nothing."""

    def factor() -> Expr:
        if (key := parse_variable()) is not None:
            return Expr(0, {Var(key, 0, 0): 1})
        if not parser.parse_optional_punctuation("("):
            return Expr(parser.parse_integer(allow_boolean=False, allow_negative=False))
        inner = parse_expr(parser, parse_variable)
        if word := parser.parse_optional_keyword_in({"floordiv", "mod"}):
            if (divisor := parser.parse_integer()) < 1:
                parser.raise_error("a divisor must be positive")
            inner = Expr(0, {(Remainder if word == "mod" else Quotient)(inner, divisor): 1})
        parser.parse_punctuation(")")
        return inner

    def term() -> Expr:
        return factor() * (parser.parse_integer() if parser.parse_optional_punctuation("*") else 1)

    total = term() * -1 if parser.parse_optional_punctuation("-") else term()
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total += term() * int(f"{sign}1")
    return total


def print_expr(printer: Printer, expr: Expr, variables: Sequence[SSAValue]) -> None:
    # A rewrite may have made two operands one value, whose terms the parser would add up.
    expr = expr.rename(lambda var: Var(variables.index(variables[cast(int, var.key)]), 0, 0))
    for number, piece in enumerate(expr.format(lambda var: f"\0{var.key}\0").split("\0")):
        if number % 2:
            printer.print_operand(variables[int(piece)])
        else:
            printer.print_string(piece)


class VariableOp(Op):
    """An op that defines a variable of the index algebra: its result, or its loop's counter."""

    @property
    def limits(self) -> tuple[int, int]:
        raise NotImplementedError


class RangeOp(VariableOp):
    """Its result is a variable in [low, high]."""

    result = result_def(IndexType)
    low = setting(int)
    high = setting(int)

    @property
    def limits(self) -> tuple[int, int]:
        return self.low, self.high


def var_of(value: SSAValue) -> Var:
    """The variable that an SSA value of type `index` is, with the range that its op promises."""
    owner = value.owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    assert isinstance(op, VariableOp)
    return Var(value, *op.limits)


class IndexingOp(Op):
    map = prop_def(IndexMapAttr)

    @classmethod
    def at(
        cls,
        index: Sequence[Expr],
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **settings: Any,
    ) -> Self:
        map, variables = IndexMapAttr.unbind(index)
        op = cls.make([*operands, *variables], types, regions, map=map, **settings)
        vars(op)["bound"] = op._operands, variables, tuple(index)
        return op

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """The operands that are not variables of the index."""
        return self._operands[: len(self._operands) - self.map.count]

    @property
    def variables(self) -> Sequence[SSAValue]:
        return self._operands[len(self._operands) - self.map.count :]

    @property
    def index(self) -> Index:
        """The expressions, over SSA values. Binding them is slow, so it is remembered."""
        operands, variables, index = vars(self).get("bound", (None, None, ()))
        if operands is not self._operands:
            if variables != (now := self.variables):
                bound: dict[Any, Var] = dict(enumerate(map(var_of, now)))
                index = tuple([x.rename(lambda var: bound[var.key]) for x in self.map.data[1]])
            vars(self)["bound"] = self._operands, now, index
        return index

    def verify_settings(self) -> None:
        super().verify_settings()
        count, exprs = self.map.data
        require(
            count <= len(self.operands)
            and all(var.key in range(count) for expr in exprs for var in expr.variables()),
            "the index has more variables than the op has operands",
        )
        for value in self.variables:
            owner = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
            require(
                isinstance(value.type, IndexType) and isinstance(owner, VariableOp),
                "a variable of an index must be a loop's counter or come from loop.bound",
            )

    def print_head(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.inputs, printer.print_operand)
        with printer.in_square_brackets():
            printer.print_list(self.map.data[1], lambda e: print_expr(printer, e, self.variables))

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Any]]:
        inputs, _ = super().parse_head(parser)
        index = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parse_expr(parser, lambda: parse_optional_use(parser))
        )
        map, variables = IndexMapAttr.unbind(index)
        return [*inputs, *variables], {"map": map}
