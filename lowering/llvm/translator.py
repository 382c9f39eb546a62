"""Walks the ops of one function, and has a rule write each as LLVM IR."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, Region, SSAValue

from xhlo.dialects.index import Atom, Expr, Quotient, Var
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.storage import Access, stored_type
from xhlo.lowering.llvm.text import Function, Module, Value, Values, integer
from xhlo.lowering.scalar.builder import fits_32_bits
from xhlo.machine.target import Target

Rule: TypeAlias = Callable[[Any, Any], Value | Values | None]
"""Takes an op and the translator. It writes the op, and gives the values of its results."""

RuleT = TypeVar("RuleT", bound=Callable[..., Any])


class Rules(dict[type[Operation], Rule]):
    """The rule for each class of op. In `a | b`, the rules of `b` replace those of `a`."""

    def of(self, *classes: type[Operation]) -> Callable[[RuleT], RuleT]:
        def register(rule: RuleT) -> RuleT:
            self.update(dict.fromkeys(classes, rule))
            return rule

        return register


@dataclass
class Unit:
    """An LLVM module being written, and what its functions share."""

    module: Module
    rules: Rules
    target: Target
    functions: Mapping[str, FuncOp]
    """The scalar functions that kernels may call."""


class Translator:
    """Writes ops into the function `code`. `t[value]` is the LLVM value of an op's operand."""

    def __init__(self, unit: Unit, code: Function) -> None:
        self.unit, self.code, self.rules = unit, code, unit.rules
        self.values: dict[SSAValue, Value] = {}

    def __getitem__(self, value: SSAValue) -> Value:
        return self.values[value]

    def callee(self, code: Function) -> Translator:
        """A translator for a function that this one calls."""
        return Translator(self.unit, code)

    def run(self, region: Region, arguments: Values = ()) -> Values:
        """Writes a region's ops, and gives the operands of its terminator."""
        values, rules = self.values, self.rules
        values.update(zip(region.block.args, arguments, strict=False))
        *ops, terminator = iter(region.block.ops)
        for op in ops:
            if (rule := rules.get(type(op))) is None:
                raise InvalidProgramError(f"{op.name} must be lowered first", place_of(op))
            results = rule(op, self)
            if isinstance(results, Value):
                values[op.results[0]] = results
            elif results:
                values.update(zip(op.results, results, strict=True))
        return [self[value] for value in terminator.operands]

    def carried(self, values: Values) -> Values:
        """The values in the form that they take in a phi or a call. A subclass may change it."""
        return values

    def address(self, array: SSAValue, offset: Expr) -> Value:
        code, type = self.code, stored_type(element_of(array))
        if self.unit.target.is_gpu or not (offset.constant and offset.terms):
            return code.offset(self[array], type, self.evaluate(offset))
        # Neighbouring accesses share all but the last step. In 32 bits, the first might wrap.
        base = code.offset(self[array], type, self.evaluate(Expr(0, offset.terms)))
        return code.offset(base, type, integer(offset.constant))

    def access(self, array: SSAValue, offset: Expr, multiples: Mapping[Atom, int] = {}) -> Access:
        """The element of `array` at `offset`.

        `multiples` tells what some variables of the offset are multiples of. A GPU needs that to
        prove alignment, where a CPU's loads and stores take any address.
        """
        element = element_of(array)
        return Access(self.code, element, self.address(array, offset), element.part.size)

    def index_type(self, expr: Expr) -> str:
        """32 bits pay on GPUs. A CPU's addresses would only extend them."""
        return "i32" if self.unit.target.is_gpu and fits_32_bits(expr) else "i64"

    def evaluate(self, expr: Expr, type: str | None = None) -> Value:
        """The value of an index. Sums may wrap on the way, which does the result no harm."""
        type, code, constant = type or self.index_type(expr), self.code, expr.constant
        total: Value | None = None
        for atom, coefficient in expr.terms.items():
            term = self._atom(atom, type)
            if term.is_number:  # As an unrolled loop's counter is. SROA wants constant addresses.
                constant += int(term.name) * coefficient
                continue
            if coefficient != 1:
                term = code.binary("mul", term, integer(coefficient, type))
            total = code.binary("add", total, term) if total else term
        if total is None:
            return integer(constant, type)
        return code.binary("add", total, integer(constant, type)) if constant else total

    def _atom(self, atom: Atom, type: str) -> Value:
        code = self.code
        if isinstance(atom, Var):
            key: Any = atom.key
            return code.resize(self.values[key], type)
        # Raised until it cannot be negative, the dividend can take an unsigned division.
        shift = max(-(atom.dividend.low // atom.divisor), 0)
        dividend = self.evaluate(atom.dividend + shift * atom.divisor)
        divisor = integer(atom.divisor, dividend.scalar)
        if not isinstance(atom, Quotient):
            return code.resize(code.binary("urem", dividend, divisor), type)
        quotient = code.resize(code.binary("udiv", dividend, divisor), type)
        return code.binary("sub", quotient, integer(shift, type)) if shift else quotient
