"""Loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IndexType, i1
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.irdl import operand_def, region_def, traits_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator

from xhlo.dialects.index import Expr, Index
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.op import Op, operation, parse_optional_use, parse_use, require, setting
from xhlo.dialects.loop.indexing import IndexingOp, IndexMapAttr, VariableOp, parse_expr, print_expr

KINDS = ("serial", "unrolled", "vector", "parallel", "block", "thread")


@operation
class YieldOp(Op):
    """Ends a region of this dialect, and gives its results."""

    name = "loop.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator())


def require_region(region: Region, takes: Sequence[Attribute], gives: Sequence[Attribute]) -> None:
    require(isinstance(region.block.last_op, YieldOp), "a region must end with loop.yield")
    require(region.block.arg_types == tuple(takes), "a region has the wrong arguments")
    require(
        tuple(value.type for value in yielded(region)) == tuple(gives),
        "a region yields the wrong types",
    )


class LoopOp(IndexingOp, VariableOp):
    """Counts from the first expression of its index up to the least of the others."""

    arguments = var_operand_def()
    outputs = var_result_def()
    kind = setting(str, "serial")
    lanes = setting(int, 0)
    """How many steps of a vector loop run at once. `loop-vectorize` sets it where it is 0."""

    @property
    def counter(self) -> SSAValue:
        return self.block.args[0]

    @property
    def start(self) -> Expr:
        return self.index[0]

    @property
    def stops(self) -> Index:
        return self.index[1:]

    @property
    def limits(self) -> tuple[int, int]:
        start, *stops = self.index
        return start.low, min(stop.high for stop in stops) - 1

    @property
    def trip_count(self) -> int | None:
        """The number of steps, if it is always the same."""
        spans = [stop - self.start for stop in self.stops]
        count = min(span.high for span in spans)
        return max(count, 0) if count == min(span.low for span in spans) else None

    @property
    def always_runs(self) -> bool:
        return all((stop - self.start).low > 0 for stop in self.stops)

    def check(self) -> None:
        require(self.kind in KINDS, f"the kind must be one of {', '.join(KINDS)}")
        require(len(self.map.data[1]) >= 2, "a loop needs a start and a stop")
        require(0 <= self.lanes <= 256, "a loop has at most 256 lanes")

    def print(self, printer: Printer) -> None:
        start, *stops = self.map.data[1]
        printer.print_string(f" {self.kind} ")
        printer.print_ssa_value(self.counter)
        printer.print_string(" = ")
        print_expr(printer, start, self.variables)
        printer.print_string(" to ")
        printer.print_list(stops, lambda stop: print_expr(printer, stop, self.variables))
        if self.lanes:
            printer.print_string(f" lanes {self.lanes}")
        if self.inputs:
            printer.print_string(" from ")
            printer.print_list(self.inputs, printer.print_operand)
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        printer.print_string(" ")
        self.print_body(printer, self.regions[0], named=1)
        for region in self.regions[1:]:
            printer.print_string(" with ")
            self.print_body(printer, region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def bound() -> Expr:
            return parse_expr(parser, lambda: parse_optional_use(parser))

        bare = parser.Delimiter.NONE
        kind = parser.parse_keyword_in(KINDS)
        counter = parser.parse_argument(expect_type=False).resolve(IndexType())
        parser.parse_punctuation("=")
        start = bound()
        parser.parse_keyword("to")
        map, variables = IndexMapAttr.unbind(
            [start, *parser.parse_comma_separated_list(bare, bound)]
        )
        lanes = parser.parse_integer() if parser.parse_optional_keyword("lanes") else 0
        inputs: list[SSAValue] = []
        types: list[Attribute] = []
        if parser.parse_optional_keyword("from"):
            inputs = parser.parse_comma_separated_list(bare, lambda: parse_use(parser))
            parser.parse_punctuation(":")
            types = parser.parse_comma_separated_list(bare, parser.parse_type)
        regions = [cls.parse_body(parser, counter)]
        while parser.parse_optional_keyword("with"):
            regions.append(cls.parse_body(parser))
        return cls.make([*inputs, *variables], types, regions, map=map, kind=kind, lanes=lanes)


@operation
class ForOp(LoopOp):
    """`%sum = loop.for serial %i = 0 to 8 from %zero : f32 (%so_far: f32) { ... }`

    Only a serial or unrolled loop may carry values. The steps of the other kinds are independent,
    and are spread over vector lanes, CPU threads, or a GPU's blocks or threads. Inside a vector
    loop, another vector loop is serial.
    """

    name = "loop.for"
    body = region_def("single_block")

    def check(self) -> None:
        super().check()
        carried = self.result_types
        require(tuple(v.type for v in self.inputs) == carried, "each result needs a first value")
        require(not carried or self.kind in KINDS[:2], f"a {self.kind} loop cannot carry values")
        require_region(self.body, [IndexType(), *carried], carried)


@operation
class ReduceOp(LoopOp):
    """`%r = loop.reduce vector %k = 0 to 8 from %init, %identity : f32 {...} with (%a, %b) {...}`

    Folds what the body yields into the init values, which count once. With identities, the combiner
    is known to commute, so lanes may fold separately; without, elements are combined in order.
    """

    name = "loop.reduce"
    body = region_def("single_block")
    combiner = region_def("single_block")

    @property
    def inits(self) -> Sequence[SSAValue]:
        return self.inputs[: len(self.results)]

    @property
    def identities(self) -> Sequence[SSAValue]:
        return self.inputs[len(self.results) :]

    def check(self) -> None:
        super().check()
        types = tuple(self.result_types)
        require(
            types and tuple(value.type for value in self.inputs) in (types, types * 2),
            "each result needs an init value, and all or none an identity",
        )
        require_region(self.body, [IndexType()], types)
        require_region(self.combiner, types * 2, types)


@operation
class ScanOp(LoopOp):
    """`%r = loop.scan vector %k = 0 to 8 from %init : f32 { ... } with (%a, %b) { ... } with ...`

    Folds what the body yields into the init values, in order. Its last region takes the counter
    and the result so far, at each step.
    """

    name = "loop.scan"
    body = region_def("single_block")
    combiner = region_def("single_block")
    consumer = region_def("single_block")

    def check(self) -> None:
        super().check()
        types = tuple(self.result_types)
        require(
            types and tuple(value.type for value in self.inputs) == types,
            "each result needs an init value",
        )
        require_region(self.body, [IndexType()], types)
        require_region(self.combiner, types * 2, types)
        require_region(self.consumer, [IndexType(), *types], ())


@operation
class IfOp(Op):
    """`%v = loop.if %inside : f32 { ... }, { ... }`. Nothing is hoisted out of a branch."""

    name = "loop.if"
    condition = operand_def(i1)
    outputs = var_result_def()
    then = region_def("single_block")
    otherwise = region_def("single_block")
    hint = setting(str, "")
    """The first branch is `rare`, or a `shortcut` to the second's result, which vectors ignore."""

    def check(self) -> None:
        require(self.hint in ("", "rare", "shortcut"), f"there is no hint {self.hint}")
        for region in self.regions:
            require_region(region, (), self.result_types)


@operation
class PollOp(Op):
    """Leaves the kernel if Ctrl-C has ended the call. It stands in loops that may run for long."""

    name = "loop.poll"


@operation
class OutlineOp(Op):
    """`loop.outline { ... }` runs its body as a function of its own, with all the registers."""

    name = "loop.outline"
    body = region_def("single_block")

    def check(self) -> None:
        require_region(self.body, (), ())
