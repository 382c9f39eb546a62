"""`run.bind` fixes arguments, does the work on them once, and changes no bit of any result."""

import gc
import sys
import weakref
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from handwritten import has_gpu
from jax import lax
from machines import SMALL, pipeline_on
from nvptx.checks import text_of
from talking import SUM, mpiexec

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.verify import verify
from xhlo.dialects.types.arrays import bytes_of
from xhlo.driver import compiler
from xhlo.driver.options import resolve_target
from xhlo.driver.stages import advance
from xhlo.lowering.binding.split import split
from xhlo.tools.generator import arguments_for, generate
from xhlo.tools.generator.gaps import ON_CUDA

PLATFORMS = ["cpu", "interpreter", "cuda-sim", *["cuda"] * has_gpu()]

everywhere = pytest.mark.parametrize("platform", PLATFORMS)


def normal(*shape, dtype=np.float32):
    """Its sums round differently in each order."""
    return (3 * np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


def bits(results):
    return [(x.dtype, x.shape, x.tobytes()) for x in jax.tree.leaves(results)]


class Split:
    """A function with all arguments bound but the first, which must give what it did unbound."""

    def __init__(self, function, x, *weights):
        text, bound = text_of(function, (x, *weights)), dict(enumerate(weights, 1))
        run = xhlo.compile(text)
        assert bits(run.bind(bound)(x)) == bits(run(x, *weights))
        module = xhlo.parse(text)
        resolve_target().attach(module)
        advance(module, "scheduled")
        preparation = split(module, bound)
        verify(module)
        verify(preparation)
        self.once, self.each_call = (
            [op.opcode for op in each.walk() if isinstance(op, hlo.HloOp)]
            for each in (preparation, module)
        )
        self.kinds = [op.kind for op in fusions_of(module)]
        self.kept = sum(map(bytes_of, hlo.entry_of(module).args[1:]))
        self.growth = self.kept / sum(weight.nbytes for weight in weights)


@pytest.mark.parametrize("turn", [jnp.asarray, jnp.transpose])
def test_a_weight_is_kept_only_packed(turn):
    w = normal(720, 720)
    parts = Split(lambda x, w, b: jnp.tanh(x @ turn(w) + b), normal(64, 720), w, normal(720))
    assert "pack" in parts.once and "pack" not in parts.each_call and "unpack" in parts.each_call
    assert parts.growth == 1


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_convolution_and_its_batch_norm(layout, padding):
    def block(x, w, variance, gamma):
        y = lax.conv_general_dilated(x, w, (1, 1), padding, None, None, layout)
        others = [d for d in range(4) if d != layout[2].index("C")]
        return y * jnp.expand_dims(lax.rsqrt(variance + 1e-5) * gamma, others)

    sizes = {"N": 1, "C": 144, "I": 144, "O": 96}
    x = normal(*(sizes.get(d, 7) for d in layout[0]))
    w = normal(*(sizes.get(d, 3) for d in layout[1]))
    parts = Split(block, x, w, abs(normal(96)), normal(96))
    assert "rsqrt" in parts.once and "rsqrt" not in parts.each_call
    assert parts.kept == w.nbytes + 96 * 4


def test_slices_of_one_weight_are_packed_apart():
    parts = Split(lambda x, w: (x @ w[:, :480]) @ w[:, 480:].T, normal(64, 480), normal(480, 960))
    assert "pack" in parts.once and parts.growth == 1


def test_a_weight_that_is_also_read_as_it_is_stays_one_copy():
    def tied(tokens, table):
        return jnp.tanh(table[tokens]) @ table.T

    assert Split(tied, np.arange(64, dtype=np.int32), normal(960, 480)).growth == 1


def test_a_broadcast_stays_in_its_kernel():
    parts = Split(lambda x, b: x + jnp.exp(b), normal(300, 200), normal(200))
    assert "exponential" not in parts.each_call and "broadcast" in parts.each_call
    assert parts.growth == 1


@pytest.mark.parametrize("dtype", [np.int8, jnp.int4, jnp.bfloat16])
@pytest.mark.parametrize("turn", [jnp.asarray, jnp.transpose])
def test_narrow_weights_stay_narrow(dtype, turn):
    def decode(x, w, scales):
        return turn(w.astype(np.float32) * scales) @ x

    parts = Split(decode, normal(384), normal(384, 384, dtype=dtype), normal(384))
    assert "convert" in parts.each_call and parts.growth == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_the_weights_of_dots_in_a_row_fusion(dtype):
    def mlp(x, up, down):
        return jnp.maximum(x @ up.astype(np.float32), 0) @ down.astype(np.float32)

    up, down = normal(48, 1536, dtype=dtype), normal(1536, 48, dtype=dtype)
    parts = Split(mlp, normal(1024, 48), up, down)
    assert parts.kinds.count("row") == 1 and parts.growth == 1
    assert ("pack" in parts.each_call) == (dtype is np.int8)


def test_a_cast_that_narrows_and_a_transpose_are_done_once():
    parts = Split(
        lambda x, w: x + w.T.astype(jnp.bfloat16),
        normal(200, 300, dtype=jnp.bfloat16),
        normal(300, 200),
    )
    assert not {"convert", "transpose"} & set(parts.each_call) and parts.growth == 0.5


def test_sums_of_bound_values_leave_the_kernel_of_their_consumer():
    def adapted(x, a, b):
        return x + a @ b, x[0] * a.sum(1)

    parts = Split(adapted, normal(100, 100), normal(100, 700), normal(700, 100))
    assert {"dot", "reduce"} <= set(parts.once) and not {"dot", "reduce"} & set(parts.each_call)


def test_the_stages_of_a_row_fusion():
    def norm(x, gamma):
        return x * lax.rsqrt((x * x).mean(1, keepdims=True)) * jnp.exp(gamma)

    assert "exponential" not in Split(norm, normal(64, 500), normal(500)).each_call


def test_a_whole_stage_that_is_fixed():
    def weighted(x, w):
        weights = jnp.exp(w)
        return weights, (x * weights).sum(1)

    assert Split(weighted, normal(64, 500), normal(64, 500)).kinds == ["row"]


@pytest.mark.parametrize("fields", [2, 4])
def test_bytes_that_are_multiplied_in_words_stay_bytes(fields):
    x, w = normal(40, 32, dtype=np.int8), normal(32, 48, dtype=np.int8)
    text = text_of(lambda x, w: x.astype(np.int32) @ w.astype(np.int32), (x, w))
    run = xhlo.compile(text, passes=pipeline_on(dot_fields=fields))
    np.testing.assert_equal(run.bind({1: w})(x), x.astype(np.int32) @ w)


def test_values_inside_loops_and_branches():
    def recurrent(x, w, b):
        def step(i, x):
            y = jnp.tanh(x @ w)
            return lax.cond(i % 2, lambda: y + jnp.exp(b), lambda: y)

        return lax.fori_loop(0, 20, step, jnp.tanh(x @ w))

    parts = Split(recurrent, normal(16, 720), normal(720, 720), normal(720))
    assert not {"pack", "exponential"} & set(parts.each_call) and parts.growth == 1


def test_a_loop_on_bound_values_runs_once():
    def settled(x, w):
        return x + lax.while_loop(lambda w: w.max() > 1, lambda w: w / 2, w)

    assert "while" not in Split(settled, normal(50), normal(50)).each_call


def test_a_factorisation_of_a_bound_matrix_is_done_once():
    a = normal(40, 40)
    parts = Split(
        lambda x, a: jnp.linalg.cholesky(a) @ x, normal(40), a @ a.T + np.eye(40, dtype="f")
    )
    assert "lapack" in parts.once and "lapack" not in parts.each_call


def test_constants_get_the_same_treatment(monkeypatch):
    def literal(array):
        return str(array.tolist()).replace("[", "{").replace("]", "}")

    x = normal(32, 96)
    text = f"""
    ENTRY main {{
      x = f32[32,96] parameter(0)
      w = f32[96,96] sine(f32[96,96] constant({literal(normal(96, 96))}))
      gamma = f32[96] constant({literal(normal(96))})
      scale = f32[96] divide(gamma, exponential(gamma))
      y = f32[32,96] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
      wide = f32[32,96] broadcast(scale), dimensions={{1}}
      ROOT scaled = multiply(y, wide)
    }}"""
    emit, kernels = compiler.emit, []
    monkeypatch.setattr(compiler, "emit", lambda m, *rest: kernels.append(m) or emit(m, *rest))
    folded = xhlo.compile(text, cache=False)(x)
    assert bits(folded) == bits(xhlo.compile(text, passes=pipeline_on())(x))
    with_folding, without = ({op.name for op in module.walk()} for module in kernels)
    assert "arith.divf" in without and "arith.divf" not in with_folding


SCALED = """
HloModule scaled, input_output_alias={ {0}: (2, {}, may-alias), {1}: (1, {0}, may-alias) }
ENTRY main {
  s = f32[] parameter(0)
  pair = (f32[100], f32[100]) parameter(1)
  state = f32[100] parameter(2)
  a = f32[100] get-tuple-element(pair), index=0
  b = f32[100] get-tuple-element(pair), index=1
  wide = f32[100] broadcast(s), dimensions={}
  ROOT all = tuple(add(multiply(state, wide), multiply(a, b)), negate(a), b)
}
"""


def scaled_arguments():
    return np.float32(3), (normal(100), normal(100) + 1), normal(100) - 1


@everywhere
@pytest.mark.parametrize("positions", [(), (0,), (1,), (2,), (2, 0), (0, 1, 2)])
def test_any_arguments_can_be_bound(platform, positions):
    run, arguments = xhlo.compile(SCALED, platform), scaled_arguments()
    bound = run.bind({k: arguments[k] for k in positions})
    assert bits(arguments) == bits(scaled_arguments())
    for _ in range(2):
        results = bound(*(x for k, x in enumerate(scaled_arguments()) if k not in positions))
        assert bits(results) == bits(run(*scaled_arguments()))
        for result in results:
            result[:] = 0


@everywhere
def test_binding_twice_counts_the_remaining_positions(platform):
    run, (s, pair, state) = xhlo.compile(SCALED, platform), scaled_arguments()
    once = run.bind({1: pair})
    twice = once.bind({1: state})
    expected = bits(run(*scaled_arguments()))
    assert bits(twice(s)) == bits(twice.bind({0: 3})()) == bits(once(s, state)) == expected


@everywhere
def test_no_reference_to_the_arrays_is_kept(platform):
    run, (s, pair, state) = xhlo.compile(SCALED, platform), scaled_arguments()
    bound, references = run.bind({1: pair}), list(map(weakref.ref, pair))
    pair[0][:] = pair[1][:] = np.nan
    del pair
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert bits(bound(s, state)) == bits(run(*scaled_arguments()))


def test_a_remaining_argument_is_still_donated():
    s, pair, state = scaled_arguments()
    assert np.shares_memory(xhlo.compile(SCALED).bind({0: s, 1: pair})(state)[0], state)


@everywhere
def test_side_effects_and_callbacks_happen_in_every_call(platform):
    calls = []
    xhlo.register_custom_call("note", lambda w: calls.append(1) or w)
    text = """
    ENTRY main {
      w = f32[4] parameter(0)
      noted = f32[4] custom-call(w), custom_call_target="note"
      sent = token[] outfeed(w, after-all()), outfeed_shape=f32[4]
      r = f32[4] rng(f32[] constant(0), f32[] constant(1)), distribution=rng_uniform
      ROOT y = add(noted, r)
    }"""
    run, w = xhlo.compile(text, platform, seed=7), normal(4)
    bound = run.bind({0: w})
    assert not calls
    first, second = bound(), bound()
    assert len(calls) == 2 and bits(first) != bits(second)
    assert bits([bound.outfeed.get(), bound.outfeed.get()]) == bits([w, w])
    assert bits([first, second]) == bits([run(w), run(w)])


@everywhere
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({3: 1.0}, "there is no parameter 3 to bind: the function takes 3 arguments"),
        ({-1: 1.0}, "there is no parameter -1"),
        ({"s": 1.0}, "there is no parameter 's'"),
        ({True: 1.0}, "there is no parameter True"),
        ([1.0], "bind takes a dict from positions to arrays, not a list"),
        ({2: np.ones(100)}, r"parameter 2 must be f32\[100\], but got f64\[100\]"),
        ({1: normal(100)}, r"parameter 1 must be \(f32\[100\], f32\[100\]\)"),
        ({1: (normal(100), normal(9))}, r"parameter 1\[1\] must be f32\[100\], but got f32\[9\]"),
    ],
)
def test_wrong_arguments_are_named(platform, arguments, message):
    with pytest.raises(xhlo.ArgumentError, match=message):
        xhlo.compile(SCALED, platform).bind(arguments)


