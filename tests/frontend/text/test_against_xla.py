"""XLA reads what we print, and agrees with us on what it means."""

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend
from jax.extend.mlir import hlo_to_stablehlo
from jaxlib.xla_client import CompileOptions
from jaxlib.xla_client import hlo as xla
from samples import sections

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened
from xhlo.dialects.ir.places import source_of
from xhlo.dialects.types.arrays import element_of, is_array, shape_of
from xhlo.errors import Place
from xhlo.frontend import parse, print_hlo
from xhlo.frontend.opcodes import UNSUPPORTED
from xhlo.frontend.text.rules.table import RULES
from xhlo.reference import interpret

OPS, OPCODES = sections("dialects/hlo/ops.mlir"), sections("frontend/text/opcodes.hlo")
SAMPLES = OPS | OPCODES | sections("frontend/text/old_spellings.hlo")
SAMPLES |= sections("frontend/text/printing.mlir") | sections("frontend/text/syntax.hlo")


def named(start):
    (text,) = (text for title, text in SAMPLES.items() if title.startswith(start))
    return text


def arguments_for(module):
    random = np.random.default_rng(0)
    return [
        random.uniform(1, 4, shape_of(type)).astype(element_of(type).dtype)
        if is_array(type)
        else np.zeros(0, bool)
        for type in flattened(hlo.entry_of(module).function_type.inputs)
    ]


def run_on_xla(text, arguments):
    backend, proto = get_backend("cpu"), xla.hlo_module_from_text(text)
    code = hlo_to_stablehlo(proto.as_serialized_hlo_module_proto())
    executable = backend.compile_and_load(code, backend.devices()[:1], CompileOptions())
    return executable.execute([jax.device_put(a, backend.devices()[0]) for a in arguments])


def interpreted(module, arguments):
    """Only a compiled function knows how to call LAPACK."""
    if any(isinstance(op, hlo.ExternalOp) for op in module.walk()):
        return jax.tree.leaves(xhlo.compile(module, "interpreter")(*arguments))
    return interpret(module)(arguments)


@np.errstate(invalid="ignore")  # For signalling NaNs.
def assert_all_close(actual, expected, tolerance):
    for one, other in zip(actual, expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_allclose(np.array(one, complex), np.array(other, complex), tolerance)


@pytest.mark.parametrize("title", SAMPLES)
def test_a_module_keeps_its_meaning_through_xla_and_back(title):
    module = parse(SAMPLES[title])
    options = xla.HloPrintOptions()
    options.print_large_constants = True
    back = parse(xla.hlo_module_from_text(print_hlo(module)).to_string(options))
    if not any(isinstance(op, hlo.ElidedConstantOp | hlo.CustomCallOp) for op in module.walk()):
        arguments = arguments_for(module)
        assert_all_close(interpreted(back, arguments), interpreted(module, arguments), 1e-6)


@pytest.mark.parametrize("title", ["Views", "Products", "Control flow", "Computations on scalars"])
def test_xla_runs_what_we_print(title):
    module = parse(named(title))
    arguments = arguments_for(module)
    assert_all_close(run_on_xla(print_hlo(module), arguments), interpret(module)(arguments), 1e-5)


def test_every_opcode_of_xla_has_a_rule_or_a_refusal():
    names = {name[1:].lower() for name in dir(xla.HloOpcode) if name.startswith("k")}
    ours = {
        opcode.replace("-", "") + step
        for opcode in (*RULES, *UNSUPPORTED, "parameter")
        for step in ("", "start", "done")
    }
    abbreviated = {"clz", "cos", "sin", "exp", "expm1", "log1p", "optimizationbarrier"}
    assert names - ours == abbreviated | {"populationcount"}


def test_scan():
    xs, init = np.array([[1, 2, 3], [0, 0, 1]], np.float32), np.array([1, 0], np.float32)
    carries, last = interpret(parse(named("A scan")))([xs, init])
    assert (carries.tolist(), last.tolist()) == ([[12, 5, 1], [2, 1, 0]], [25, 4])


@pytest.mark.parametrize(
    ("lhs", "rhs", "sizes", "contracting", "batch", "ragged", "group"),
    [
        ((6, 4), (2, 4, 3), [1, 4], ([1], [1]), ([], []), [0], [0]),
        ((3, 6), (6, 2), [2, 0, 4], ([1], [0]), ([], []), [1], []),
        ((2, 5, 3), (2, 2, 3, 4), [[1, 4], [3, 2]], ([2], [2]), ([0], [1]), [1], [0]),
        ((2, 3, 5), (2, 5, 4), [[1, 4], [3, 2]], ([2], [1]), ([0], [0]), [2], []),
    ],
)
def test_ragged_dot(lhs, rhs, sizes, contracting, batch, ragged, group):
    dot = tuple(tuple(map(tuple, pair)) for pair in (contracting, batch))
    numbers = jax.lax.RaggedDotDimensionNumbers(dot, tuple(ragged), tuple(group))
    function = jax.jit(lambda *arrays: jax.lax.ragged_dot_general(*arrays, numbers))
    arguments = [np.arange(np.prod(s), dtype=np.float32).reshape(s) for s in (lhs, rhs)]
    arguments.append(np.array(sizes, np.int32))
    text = function.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text("hlo")
    assert "ragged-dot" in text
    assert_all_close(interpret(parse(text))(arguments), [function(*arguments)], 0)


def test_scaled_dot():
    module = parse(named("Ragged and scaled"))
    x, _, _, scales = arguments = arguments_for(module)
    scaled = x * np.repeat(scales, 2, axis=1)
    assert_all_close(interpret(module)(arguments), [scaled @ scaled.T], 1e-6)


def test_the_line_of_the_users_program_is_kept():
    def sources(module):
        return [source_of(op) for op in module.walk() if isinstance(op, hlo.NegateOp)]

    module = parse(named("A dump has"))
    assert sources(module) == [Place("model.py", 7, 4)]
    assert sources(parse(print_hlo(module))) == [Place("model.py", 7)]
