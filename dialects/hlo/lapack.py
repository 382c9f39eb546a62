"""jaxlib's calls of LAPACK: what each takes and gives, and the op for those that are compiled."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Attribute, Operation

from xhlo.dialects.hlo.base import describe_all
from xhlo.dialects.hlo.composite import CholeskyOp, MatrixOp, TriangularSolveOp
from xhlo.dialects.hlo.external import ExternalOp
from xhlo.dialects.ir.configs import read_config
from xhlo.dialects.ir.op import operation, require
from xhlo.dialects.types.arrays import (
    Dims,
    describe,
    element_of,
    is_array,
    rank_of,
    row_major,
    shape_of,
    tensor,
)
from xhlo.dialects.types.elements import C64, C128, F32, F64, S32, Element, Kind, complex_of

PRECISIONS = {"s": F32, "d": F64, "c": C64, "z": C128}

_SIGNATURES = {
    "potrf": "nn -> nn int:",
    "getrf": "mn -> mn int:k int:",
    "trsm": "nn pq -> pq",
    "gtsv": "n n n nq -> n n n nq int:",
    "geqrf": "mn -> mn k",
    "geqp3": "mn int:n -> mn int:n k",
    "orgqr": "mn t -> mn",
    "ormqr": "mn t pq -> pq",
    "syevd": "nn -> nn real:n int:",
    "gesdd": "mn -> mn real:k mu vn int:",
    "gesvd": "mn -> mn real:k mu vn int:",
    "gehrd": "nn -> nn e int:",
    "sytrd": "nn -> nn real:n real:e e int:",
    "geev": "nn -> n n complex:nn complex:nn int:",
    "gees": "nn -> nn nn n n int: int:",
}
"""The dimensions of each array after those of the batch. `k` is min(m, n), and `e` is n - 1."""

_COMPLEX_SIGNATURES = {"geev": "nn -> n nn nn int:", "gees": "nn -> nn nn n int: int:"}

_COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}

_OPTIONS: dict[str, dict[str, str | type]] = {
    "potrf": {"uplo": "LU"},
    "trsm": {"side": "LR", "uplo": "LU", "trans_x": "NTC", "diag": "NU"},
    "ormqr": {"left": bool, "transpose": bool},
    "syevd": {"mode": "VN", "uplo": "LU"},
    "gesdd": {"mode": "ASN"},
    "gesvd": {"mode": "ASN"},
    "gehrd": {"low": int, "high": int},
    "sytrd": {"uplo": "LU"},
    "geev": {"compute_left": "VN", "compute_right": "VN"},
    "gees": {"mode": "VN", "sort": "N"},
}
"""The entries of each config, with their types or the letters that they may be."""


def target_of(name: str, element: Element) -> str:
    """`lapack_cheevd_ffi` for the routine `syevd` on c64."""
    letter = next(letter for letter, each in PRECISIONS.items() if each is element)
    own = _COMPLEX_NAMES.get(name, name) if element.kind is Kind.COMPLEX else name
    return f"lapack_{letter}{own}_ffi"


TARGETS = {target_of(name, x): (name, x) for name in _SIGNATURES for x in PRECISIONS.values()}

PERTURBED_SOLVE = "tridiagonal_solve_perturbed_ffi"
"""A variant of gtsv that is jaxlib's own. It has one name in all precisions."""


def has_kernel(target: str) -> bool:
    """Whether a custom call can be compiled."""
    left_to_lapack = "gehrd", "sytrd", "geev", "gees"
    is_ours = target in TARGETS and TARGETS[target][0] not in left_to_lapack
    return is_ours or target == PERTURBED_SOLVE


def _signature_of(target: str, first: Attribute) -> tuple[str, Element, list[str], list[str]]:
    """The routine's name and element type, and the forms of its operands and of its results."""
    if target == PERTURBED_SOLVE:
        require(element_of(first) in PRECISIONS.values(), f"{target} cannot take {describe(first)}")
        return "perturbed gtsv", element_of(first), ["n", "n", "n", "nq"], ["nq"]
    name, element = TARGETS[target]
    signatures = _SIGNATURES | (_COMPLEX_SIGNATURES if element.kind is Kind.COMPLEX else {})
    takes, gives = signatures[name].split("->")
    return name, element, takes.split(), gives.split()


