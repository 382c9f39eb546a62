"""The attributes that ask for a precision: a dot's algorithm, and a function's accuracy.

Both are obeyed by the types that the op works in, and are kept only for XLA.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.elementwise import FunctionOp
from xhlo.dialects.ir.notes import Notes, add_notes
from xhlo.dialects.ir.op import require
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import BY_NAME, F32, F64, Element, Kind, complex_of
from xhlo.errors import UnsupportedError


def plain_precisions(precisions: Iterable[str]) -> tuple[str, ...]:
    """The `precision` of a product. Ours use every bit of their operands, which meets all."""
    levels = [*map(str.lower, precisions)]
    for level in levels:
        if level not in ("default", "high", "highest"):
            raise UnsupportedError(f"the precision {level.upper()} is not supported")
    return (*levels, "default")[:2] if {*levels} - {"default"} else ()


def keep_requests(
    last: Operation | None, block: Block, precision: Sequence[str], algorithm: str
) -> None:
    """Sets these on the products that follow `last`, which stand for one instruction."""
    for op in reversed(block.ops) if precision or algorithm else ():
        if op is last:
            break
        for product in op, *ops_in(op, hlo.ProductOp):
            if not isinstance(product, hlo.ProductOp):
                continue
            if algorithm and (
                algorithm == UNNAMED or element_of(product.result).kind is Kind.COMPLEX
            ):
                # The operands are rounded already, and must not be rounded again.
                product.set(precision=["highest"] * 2)
            else:
                product.set(precision=precision, algorithm=algorithm)


_EMULATIONS = {("bf16", 3), ("bf16", 6), ("bf16", 9), ("tf32", 3), ("f8e4m3fn", 3), ("f8e4m3fn", 4)}
"""A type and a number of products of it, which together come close to one product in f32."""


class Algorithm(NamedTuple):
    """What a product rounds its operands to, and sums in. Types are named as in HLO text."""

    lhs: str
    rhs: str
    sums: str
    products: int = 1

    @staticmethod
    def named(name: str, lhs: Element, rhs: Element) -> "Algorithm":
        """An algorithm of HLO text, for operands of these types."""
        if name in ("dot_any_f8_any_f8_f32", "dot_any_f8_any_f8_f32_fast_accum"):
            are_f8 = all(element.name.startswith("f8") for element in (lhs, rhs))
            require(are_f8, f"the algorithm {name} takes 8-bit floats, not {lhs} and {rhs}")
            return Algorithm(lhs.name, rhs.name, "f32")
        if name not in NAMED:
            raise UnsupportedError(f"the algorithm {name} is not supported")
        return NAMED[name]

    def name(self, is_imprecise: bool) -> str:
        """In HLO text, or `UNNAMED`."""
        if self[2:] == ("f32", 1) and self.lhs.startswith("f8") and self.rhs.startswith("f8"):
            return "dot_any_f8_any_f8_f32" + "_fast_accum" * is_imprecise
        return next((name for name, each in NAMED.items() if each == self), UNNAMED)

    def prepare(self, lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor, Element]:
        """The operands of a plain product that obeys the algorithm, and the type of its result."""
        if self.lhs == self.rhs and self.sums == "f32" and (self.lhs, self.products) in _EMULATIONS:
            return Algorithm("f32", "f32", "f32").prepare(lhs, rhs)
        left, right, sums = (BY_NAME.get(name.replace("tf32", "f32")) for name in self[:3])
        is_complex = Kind.COMPLEX in lhs.element.kind | rhs.element.kind
        if not (
            self.products == 1
            and self.sums in (("f32", "f64") if is_complex else ("f16", "bf16", "f32", "f64"))
            and sums
            and all(part and (part is sums or _is_narrower(part, sums)) for part in (left, right))
        ):
            steps = f" in {self.products} products" * (self.products != 1)
            what = f"{self.lhs} by {self.rhs}{steps}, summed in {self.sums}"
            raise UnsupportedError(f"the algorithm ({what}) is not supported for {lhs.element}")
        result = complex_of(sums) if is_complex else sums
        return _rounded(lhs, self.lhs, sums), _rounded(rhs, self.rhs, sums), result


UNNAMED = "unnamed"

NAMED = {
    **{f"dot_{t}_{t}_{t}": Algorithm(t, t, t) for t in ("f16", "bf16", "f32", "f64")},
    **{f"dot_{t}_{t}_f32": Algorithm(t, t, "f32") for t in ("f16", "bf16", "tf32")},
    **{f"dot_bf16_bf16_f32_x{n}": Algorithm("bf16", "bf16", "f32", n) for n in (3, 6, 9)},
    **{f"dot_bf16_bf16_fp8x{n}": Algorithm("f8e4m3fn", "f8e4m3fn", "f32", n) for n in (3, 4)},
    "dot_tf32_tf32_f32_x3": Algorithm("tf32", "tf32", "f32", 3),
}


def _is_narrower(operand: Element, sums: Element) -> bool:
    return operand.kind is Kind.FLOAT and operand.bits < sums.bits


def _rounded(x: Tensor, precision: str, sums: Element) -> Tensor:
    if x.element.kind is Kind.COMPLEX:
        parts = (_rounded(x.apply(part), precision, sums) for part in (hlo.RealOp, hlo.ImagOp))
        real, imaginary = (part.convert(sums) for part in parts)
        return real.apply(hlo.ComplexOp, imaginary)
    if precision == "tf32" and _is_narrower(x.element, F32):
        return x
    if precision == "tf32":
        made = x.value.owner
        if (
            isinstance(made, hlo.ReducePrecisionOp)
            and x.element is F32
            and made.mantissa_bits <= 10
        ):
            return x
        return x.convert(F32).apply(hlo.ReducePrecisionOp, exponent_bits=8, mantissa_bits=10)
    return x.convert(BY_NAME[precision])


ELEMENTARY: dict[str, type[hlo.UnaryOp]] = {
    op.name.removeprefix("hlo."): op
    for op in hlo.HLO.operations
    if issubclass(op, FunctionOp | hlo.ErfOp)
}
"""The functions that may have a `result_accuracy`, by their names in StableHLO."""

_LOOSEST = 3e-5
"""The largest relative error of a function in f32, under `fast_math`. See docs/numbers.md."""

_AT_MOST_ONE = hlo.SineOp, hlo.CosineOp, hlo.TanhOp, hlo.LogisticOp, hlo.ErfOp


class Accuracy(NamedTuple):
    """A `result_accuracy`. An error is within the tolerance if it is within any one bound."""

    mode: str = "TOLERANCE"
    atol: float = 0
    rtol: float = 0
    ulps: float = 0

    def apply(self, function: type[hlo.UnaryOp], x: Tensor) -> Tensor:
        """One of `ELEMENTARY`, at least this accurately. The result notes the request."""
        y = self._compute(function, x)
        if self.mode != "DEFAULT":
            bounds = float(self.atol), float(self.rtol), float(self.ulps)
            add_notes(y.value, Notes(accuracy=(self.mode, *bounds)))
        return y

    def _compute(self, function: type[hlo.UnaryOp], x: Tensor) -> Tensor:
        """Where it takes care, it works in f64, which `fast_math` leaves alone, and rounds."""
        modes, element = ("DEFAULT", "HIGHEST", "TOLERANCE"), x.element
        require(self.mode in modes, f"result_accuracy has no mode {self.mode}")
        if self.mode == "DEFAULT" or element.kind not in Kind.INEXACT:
            return x.apply(function)
        if self.mode == "TOLERANCE":
            epsilon = float(element.floats.eps)
            is_bounded = function in _AT_MOST_ONE and element.kind is Kind.FLOAT
            allowed = max(self.ulps, self.rtol / epsilon, is_bounded * self.atol / epsilon)
            if allowed >= max(_LOOSEST / epsilon, 4):
                return x.apply(function)
            if not allowed >= (best := _best_ulps(function, element)):
                raise UnsupportedError(
                    f"result_accuracy asks for atol={self.atol:g}, rtol={self.rtol:g} or "
                    f"ulps={self.ulps:g}, but in {element} this is only within {best:g} ulp"
                )
        wide = complex_of(F64) if element.kind is Kind.COMPLEX else F64
        return x.convert(wide).apply(function).convert(element)


def _best_ulps(function: type[hlo.UnaryOp], element: Element) -> float:
    """The bounds of docs/numbers.md in f64. Rounding from there adds half an ulp to a part."""
    if element.kind is Kind.COMPLEX:
        return 4 if element.part is F64 else 1
    if function is hlo.SqrtOp:
        return 0.5
    return (4 if function is hlo.TanOp else 2) if element is F64 else 0.501
