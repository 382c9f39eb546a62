"""Long literals take another way than short ones, with the same bits and the same errors."""

import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from samples import printed

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.types.blobs import PIECE, bytes_in
from xhlo.dialects.types.elements import BY_NAME


def in_hlo(words, element):
    return f"c = {element}[{len(words)}] constant({{{', '.join(words)}}})"


def in_mlir(literal, type, op="stablehlo.constant", tail=""):
    body = f"%c = {op} {literal} : {type}\nfunc.return %c : {type}"
    return f"func.func @main() -> {type} {{\n{body}\n}}{tail}"


def in_stablehlo(words, element):
    return in_mlir(f"dense<[{', '.join(words)}]>", f"tensor<{len(words)}x{BY_NAME[element].type}>")


def read(text):
    return hlo.entry_of(xhlo.parse(text)).body.block.first_op.array


def outcome(text):
    try:
        return read(text)[-1:].tobytes()
    except xhlo.ParseError as error:
        return error.message.replace("[300]", "[2]"), error.place.line


FLOATS = "-0 1e-46 1e39 1e999 inf -inf Inf nan -nan nan(0x1) 0x7FC00001 16777217 1. .5 +2 1e 1_0 x"
INTEGERS = "-0 -1 127 128 255 256 -129 +1 1.0 1e1 1-1 - 0x1 true false truefalse 0true é"
WIDE = [str(n) for n in (2**53 - 1, 2**53 + 1, -(2**53) - 1, 2**63 - 1, 2**63, 2**64 - 1, 2**64)]


@pytest.mark.parametrize("write", [in_hlo, in_stablehlo])
@pytest.mark.parametrize(
    ("element", "filler", "words"),
    [
        *((element, "1", FLOATS.split()) for element in ("f64", "f32", "bf16", "f8e4m3fn")),
        ("f32", "-inf", FLOATS.split()),
        *((element, "1", INTEGERS.split()) for element in ("s8", "u8", "s4", "pred")),
        ("pred", "true", INTEGERS.split()),
        *((element, "1", WIDE) for element in ("s64", "u64")),
    ],
)
def test_a_word_means_the_same_in_a_long_list(write, element, filler, words):
    for word in words:
        short, long = (outcome(write([*[filler] * count, word], element)) for count in (1, 299))
        assert long == short, word


@pytest.mark.parametrize("write", [in_hlo, in_stablehlo])
def test_decimals_of_many_pieces(write):
    values = np.random.default_rng(0).standard_normal(PIECE // 2, np.float32)
    words = [f"{value:.8e}" for value in values.tolist()]
    assert read(write(words, "f32")).tobytes() == values.tobytes()
    words[-7] = "1 2"
    with pytest.raises(xhlo.ParseError, match=r"does not fit|not arranged"):
        xhlo.parse(write(words, "f32"))


VALUES = np.arange(1 << 20, dtype=np.float32)
TYPE = f"tensor<{len(VALUES)}xf32>"
HEXADECIMAL = {
    "dense": lambda digits: in_mlir(f'dense<"0x{digits}">', TYPE),
    "resource": lambda digits: in_mlir(
        "dense_resource<w>", TYPE, tail=f'{{-# r: {{ w: "0x04000000{digits}" }} #-}}'
    ),
    "ours": lambda digits: in_mlir(f'f32<"0x{digits}">', TYPE, "hlo.constant"),
}


@pytest.mark.parametrize("write", HEXADECIMAL.values(), ids=HEXADECIMAL)
def test_a_constant_is_in_memory_once(write):
    text = write(VALUES.tobytes().hex())
    xhlo.compile(text, cache=False)  # Loads the compiler.
    tracemalloc.start()
    try:
        function = xhlo.compile(text, cache=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * VALUES.nbytes
    assert np.array_equal(function(), VALUES)
    assert np.array_equal(read(printed(xhlo.parse(text))), VALUES)


@pytest.mark.parametrize("write", HEXADECIMAL.values(), ids=HEXADECIMAL)
@pytest.mark.parametrize("ending", ["0", "0g"])
def test_a_wrong_digit_is_refused_on_its_line(write, ending):
    with pytest.raises(xhlo.ParseError, match=r"<input>:2:\d+: error: this is not a literal"):
        xhlo.parse(write(VALUES.tobytes().hex()[:-2] + ending))


def test_large_constants_are_equal_only_if_all_their_bytes_are():
    other = VALUES.copy()
    other[-5] += 1
    first, again, second = (hlo.ConstantOp.holding(x).literal for x in (VALUES, VALUES, other))
    assert len({first, again, second, pickle.loads(pickle.dumps(first))}) == 2
    assert first == again != second


def test_a_constant_does_not_follow_the_array_that_it_was_made_from():
    array = VALUES.copy()
    view = array.view()
    view.flags.writeable = False
    constant = hlo.ConstantOp.holding(view)
    array[0] = 7
    assert constant.array[0] == 0 and not constant.array.flags.writeable
    assert np.shares_memory(np.asarray(bytes_in(constant.array.reshape(4, -1))), constant.array)


def test_a_long_run_of_one_element_is_a_splat():
    assert hlo.ConstantOp.holding(np.ones(PIECE, np.float32)).is_splat
    assert not hlo.ConstantOp.holding(np.append(np.ones(PIECE), 2)).is_splat


@pytest.mark.parametrize("cache", [False, True])
def test_a_function_lets_go_of_a_text_that_is_mostly_constants(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("XHLO_CACHE_DIR", str(tmp_path))
    text = f"""func.func @main(%x: {TYPE}) -> {TYPE} {{
      %c = stablehlo.constant dense<"0x{VALUES.tobytes().hex()}"> : {TYPE}
      %y = stablehlo.add %x, %c : {TYPE}
      return %y : {TYPE}
    }}"""
    references = sys.getrefcount(text)
    function = xhlo.compile(text, cache=cache)
    gc.collect()
    assert sys.getrefcount(text) == references
    assert np.array_equal(function.bind({0: VALUES})(), 2 * VALUES)