class Routine(NamedTuple):
    """What is done to each matrix of a batch. It goes by the name of LAPACK's real routine."""

    name: str
    element: Element
    batch: Dims
    sizes: Mapping[str, int]
    """By the letters of its signature."""
    options: Mapping[str, str | int]

    @property
    def parts(self) -> int:
        """The reals in one of its numbers."""
        return 2 if self.element.kind is Kind.COMPLEX else 1

    @staticmethod
    def of(
        target: str, config: str, operands: Sequence[Attribute], results: Sequence[Attribute]
    ) -> Routine:
        """Reads a call, and checks all that LAPACK takes on trust."""
        types = [*operands, *results]
        misfit = f"{target} cannot take {describe_all(operands)} to {describe_all(results)}"
        require(operands and all(map(is_array, types)), misfit)
        name, element, takes, gives = _signature_of(target, types[0])
        require((len(operands), len(results)) == (len(takes), len(gives)), misfit)
        forms = [form.rpartition(":") for form in (*takes, *gives)]
        batch, sizes = shape_of(types[0])[: -len(takes[0])], dict[str, int]()
        for type, (_, _, letters) in zip(types, forms, strict=True):
            require(rank_of(type) == len(batch) + len(letters), misfit)
            sizes.update(zip(letters, shape_of(type)[len(batch) :], strict=True))
        m, n = sizes.get("m", sizes["n"]), sizes["n"]
        sizes |= {"m": m, "k": min(m, n), "e": max(n - 1, 0)}
        elements = {"int": S32, "real": element.part, "complex": complex_of(element.part)}
        expected = [
            tensor((*batch, *map(sizes.__getitem__, letters)), elements.get(kind, element))
            for kind, _, letters in forms
        ]
        routine = Routine(name, element, batch, sizes, _options_of(name, target, config))
        require(types == expected and routine._sizes_agree(), misfit)
        return routine

    @staticmethod
    def in_memory(
        target: str, config: str, operands: Sequence[Attribute], results: Sequence[Attribute]
    ) -> Routine:
        """Reads a call that has no layouts, and so takes and gives its matrices transposed."""
        require(operands and all(map(is_array, [*operands, *results])), f"{target} takes arrays")
        rank = rank_of(operands[0]) - len(_signature_of(target, operands[0])[2][0])
        return Routine.of(target, config, transposed(operands, rank), transposed(results, rank))

    def _sizes_agree(self) -> bool:
        sizes, options = self.sizes, self.options
        m, n, k = sizes["m"], sizes["n"], sizes["k"]
        match self.name:
            case "trsm":
                return n == sizes["p" if options["side"] == "L" else "q"]
            case "orgqr":
                return sizes["t"] <= n <= m
            case "ormqr":
                return sizes["t"] <= k and m == sizes["p" if options["left"] else "q"]
            case "gesdd" | "gesvd" if options["mode"] != "N":
                return (sizes["u"], sizes["v"]) == ((m, n) if options["mode"] == "A" else (k, k))
            case "gehrd":
                return not n or 1 <= int(options["low"]) <= int(options["high"]) <= n
            case _:
                return True


def _options_of(routine: str, target: str, config: str) -> dict[str, str | int]:
    """Of `{uplo = 76 : ui8, low = 1 : i32, left = true}`."""
    kinds = _OPTIONS.get(routine, {})
    entries = read_config(target, config, kinds)

    def read(name: str, kind: str | type) -> str | int:
        require(name in entries, f"the backend_config of {target} lacks {name}")
        if kind is int and re.fullmatch(r"[0-9]{1,9}", entries[name]):
            return int(entries[name])
        choices: dict[str, str | int] = {"true": True, "false": False} if kind is bool else {}
        choices |= {str(ord(letter)): letter for letter in kind} if isinstance(kind, str) else {}
        require(entries[name] in choices, f"{target} does not support {name} = {entries[name]}")
        return choices[entries[name]]

    return {name: read(name, kind) for name, kind in kinds.items()}


def column_major(types: Sequence[Attribute], batch_rank: int) -> tuple[Dims, ...]:
    """The layouts that LAPACK wants."""
    orders = (row_major(rank_of(type)) for type in types)
    return tuple((*o[1::-1], *o[2:]) if len(o) == batch_rank + 2 else o for o in orders)


def transposed(types: Sequence[Attribute], batch_rank: int) -> list[Attribute]:
    """Between the types of column-major matrices and those of their memory."""
    arrays = ((shape_of(type), element_of(type)) for type in types)
    return [tensor((*shape[:batch_rank], *shape[batch_rank:][::-1]), x) for shape, x in arrays]


@operation
class LapackOp(ExternalOp, MatrixOp):
    """One of jaxlib's calls of LAPACK that becomes a kernel. `hlo-expand-lapack` makes it."""

    name = "hlo.lapack"

    @property
    def routine(self) -> Routine:
        return Routine.of(self.target, self.config, self.operand_types, self.result_types)

    def infer(self) -> Sequence[Attribute]:
        require(has_kernel(self.target), f"there is no kernel for {self.target}")
        require(not self.has_effects, "a kernel has no side effects")
        rank = len(self.routine.batch)
        layouts = [column_major(types, rank) for types in (self.operand_types, self.result_types)]
        require([self.operand_layouts, self.result_layouts] == layouts, "matrices are column-major")
        return super().infer()


def routine_of(op: Operation) -> Routine:
    """Of any `MatrixOp`."""
    if isinstance(op, LapackOp):
        return op.routine
    *batch, p, q = shape_of(op.results[0])
    n, element = shape_of(op.operands[0])[-1], element_of(op.results[0])
    sizes = {"m": n, "n": n, "k": n, "p": p, "q": q}
    assert isinstance(op, CholeskyOp | TriangularSolveOp)
    options = {"uplo": "L" if op.lower else "U"}
    if isinstance(op, CholeskyOp):
        return Routine("cholesky", element, tuple(batch), sizes, options)
    options |= {"side": "L" if op.left_side else "R", "diag": "U" if op.unit_diagonal else "N"}
    options["trans_x"] = op.transpose_a[0].replace("A", "C")
    return Routine("trsm", element, tuple(batch), sizes, options)


def right_hand_sides(routine: Routine) -> int:
    """The columns of a triangular solve, which are as independent as the matrices of a batch."""
    if routine.name != "trsm":
        return 1
    return routine.sizes["q" if routine.options["side"] == "L" else "p"]
