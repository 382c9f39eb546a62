"""Compares a program of `stablehlo/testdata/dynamic` with XLA, after StableHLO's own refinement.

The programs have no expected values. Their leading scalar arguments are sizes, and they do not say
how those relate to the `?` of the other arguments. So we try likely relations in turn, and take
the first that StableHLO's refinement accepts.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import jax
import numpy as np
from jax._src.interpreters.mlir import make_ir_context
from jax.extend.backend import get_backend
from jaxlib import _jax
from jaxlib.mlir import ir

import xhlo
from xhlo.runtime.abi import Array
from xhlo.runtime.signature import leaves

SIZES = (4, 6), (7, 5)
"""For the first size argument and the second, in each of the two runs."""

_MULTIPLES = (1, 0), (2, 0), (2, 1), (1, 1), (3, 0), (4, 0)
"""A `?` is tried as `a * size + b`."""


def fault_at_two_sizes(text: str, platform: str) -> str:
    jax.config.update("jax_enable_x64", True)
    try:
        run = xhlo.compile(text, platform, cache=False)
        for sizes in SIZES:
            trials = _arguments(run.signature.flat_parameters, sizes)
            if not (found := next(((x, m) for x in trials if (m := _refined(text, x))), None)):
                return f"StableHLO refines it for no shapes that we tried, at {sizes}"
            arguments, module = found
            pairs = zip(leaves(run(*arguments)), _on_xla(module, arguments), strict=True)
            if not all(_agree(np.asarray(ours), theirs) for ours, theirs in pairs):
                return f"the results differ at {sizes}"
    except xhlo.Error as error:
        return error.text
    return ""


def _arguments(types: Sequence[Array], sizes: Sequence[int]) -> Iterator[list[Any]]:
    count = next((k for k, x in enumerate(types) if str(x) != "s64[]"), len(types))
    sizes = [*sizes, 3, 2][:count]
    choices = [a * size + b for a, b in _MULTIPLES for size in sizes]
    unknown = sum(x.shape.count(-1) for x in types)
    picks = product(range(len(choices)), repeat=unknown) if unknown < 6 else [(0,) * unknown]
    # Of those that are as plain, one that uses all the sizes comes first.
    for pick in sorted(picks, key=lambda p: (sum(k // count for k in p), -len({*p})))[:200]:
        filling, random = (choices[k] for k in pick), np.random.default_rng(0)
        shapes = ([next(filling) if n < 0 else n for n in x.shape] for x in types[count:])
        data = [_drawn(random, s, x.dtype) for s, x in zip(shapes, types[count:], strict=True)]
        yield [*map(np.int64, sizes), *data]


def _drawn(random: np.random.Generator, shape: Sequence[int], dtype: Any) -> Any:
    if dtype.kind in "biu":
        return np.asarray(random.integers(0, 2 if dtype.kind == "b" else 4, shape)).astype(dtype)
    parts = random.normal(size=(2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)


def _refined(text: str, arguments: Sequence[Any]) -> bytes | None:
    """A new `main` has static shapes, and passes the sizes as constants, as JAX's `call` does."""
    with make_ir_context():
        type = ir.SymbolTable(ir.Module.parse(text).operation)["main"].type
        inputs, outputs = (list(map(str, side)) for side in (type.inputs, type.results))
    count = next((k for k, x in enumerate(inputs) if x != "tensor<i64>"), len(inputs))
    lines, parameters = list[str](), list[str]()
    for k, (declared, x) in enumerate(zip(inputs, arguments, strict=True)):
        static = re.sub(r"<([\d?]+x)*", f"<{''.join(f'{n}x' for n in x.shape)}", declared, count=1)
        parameters.append(f"%p{k}: {static}")
        made = f"convert %p{k} : ({static}) ->" if k >= count else f"constant dense<{x}> :"
        lines.append(f"%a{k} = stablehlo.{made} {declared}")
    operands = ", ".join(f"%a{k}" for k in range(len(inputs)))
    results, types = ", ".join(f"%r{k}" for k in range(len(outputs))), ", ".join(outputs)
    main = f"""func.func public @main({", ".join(parameters)}) -> ({types}) {{
      {" ".join(lines)}
      {results} = call @symbolic({operands}) : ({", ".join(inputs)}) -> ({types})
      return {results} : {types}
    }}
    func.func private @symbolic("""
    try:
        whole = text.replace("func.func public @main(", main, 1)
        return _jax.mlir.refine_polymorphic_shapes(whole.encode())
    except RuntimeError:
        return None


def _on_xla(module: bytes, arguments: Sequence[Any]) -> list[Any]:
    backend = get_backend("cpu")
    executable = backend.compile_and_load(module, backend.devices()[:1])
    return list(map(np.asarray, executable.execute(list(map(jax.device_put, arguments)))))


def _agree(ours: Any, theirs: Any) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours.dtype.kind in "biu":
        return np.array_equal(ours, theirs)
    bound = 2e-2 if ours.dtype.itemsize <= 2 else 1e-4
    return np.allclose(ours.astype(complex), theirs.astype(complex), bound, bound, equal_nan=True)
