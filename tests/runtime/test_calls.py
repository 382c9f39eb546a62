"""What a caller can pass, and what it gets back."""

import gc
import resource

import ml_dtypes
import numpy as np
import pytest

import xhlo

ADD = "ENTRY main { x = f32[4,8] parameter(0)  y = f32[4,8] parameter(1)  ROOT r = add(x, y) }"
DONATING = """HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main {
  x = f32[64] parameter(0)
  y = f32[64] parameter(1)
  v = reverse(y), dimensions={0}
  ROOT r = add(x, v)
}"""
NESTED = """ENTRY main {
  p = (s32[], (bf16[2], token[])) parameter(0)
  n = get-tuple-element(p), index=0
  rest = get-tuple-element(p), index=1
  nothing = () tuple()
  ROOT r = tuple(rest, nothing, n)
}"""

X = np.arange(32, dtype=np.float32).reshape(4, 8)


@pytest.fixture(scope="module", params=["cpu", "interpreter"])
def platform(request):
    return request.param


@pytest.fixture(scope="module")
def add(platform):
    return xhlo.compile(ADD, platform)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: x.astype(">f4"),
        lambda x: x.view(np.dtype(np.float32, metadata={"unit": "m"})),
        lambda x: x.view(np.recarray),
        misaligned,
        OnlyDlpack,
    ],
)
def test_any_array_with_the_right_elements_works(add, disguise):
    np.testing.assert_array_equal(add(disguise(X), X), 2 * X, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X,), r"takes 2 arguments, \(f32\[4,8\], f32\[4,8\]\), but got 1"),
        ((X, X.T), r"parameter 1 must be f32\[4,8\], but got f32\[8,4\]"),
        ((X.ravel(), X), r"parameter 0 must be f32\[4,8\], but got f32\[32\]"),
        ((X, X.view(np.int32)), r"parameter 1 must be f32\[4,8\], but got s32\[4,8\]"),
        ((X, X.astype(float)), r"but got f64\[4,8\]"),
        ((X, "x"), "but got a value of type str"),
        ((X, [[1], [2, 3]]), "but got a value of type list"),
    ],
)
def test_a_wrong_argument_is_named(add, arguments, message):
    with pytest.raises(xhlo.ArgumentError, match=message):
        add(*arguments)


def test_tuples_and_tokens_nest(platform):
    run = xhlo.compile(NESTED, platform)
    pair = np.array([1.5, 2], ml_dtypes.bfloat16)
    (same, token), nothing, number = run((7, (pair, None)))
    np.testing.assert_array_equal(same, pair, strict=True)
    assert not np.shares_memory(same, pair)
    assert (nothing, number, number.dtype) == ((), 7, np.int32)
    assert run([np.int32(8), [pair, token]])[2] == 8
    with pytest.raises(xhlo.ArgumentError, match=r"parameter 0\[1\] must be .* a tuple of 1"):
        run((7, (pair,)))
    with pytest.raises(xhlo.ArgumentError, match="takes 1 argument"):
        run(np.array(7, np.int32), pair, token)
    for misfit in (1.5, 2**40):
        with pytest.raises(xhlo.ArgumentError, match=r"parameter 0\[0\] must be s32\[\]"):
            run((misfit, (pair, None)))


def test_a_view_keeps_its_result_from_being_overwritten():
    add = xhlo.compile(ADD)
    rows = [add(X, X * k)[1] for k in range(20)]
    del add
    gc.collect()
    xhlo.compile(ADD)(X, X)
    for k, row in enumerate(rows):
        np.testing.assert_array_equal(row, X[1] * (k + 1))


