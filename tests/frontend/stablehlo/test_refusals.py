"""What is wrong or out of reach is named, at its place."""

import pytest

import xhlo
from xhlo.frontend import parse

V = "tensor<2xf32>"
INVALID, UNREADABLE, UNSUPPORTED = xhlo.InvalidProgramError, xhlo.ParseError, xhlo.UnsupportedError


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        (f"%0 = stablehlo.abs %y : {V}", UNREADABLE, "%y is not defined"),
        (f"%x = stablehlo.abs %x : {V}", INVALID, "%x is defined twice"),
        (f"%0:2 = stablehlo.abs %x : {V}", INVALID, "has 1 results, not 2"),
        (f"%0 = stablehlo.add %x : {V}", INVALID, "has 1 operands, expected 2"),
        ("%0 = stablehlo.convert %x : tensor<2xi8>", INVALID, "are f32[2], but declared as s8[2]"),
        (f"%0 = stablehlo.abs %x : ({V}) -> tensor<3xf32>", INVALID, "declared as f32[3]"),
        (f"%0 = stablehlo.reverse %x : {V}", INVALID, "dimensions is missing"),
        (f"%0 = stablehlo.reverse %x, dims = [a] : {V}", INVALID, "must be a list of integers"),
        (f"%0 = stablehlo.reverse %x, dims = [1] : {V}", INVALID, "must lie in [0, 1)"),
        (f'%0 = "stablehlo.sort"(%x) : ({V}) -> {V}', INVALID, "has 0 regions, expected 1"),
        (f"%0 = call @g(%x) : ({V}) -> {V}", INVALID, "there is no function @g"),
        (f"%0 = stablehlo.abs %x {V}", UNREADABLE, "found 'tensor'"),
        (f"%0 = stablehlo.constant dense<[1.0]> : {V}", UNREADABLE, "not arranged in that shape"),
        (f"%0 = stablehlo.constant dense<[1.0, x]> : {V}", UNREADABLE, "x is not a number"),
        (f'%0 = stablehlo.constant dense<"0x00"> : {V}', UNREADABLE, "1 bytes, not 8"),
        ("%0 = stablehlo.constant dense<-1> : tensor<ui8>", UNREADABLE, "-1 is out of range"),
        ("%0 = stablehlo.abs %x {a = " + "[" * 5000, UNREADABLE, "nest too deeply"),
        ('"stablehlo.case"(%i) ({' * 100, UNSUPPORTED, "the nesting of regions"),
        ("%0 = stablehlo.iota dim = 0 : tensor<?xf32>", UNSUPPORTED, "nothing decides the sizes"),
        ("%0 = stablehlo.abs %x : tensor<*xf32>", UNSUPPORTED, "unranked"),
        ("%0 = stablehlo.abs %x : tensor<2xtf32>", UNSUPPORTED, "element type tf32"),
        (f"%0 = stablehlo.abs %x : tensor<{'99999x' * 5}f32>", UNSUPPORTED, "exceeds the limit"),
        (f"%0 = stablehlo.frobnicate %x : {V}", UNSUPPORTED, "stablehlo.frobnicate is not"),
        (f"%0 = tosa.abs %x : {V}", UNSUPPORTED, "tosa.abs is not supported"),
        (
            f"%0 = stablehlo.set_dimension_size %x, %i, dim = 0 : ({V}, tensor<i32>) -> {V}",
            UNSUPPORTED,
            "needs a constant size",
        ),
        (
            f"%0 = stablehlo.custom_call @SPMDFullToShardShape(%x) : ({V}) -> tensor<1xf32>",
            UNSUPPORTED,
            "more than one device",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_op(line, error, message):
    with pytest.raises(error) as caught:
        parse(f"func.func @main(%x: {V}, %i: tensor<i32>) {{\n{line}\nreturn }}", "bad.mlir")
    assert message in caught.value.message
    assert (caught.value.place.file, caught.value.place.line) == ("bad.mlir", 2)


DOUBLINGS = "".join(f"!t{k + 1} = tuple<!t{k}, !t{k}>" for k in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @main() { return } func.func @main() { return }", "defined twice"),
        ("func.func private @main()", "has no body"),
        (f"func.func @main() -> {V} {{ return }}", "returns nothing, but declared as f32"),
        ("func.func @main() { return return }", "must be the last op"),
        ("func.func @main() { stablehlo.optimization_barrier() }", "must end with a return"),
        ("func.func @main() { return loc(", "never closed"),
        (f"func.func @main(%x: {V} {{tf.aliasing_output = 1}}) {{ return }}", "no result 1"),
        (f"!t0 = {V} {DOUBLINGS}", "the length of a type"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_module(text, message):
    with pytest.raises(xhlo.Error, match=message) as caught:
        parse(text, format="stablehlo")
    assert caught.value.place.line == 1
