"""A math function: one op while kernels are being built, and a formula once they are expanded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar, cast

from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.types.elements import F32, F64
from xhlo.lowering.scalar.values import OpClass, Scalar, where

Pair: TypeAlias = tuple[Scalar, Scalar]
ResultT = TypeVar("ResultT", Scalar, Pair)


@dataclass(eq=False)
class Function(Generic[ResultT]):
    """Takes f32 or f64 values, and gives one or two of the same type."""

    formula: Callable[..., ResultT]
    result_count: int
    op_class: OpClass | None = None
    """The op of xDSL's `math` dialect that stands for it, if there is one."""
    shared: bool = False
    """Whether it is so long that a module should hold it once, and call it."""
    rare: bool = False
    """Whether vector code should call the shared copy lane by lane, which compiles much faster."""
    in_double: bool = False
    """Whether f32 values are widened to f64 for it."""
    fast_formula: Callable[..., ResultT] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.name, self.operand_count = self.formula.__name__, self.formula.__code__.co_argcount
        FUNCTIONS[self.op_class or self.name] = self

    def __call__(self, x: Scalar, *others: Scalar) -> ResultT:
        if self.op_class is not None:
            return cast(ResultT, x.apply(self.op_class, *others))
        element = F64 if self.in_double else x.element
        operands = [operand.cast(element).value for operand in (x, *others)]
        op = loop.MathOp.make(operands, [element.type] * self.result_count, function=self.name)
        results = [Scalar(x.builder, r, element) for r in x.builder.insert(op).results]
        first, *rest = (result.cast(x.element) for result in results)
        return cast(ResultT, (first, *rest) if rest else first)

    def fast(self, formula: Callable[..., ResultT]) -> Callable[..., ResultT]:
        """Registers the cheaper formula that `fast_math` selects in f32."""
        self.fast_formula = formula
        return formula

    def expand(self, arguments: Sequence[Scalar], fast_math: bool) -> Sequence[Scalar]:
        is_fast = fast_math and arguments[0].element is F32
        result = (self.fast_formula if is_fast and self.fast_formula else self.formula)(*arguments)
        return [result] if isinstance(result, Scalar) else result


AnyFunction: TypeAlias = Function[Any]

FUNCTIONS: dict[type[Operation] | str, AnyFunction] = {}
"""By op class, or by the name in a `loop.math`."""


def function(
    op_class: OpClass | None = None, **options: bool
) -> Callable[[Callable[..., Scalar]], Function[Scalar]]:
    return lambda formula: Function(formula, 1, op_class, **options)


def pair_function(**options: bool) -> Callable[[Callable[..., Pair]], Function[Pair]]:
    return lambda formula: Function(formula, 2, None, **options)


def mirrored(function: Function[Pair]) -> Callable[[Scalar, Scalar], Pair]:
    """A complex function with the two axes swapped, which makes sin of sinh, or asinh of asin."""

    def apply(x: Scalar, y: Scalar) -> Pair:
        imag, real = function(y, x)
        return real, imag

    return apply


def where_pair(condition: Scalar, on_true: Pair, on_false: Pair) -> Pair:
    return where(condition, on_true[0], on_false[0]), where(condition, on_true[1], on_false[1])


def unless_pair(rare: Scalar, fix: Callable[[], Pair], usual: Pair) -> Pair:
    first, second = rare.builder.choose(rare, fix, lambda: usual, hint="rare")
    return first, second
