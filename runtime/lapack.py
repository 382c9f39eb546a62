"""jaxlib's calls of LAPACK that are not compiled. They go to the addresses that SciPy exports."""

import ctypes
import math
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects.hlo import lapack
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.counts import round_up
from xhlo.dialects.types.elements import BY_NAME, S32, Element, Kind
from xhlo.errors import ExecutionError, InvalidProgramError, UnsupportedError
from xhlo.runtime.abi import Context, Extern
from xhlo.runtime.language.layouts import items
from xhlo.runtime.native import batches
from xhlo.runtime.native.batches import BATCHES, Batch
from xhlo.runtime.native.libraries import capsule_name, capsule_pointer
from xhlo.runtime.native.steps import ABSOLUTE, SCRATCH, Step, Steps, Word, step_of

Argument: TypeAlias = Word | int | str
"""Fortran takes numbers and letters by address too."""

BLOCK = 64
"""Columns of workspace. With fewer than it asks for, LAPACK falls back to unblocked code."""

_OVERWRITTEN = {"trsm": [1], "ormqr": [2], "gtsv": [0, 1, 2, 3], "geqp3": [0, 1], "geev": []}
"""The operands that the first results start as, where that is not just the first."""

FEWEST_SPREAD = 1 << 11
"""The numbers in a batch from which on it is worth threads."""

ORDER_PER_THREAD = 128
"""LAPACK keeps about one thread busy for so many rows. A longer batch keeps more of them busy."""


