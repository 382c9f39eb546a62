"""Walks the ops of one function, and has a rule write each as LLVM IR.

Inside a vector loop the same rules write vector code, in the manner of ISPC: a value that depends
on the counter has one lane for each step, any other stays a scalar, and a mask tells the active
lanes. At least one lane is always active, so that scalar code needs no mask.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.hints import isa

from xhlo.dialects.index import Atom, Expr, Quotient, Var
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.elements import BY_TYPE, F32, F64
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.interleave import Interleaving
from xhlo.lowering.llvm.text import Function, Module, Value, Values, integer, integers
from xhlo.lowering.scalar.builder import fits_32_bits
from xhlo.machine.target import Target

Rule: TypeAlias = Callable[[Any, Any], Value | Values | None]
"""Takes an op and the translator. It writes the op, and gives the values of its results."""

RuleT = TypeVar("RuleT", bound=Callable[..., Any])


class Rules(dict[type[Operation], Rule]):
    def of(self, *classes: type[Operation]) -> Callable[[RuleT], RuleT]:
        def register(rule: RuleT) -> RuleT:
            self.update(dict.fromkeys(classes, rule))
            return rule

        return register


def llvm_type(type: Attribute) -> str:
    """Narrow floats and complex numbers are plain bits until an op looks inside."""
    if (element := BY_TYPE.get(type)) is not None:
        return "float" if element is F32 else "double" if element is F64 else f"i{element.bits}"
    if isa(type, IntegerType):
        return f"i{type.bitwidth}"
    if isinstance(type, TensorType | MemRefType | IndexType):
        return "i64" if isinstance(type, IndexType) else "ptr"
    raise InvalidProgramError(f"compiled code cannot hold a value of type {type}")


@dataclass
class Unit:
    """An LLVM module being written, and what its functions share."""

    module: Module
    rules: Rules
    target: Target
    functions: Mapping[str, FuncOp]
    """The scalar functions that kernels may call."""


@dataclass(frozen=True)
class Lanes:
    """The state of the vector loop around the code. Its counter is bound to its first lane's."""

    count: int = 0
    counter: SSAValue | None = None
    mask: Value | None = None
    spare: int = 0
    """So many lanes at the top stand for no step, and do as the last one that does."""

    def but(self, **changes: Any) -> Lanes:
        return replace(self, **changes)

    @property
    def steps(self) -> list[int]:
        return [min(k, self.count - self.spare - 1) for k in range(self.count)]


class Translator:
    def __init__(self, unit: Unit, function: Function) -> None:
        self.unit, self.code = unit, function
        self.values: dict[SSAValue, Value] = {}
        self.lanes = Lanes()
        self.interleavings: dict[Block, Interleaving] = {}

    def __getitem__(self, value: SSAValue) -> Value:
        return self.values[value]

    def run(self, region: Region, arguments: Values = ()) -> Values:
        """Writes a region's ops, and gives the operands of its terminator."""
        values, rules = self.values, self.unit.rules
        values.update(zip(region.block.args, arguments, strict=False))
        *ops, terminator = region.block.ops
        for op in ops:
            if (rule := rules.get(type(op))) is None:
                raise InvalidProgramError(f"{op.name} must be lowered first", place_of(op))
            results = rule(op, self)
            if isinstance(results, Value):
                values[op.results[0]] = results
            elif results:
                values.update(zip(op.results, results, strict=True))
        return [self[value] for value in terminator.operands]

    @contextmanager
    def within(self, lanes: Lanes) -> Generator[None]:
        outer, self.lanes = self.lanes, lanes
        yield
        self.lanes = outer

    def widened(self, values: Values) -> Values:
        return [self.code.splat(value, self.lanes.count) for value in values]

    def varies(self, atom: Atom) -> bool:
        """Whether a term of an index differs from lane to lane."""
        if isinstance(atom, Var):
            key: Any = atom.key
            return key is self.lanes.counter or self.values[key].lanes > 0
        return any(map(self.varies, atom.dividend.terms))

    def index_type(self, expr: Expr) -> str:
        """32 bits pay in vector lanes and on GPUs. A CPU's addresses would only extend them."""
        pays = self.unit.target.is_gpu or any(map(self.varies, expr.terms))
        return "i32" if pays and fits_32_bits(expr) else "i64"

    def evaluate(self, expr: Expr, type: str | None = None) -> Value:
        """The value of an index. Sums may wrap on the way, which does the result no harm."""
        type, code = type or self.index_type(expr), self.code
        total: Value | None = None
        for atom, factor in sorted(expr.terms.items(), key=lambda term: self.varies(term[0])):
            term = self._atom(atom, type)
            if factor != 1:
                term = code.binary("mul", term, integer(factor, type))
            total = code.binary("add", total, term) if total else term
        constant = integer(expr.constant, type)
        if total is None:
            return constant
        return code.binary("add", total, constant) if expr.constant else total

    def _atom(self, atom: Atom, type: str) -> Value:
        code = self.code
        if isinstance(atom, Var):
            key: Any = atom.key
            value = code.resize(self.values[key], type)
            if key is self.lanes.counter:
                return code.binary("add", value, integers(self.lanes.steps, type))
            return value
        # Raised until it cannot be negative, the dividend can take an unsigned division.
        shift = max(-(atom.dividend.low // atom.divisor), 0)
        dividend = self.evaluate(atom.dividend + shift * atom.divisor)
        divisor = integer(atom.divisor, dividend.scalar)
        if not isinstance(atom, Quotient):
            return code.resize(code.binary("urem", dividend, divisor), type)
        quotient = code.resize(code.binary("udiv", dividend, divisor), type)
        return code.binary("sub", quotient, integer(shift, type)) if shift else quotient