def test_results_are_aligned_and_their_pages_are_used_again():
    run = xhlo.compile("ENTRY main { x = f32[3000000] parameter(0)  ROOT r = negate(x) }")
    x = run(run(run(np.ones(3_000_000, np.float32))))
    addresses, before = set(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        x = run(x)
        addresses.add(x.ctypes.data)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100
    assert len(addresses) == 2
    assert all(address % 64 == 0 for address in addresses)


def test_a_donated_argument_is_overwritten_only_where_that_is_safe():
    run = xhlo.compile(DONATING)
    ramp = np.arange(64, dtype=np.float32)
    x = ramp.copy()
    assert np.shares_memory(result := run(x, ramp), x)
    assert (result == 63).all()

    frozen, twice, long = np.broadcast_to(ramp, 64), ramp.copy(), np.arange(96, dtype=np.float32)
    assert (run(frozen, ramp) == 63).all()
    assert (run(twice, twice) == 63).all()
    assert (run(long[:64], long[32:]) == 95).all()
    for untouched in ramp, twice, long:
        np.testing.assert_array_equal(untouched, np.arange(len(untouched)))


@pytest.mark.parametrize(
    "alias",
    [
        lambda memory: memory[:64][::-1],
        lambda memory: memory[:64].view(">f4"),
        lambda memory: memory.view(np.uint8)[1:257].view(np.float32),
    ],
)
def test_a_donation_spares_an_argument_that_had_to_be_copied(alias):
    run, memory = xhlo.compile(DONATING), np.ones(65, np.float32)
    run(memory[:64], np.ones(128, np.float32)[::2])
    assert (memory[:64] == 2).all()
    assert not np.shares_memory(run(memory[:64], alias(memory)), memory)
    assert (memory[:64] == 2).all()


@pytest.mark.parametrize(
    ("element", "fit", "misfit"),
    [
        ("s4", -8, 8),
        ("u2", 3, -1),
        ("f16", 65504, 70000),
        ("f32", -np.inf, 1e300),
        ("f8e4m3fn", 448.0, np.inf),
        ("f4e2m1fn", 1.5, np.nan),
        ("c64", 1j, 1e300j),
    ],
)
def test_a_python_number_has_to_fit(element, fit, misfit):
    run = xhlo.compile(f"ENTRY main {{ ROOT x = {element}[] parameter(0) }}", "interpreter")
    assert run(fit).item() == fit
    with pytest.raises(xhlo.ArgumentError, match="is out of range"):
        run(misfit)


def test_an_argument_cannot_be_donated_to_a_result_of_another_type():
    text = """builtin.module {
      func.func @main(%x: tensor<2xf32>) -> tensor<9xf32>
          attributes {hlo.donated = #hlo.setting<[[0, 0]]>} {
        %y = hlo.constant f32<1.0> : tensor<9xf32>
        func.return %y : tensor<9xf32>
      }
    }"""
    with pytest.raises(xhlo.InvalidProgramError, match="donated"):
        xhlo.compile(text)


def test_the_seed_fixes_a_stream_of_random_numbers(platform):
    text = """ENTRY main {
      low = f32[] constant(0)  high = f32[] constant(1)
      ROOT r = f32[8] rng(low, high), distribution=rng_uniform
    }"""
    first, again, other = (xhlo.compile(text, platform, seed=seed) for seed in (1, 1, 2))
    draws = [first(), first()]
    np.testing.assert_array_equal(draws, [again(), again()])
    assert (draws[0] != draws[1]).all()
    assert (draws[0] != other()).all()


def test_too_large_a_program_is_refused_with_its_figures(platform):
    text = "ENTRY main {\n  ROOT vast = f32[1048576,1073741824] iota(), iota_dimension=0\n}"
    with pytest.raises(xhlo.ExecutionError, match=r":1:.* needs 4.0 PiB .* result 0 = f32\["):
        xhlo.compile(text, platform)


def test_too_large_a_temporary_is_named():
    text = """ENTRY main {
      vast = s32[1073741824,65536] iota(), iota_dimension=1
      kept = opt-barrier(vast)
      ROOT r = slice(kept), slice={[0:1], [0:1]}
    }"""
    with pytest.raises(xhlo.ExecutionError, match=r"buffers are vast = s32\[.*\] \(256.0 TiB\)"):
        xhlo.compile(text)


def test_an_elided_constant_is_refused_where_it_stands(platform):
    text = "ENTRY main {\n  ROOT weights = f32[100] constant({...})\n}"
    with pytest.raises(xhlo.UnsupportedError, match=r":2:.* weights: .*xla_dump_large_constants"):
        xhlo.compile(text, platform)


def test_the_state_of_rng_is_not_written_to_another_type():
    text = 'ENTRY main { ROOT r = s8[1] custom-call(), custom_call_target="xhlo.rng_state" }'
    with pytest.raises(xhlo.InvalidProgramError, match=r"gives u64\[2\]"):
        xhlo.compile(text)


@pytest.mark.parametrize(
    ("target", "function"), [(b"name", abs), ("xhlo.name", abs), ("name", True), ("name", -1)]
)
def test_a_wrong_registration_is_refused(target, function):
    with pytest.raises(xhlo.ArgumentError):
        xhlo.register_custom_call(target, function)