class Plan:
    """The steps that carry out a call on one matrix, and the memory that they point to."""

    def __init__(self, call: Extern) -> None:
        self.call, self.routine = call, _routine_of(call)
        count, arrays = math.prod(self.routine.batch), (*call.operands, *call.results)
        words = [Word(k, 0, x.nbytes // max(count, 1)) for k, x in enumerate(arrays)]
        self.operands, self.results = words[: len(call.operands)], words[len(call.operands) :]
        self.steps: list[Step] = []
        self.cells: list[NDArray[Any]] = []
        self.scratch_bytes = 64
        sources = _OVERWRITTEN.get(self.routine.name, [0])
        for result, k in zip(self.results, sources, strict=False):
            self.assist(batches.copy_bytes, result, self.operands[k], result.stride)
        for result in self.results[len(sources) :]:
            self.assist(batches.clear_bytes, result, result.stride)
        if self.operands[0].stride:
            _call_routine(self)
        is_long = count > max(self.routine.sizes["k"] // ORDER_PER_THREAD, 1)
        is_spread = is_long and math.prod(call.operands[0].shape) >= FEWEST_SPREAD
        steps = Steps(len(self.steps), items(Step, self.steps), partial(_refuse, call.target))
        self.batch = Batch(count, steps, self.scratch_bytes, is_spread, *_thread_controls())
        self.function = BATCHES.address(batches.run_batch)
        """An `abi.ExternFunction`, whose state is `batch`."""

    def __call__(self, *operands: NDArray[Any]) -> list[NDArray[Any]]:
        """For the interpreter."""
        results = [np.empty(result.shape, result.dtype) for result in self.call.results]
        arrays = [*map(np.ascontiguousarray, operands), *results]
        buffers = items(int, [array.ctypes.data for array in arrays])
        BATCHES.function(batches.run_batch)(self.batch, buffers, Context())
        return results

    def scratch(self, count: int, element: Element | None = None) -> Word:
        word = Word(SCRATCH, self.scratch_bytes)
        self.scratch_bytes += round_up(count * (element or self.routine.element).size, 64)
        return word

    def work(self, count: int, element: Element | None = None) -> tuple[Word, int]:
        """A workspace with its length, which has room for blocks of reflections too."""
        sides = BLOCK + 1 + sum(self.routine.sizes.get(size, 0) for size in "mnpq")
        count += max(min(BLOCK * sides, 1 << 24), 4 * sides)
        return self.scratch(count, element), count

    def copy_of(self, operand: Word) -> Word:
        """For a routine that writes to what it should only read."""
        copy = self.scratch(operand.stride // self.routine.element.size)
        self.assist(batches.copy_bytes, copy, operand, operand.stride)
        return copy

    def cell(self, value: NDArray[Any]) -> Word:
        self.cells.append(value)
        return Word(ABSOLUTE, value.ctypes.data)

    def assist(self, function: Callable[..., object], *arguments: Word | int) -> None:
        """Adds a call of one of our own functions, which take numbers by value."""
        words = [x if isinstance(x, Word) else Word(ABSOLUTE, x) for x in arguments]
        is_test = function is batches.refuse_unless_finite
        self.steps.append(step_of(BATCHES.address(function), is_test, words))

    def run(self, *arguments: Argument) -> None:
        """Adds the call of the routine itself."""
        if any(isinstance(x, int) and x > S32.limits[1] for x in arguments):
            raise UnsupportedError(f"{self.call.target}: the matrices are too large for LAPACK")
        numbers = (ord(x) if isinstance(x, str) else x for x in arguments)
        words = [x if isinstance(x, Word) else self.cell(np.array(x, "i4")) for x in numbers]
        self.steps.append(step_of(_address_of(self.call.target), False, words))


def _call_routine(plan: Plan) -> None:
    """The arguments are in the order of LAPACK's manual."""
    name, element, _, sizes, options = plan.routine
    m, n, k, t, p, q, v = (sizes.get(size, 0) for size in "mnktpqv")
    run, work, results, (given, *operands) = plan.run, plan.work, plan.results, plan.operands
    a, info, ignored = results[0], results[-1], Word(SCRATCH)
    is_complex, real = element.kind is Kind.COMPLEX, element.part

    def if_complex(reals: int) -> list[Word]:
        return [plan.scratch(reals, real)] if is_complex else []

    if name in ("gesdd", "gesvd", "geev"):
        a = plan.copy_of(given) if name == "geev" else a
        plan.assist(batches.refuse_unless_finite, a, given.stride // real.size, real.size, info)
    match name:
        case "potrf":
            run(options["uplo"], n, a, n, info)
        case "getrf":
            run(m, n, a, m, results[1], info)
        case "trsm":
            how = [options[option] for option in ("side", "uplo", "trans_x", "diag")]
            run(*how, p, q, plan.cell(np.ones((), element.dtype)), given, n, a, max(p, 1))
        case "gtsv":
            run(n, q, Word(a.buffer, element.size, a.stride), *results[1:4], n, info)
        case "geqrf":
            run(m, n, a, m, results[1], *work(0), ignored)
        case "geqp3":
            run(m, n, a, m, *results[1:], *work(2 * n), *if_complex(2 * n), ignored)
        case "orgqr":
            run(m, n, t, a, m, operands[0], *work(0), ignored)
        case "ormqr":
            how = "RL"[int(options["left"])], "TC"[is_complex] if options["transpose"] else "N"
            run(*how, p, q, t, plan.copy_of(given), m, operands[0], a, max(p, 1), *work(0), ignored)
        case "syevd":
            squares = 2 * n * n * (options["mode"] == "V")
            works = [*work(squares), *(work(squares, real) if is_complex else ()), *work(0, S32)]
            run(options["mode"], options["uplo"], n, a, n, results[1], *works, info)
        case "gesdd" | "gesvd":
            s, u, vt = results[1:4]
            squares = k * (5 * k + 2 * max(m, n) * is_complex) * (options["mode"] != "N")
            works = [*work(min(squares, 5 * k * k)), *if_complex(squares + 7 * k)]
            works += [plan.scratch(8 * k, S32)] if name == "gesdd" else []
            modes = [options["mode"]] * (1 if name == "gesdd" else 2)
            run(*modes, m, n, a, m, s, u, m, vt, max(v, 1), *works, info)
        case "gehrd":
            run(n, options["low"], options["high"], a, n, results[1], *work(0), info)
        case "sytrd":
            run(options["uplo"], n, a, n, *results[1:4], *work(0), info)
        case "gees":
            vectors, *values, count = results[1:-1]
            works = [*work(0), *if_complex(n), ignored]
            run(options["mode"], "N", ignored, n, a, n, count, *values, vectors, n, *works, info)
        case _:
            *values, left, right = results[:-1]
            jobs = options["compute_left"], options["compute_right"]
            packed = (left, right) if is_complex else (plan.scratch(n * n), plan.scratch(n * n))
            works = [*work(0), *if_complex(2 * n)]
            run(*jobs, n, a, n, *values, packed[0], n, packed[1], n, *works, info)
            for job, vectors, source in zip(jobs, (left, right), packed, strict=True):
                if job == "V" and not is_complex:
                    plan.assist(batches.unpack_pairs, vectors, source, values[1], n, real.size)


def _routine_of(call: Extern) -> lapack.Routine:
    takes, gives = (
        [tensor(x.shape, BY_NAME[x.element]) for x in arrays]
        for arrays in (call.operands, call.results)
    )
    try:
        return lapack.Routine.in_memory(call.target, call.config, takes, gives)
    except VerifyException as reason:
        raise InvalidProgramError(str(reason)) from None


def _refuse(target: str, count: int, *_: int) -> None:
    raise ExecutionError(f"{target} needs {count} bytes of workspace, which the system refused")


def _library(name: str) -> Any:
    try:
        return import_module(f"scipy.linalg.cython_{name}")
    except ImportError:
        raise UnsupportedError("this call of LAPACK needs SciPy: install xhlo[lapack]") from None


def _address_of(target: str) -> int:
    name = target.split("_")[1]
    capsule = _library("blas" if name.endswith("trsm") else "lapack").__pyx_capi__[name]
    return capsule_pointer(capsule, capsule_name(capsule))


@cache
def _thread_controls() -> tuple[Any, Any]:
    """OpenBLAS's functions that get and set its number of threads. Other libraries have none."""
    library = ctypes.CDLL(_library("lapack").__file__)
    for prefix in "scipy_openblas", "openblas":
        if hasattr(library, f"{prefix}_set_num_threads"):
            get, set = (library[f"{prefix}_{verb}_num_threads"] for verb in ("get", "set"))
            return ctypes.cast(get, ctypes.c_void_p), ctypes.cast(set, ctypes.c_void_p)
    return None, None