@everywhere
def test_a_bound_function_counts_its_own_arguments(platform):
    bound = xhlo.compile(SCALED, platform).bind({1: scaled_arguments()[1]})
    with pytest.raises(xhlo.ArgumentError, match="takes 2 arguments"):
        bound(*scaled_arguments())
    with pytest.raises(xhlo.ArgumentError, match=r"parameter 1 must be f32\[100\]"):
        bound(1.0, normal(9))


ON_RANKS = f"""
import numpy as np, xhlo
from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
text = "y = all-reduce(negate(f32[2] parameter(0))), {SUM}"
for platform in "cpu", "interpreter":
    run = xhlo.compile(text, platform, communicator=MPI.COMM_WORLD)
    assert run.bind({{0: np.float32([rank, 5])}})().tolist() == [-1, -10]
    try:
        run.bind({{rank: np.float32([0, 0])}})
    except xhlo.Error as error:
        print("there is no parameter 1" in str(error))
"""


def test_on_ranks():
    job = mpiexec(2, sys.executable, "-c", ON_RANKS)
    assert job.returncode == 0 and job.stdout.count("True") == 4, job.stderr


def test_the_cache_holds_the_code_but_not_the_arrays(monkeypatch):
    run, (s, pair, state) = xhlo.compile(SCALED), scaled_arguments()
    run.bind({1: pair})
    monkeypatch.delattr("xhlo.driver.binding.emit")
    expected = run(s, tuple(x.copy() for x in pair[::-1]), state.copy())
    assert bits(xhlo.compile(SCALED).bind({1: pair[::-1]})(s, state)) == bits(expected)


def test_a_module_may_change_after_it_is_compiled():
    module = xhlo.parse(SCALED)
    run = xhlo.compile(module, cache=False)
    module.body.detach_block(0)
    assert bits(run.bind({0: 3})(*scaled_arguments()[1:])) == bits(run(*scaled_arguments()))


def test_a_module_of_loops_is_refused():
    module = xhlo.parse(SCALED)
    advance(module, "loops")
    with pytest.raises(xhlo.UnsupportedError, match="yet to be lowered"):
        xhlo.compile(module).bind({0: 3})


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("seed", range(6))
def test_random_programs(platform, seed):
    rng = Random(seed)
    module = generate(rng, 600, gaps=frozenset() if platform == "cpu" else ON_CUDA)
    arguments = arguments_for(module, seed)
    run = xhlo.compile(module, platform, passes=pipeline_on(platform, **SMALL))
    bound = {k: x for k, x in enumerate(arguments) if rng.random() < 0.7}
    results = run.bind(bound)(*(x.copy() for k, x in enumerate(arguments) if k not in bound))
    np.testing.assert_equal(results, run(*arguments))
