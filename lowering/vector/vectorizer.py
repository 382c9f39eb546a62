"""The translator of a vector loop's body. As in ISPC, each lane runs one step of the loop.

A value that depends on the counter is *varying*, and becomes a vector. Any other is *uniform*, and
stays a scalar. Most ops need no rule here, as their instruction takes vectors too.

    loop.for vector %i = 0 to 8 lanes 8 {
      %a = loop.load %x[%i] : f32             %a = load <8 x float>, ptr %x
      %b = loop.load %y[0] : f32       =>     %b = load float, ptr %y
      %c = arith.mulf %a, %b : f32            %c = fmul <8 x float> %a, splat(%b)

In a branch or a loop's tail, a *mask* tells which lanes are active. Code is skipped if none is, so
uniform code needs no mask.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.ir import Block, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Atom, Expr, Var
from xhlo.lowering.llvm.storage import Access
from xhlo.lowering.llvm.text import Function, Value, Values, integer, integers
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.scalar.builder import fits_32_bits
from xhlo.lowering.vector.interleave import Interleaving


@dataclass(eq=False)
class Vectorizer(Translator):
    scalar: Translator
    """The translator around the loop. It shares our values, and sees the first lane's counter."""
    rules: Rules
    lanes: int
    counter: SSAValue | None = None
    mask: Value | None = None
    padding: int = 0
    """So many of the last lanes only fill up the vector, and repeat the last real lane's step."""
    interleavings: dict[Block, Interleaving] = field(default_factory=dict[Block, Interleaving])

    def __post_init__(self) -> None:
        self.unit, self.code, self.values = self.scalar.unit, self.scalar.code, self.scalar.values

    def callee(self, code: Function) -> Vectorizer:
        return replace(self, scalar=self.scalar.callee(code), mask=None)

    def carried(self, values: Values) -> Values:
        """Makes vectors of the values. One that starts out uniform may vary on a later path."""
        return [self.code.splat(value, self.lanes) for value in values]

    def lane(self, value: Value, k: int) -> Value:
        return self.code.lane(value, integer(k)) if value.lanes else value

    def active_where(self, condition: Value) -> Value:
        """The mask of the lanes that are active and meet a condition."""
        # A select and not an `and`, as an inactive lane of the condition may be poison.
        mask = self.mask
        return self.code.select(mask, condition, Value("i1", "false")) if mask else condition

    @property
    def steps(self) -> list[int]:
        """How far each lane's counter is ahead of the first lane's."""
        return [min(k, self.lanes - self.padding - 1) for k in range(self.lanes)]

    def varies(self, atom: Atom) -> bool:
        """Whether a term of an index differs from lane to lane."""
        if isinstance(atom, Var):
            key: Any = atom.key
            return key is self.counter or self.values[key].lanes > 0
        return any(map(self.varies, atom.dividend.terms))

    def stride(self, offset: Expr) -> int | None:
        """What an offset gains from each lane to the next; None if that is not always the same."""
        match [atom for atom in offset.terms if self.varies(atom)]:
            case []:
                return 0
            case [Var() as atom] if atom.key is self.counter:
                return offset.terms[atom]
            case _:
                return None

    def first_lane(self, op: loop.AccessOp) -> Access:
        """The element that the first lane touches, for an access that has a stride."""
        if not self.unit.target.is_gpu:
            return self.scalar.access(op.array, op.offset)
        counter: Any = self.counter
        owner: loop.LoopOp = counter.owner.parent_op()
        multiple = math.gcd(owner.lanes, owner.start.constant, *owner.start.terms.values())
        multiples = dict.fromkeys(filter(self.varies, op.offset.terms), multiple)
        return self.scalar.access(op.array, op.offset, multiples)

    def index_type(self, expr: Expr) -> str:
        """The type for a vector of indices: 32 bits if it can be, as twice as many fit."""
        is_narrow = any(map(self.varies, expr.terms)) and fits_32_bits(expr)
        return "i32" if is_narrow else self.scalar.index_type(expr)

    def evaluate(self, expr: Expr, type: str | None = None) -> Value:
        """Puts the uniform terms first, so that they are added as scalars."""
        terms = sorted(expr.terms.items(), key=lambda term: self.varies(term[0]))
        return super().evaluate(Expr(expr.constant, dict(terms)), type)

    def _atom(self, atom: Atom, type: str) -> Value:
        value = super()._atom(atom, type)
        if isinstance(atom, Var) and atom.key is self.counter:
            return self.code.binary("add", value, integers(self.steps, type))
        return value
