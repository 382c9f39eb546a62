"""Bad HLO text gets an error of the right kind, which names the cause and quotes the place."""

import pytest

import xhlo
from xhlo.frontend import parse, print_hlo

INVALID, UNREADABLE, UNSUPPORTED = xhlo.InvalidProgramError, xhlo.ParseError, xhlo.UnsupportedError

PROGRAM = """HloModule m
sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
ENTRY e {{ x = f32[4] parameter(0)  z = f32[] constant(0)
  {}
}}"""


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("y = f32[4] negate(w)", UNREADABLE, "w is not defined"),
        ("y = f32[4] negate(y)", UNREADABLE, "y is not defined"),
        ("x = f32[4] negate(x)", UNREADABLE, "defined twice"),
        ("ROOT y = negate(x)  ROOT w = negate(x)", UNREADABLE, "y is the ROOT already"),
        ("y = f32[4] parameter(2)", UNREADABLE, "expected parameter number 1, found 2"),
        ("y = f32[4] negat(x)", UNREADABLE, "no opcode negat; did you mean negate?"),
        ("y = f33[4] negate(x)", UNREADABLE, "no element type f33"),
        ("y = f32[4]{1} negate(x)", UNREADABLE, "{1} is not a layout of f32[4]"),
        ("y = f32[4] negate(f32[5] x)", UNREADABLE, "x is f32[4], not f32[5]"),
        ("y = f32[4] negate(x), dimension={0}", UNREADABLE, "has no attribute dimension"),
        ("y = f32[4] parameter(1), shardin={}", UNREADABLE, "has no attribute shardin"),
        ("y = f32[4] reverse(x)", INVALID, "dimensions is missing"),
        ("y = compare(x, x), direction=LT, order=WEAK", UNREADABLE, "one of TOTAL, PARTIAL"),
        ("y = f32[4] reverse(x), dimensions={0 1}", UNREADABLE, "expected ',' or '}'"),
        ("y = f32[4] call(x), to_apply=e", UNREADABLE, "e is not defined"),
        ("y = f32[2] constant({1, 2, 3})", UNREADABLE, "does not fit f32[2]"),
        ("y = f32[2,1] constant({1, 2})", UNREADABLE, "does not fit f32[2,1]"),
        ("y = s8[] constant(128)", UNREADABLE, "128 is out of range for s8"),
        ("y = f16[] constant(1e5)", UNREADABLE, "1e5 is out of range for f16"),
        ("y = f8e4m3fn[] constant(inf)", UNREADABLE, "inf is out of range for f8e4m3fn"),
        ("y = f4e2m1fn[] constant(nan)", UNREADABLE, "nan is out of range for f4e2m1fn"),
        ("y = s32[] constant(1.5)", UNREADABLE, "1.5 is not a value of type s32"),
        ("y = f16[] constant(nan(0x400))", UNREADABLE, "cannot have the payload 0x400"),
        ("y = f32[5] negate(x)", INVALID, "declared as f32[5], but is f32[4]"),
        ("y = add(x)", INVALID, "expected the operands (lhs, rhs), found 1"),
        ("y = add(x, f32[3] constant({1, 2, 3}))", INVALID, "shapes f32[4] and f32[3] differ"),
        ("y = add(x, f16[4] convert(x))", INVALID, "types of f32[4] and f16[4] differ"),
        ("y = negate(tuple(x))", INVALID, "expected an array, found (f32[4])"),
        ("y = reshape(x)", INVALID, "needs the shape of its result"),
        ("y = compare(x, x)", INVALID, "direction is missing"),
        ("y = reduce(x, z), dimensions={0}", INVALID, "to_apply is missing"),
        ("y = reduce(x, z), dimensions={1}, to_apply=sum", INVALID, "must lie in [0, 1)"),
        ("y = sort(x), dimensions={0}, to_apply=sum", INVALID, "returns f32[], expected pred[]"),
        ("y = call(x), to_apply=sum", INVALID, "sum takes (f32[], f32[]), but is given (f32[4])"),
        ("y = f32[?] parameter(1)", UNSUPPORTED, "unbounded dynamic shapes"),
        ("y = set-dimension-size(x, s64[] constant(2)), dimensions={0}", INVALID, "not s32"),
        ("y = f32[4]{0:T(128)} bitcast(x)", UNSUPPORTED, "tiled layouts"),
        (
            'y = f32[2] custom-call(x), custom_call_target="SPMDFullToShardShape"',
            UNSUPPORTED,
            "more than one device",
        ),
    ],
)
def test_a_wrong_instruction(line, error, message):
    with pytest.raises(error) as caught:
        parse(PROGRAM.format(line), "bad.hlo")
    assert message in caught.value.message
    assert str(caught.value).startswith("bad.hlo:4:")
    assert f"\n  {line}\n" in str(caught.value)


def test_the_whole_message():
    with pytest.raises(xhlo.Error) as caught:
        parse("x = f32[4,8] parameter(0)\nROOT add.3 = add(x, f32[8,4] reshape(x))", "model.hlo")
    assert str(caught.value).splitlines() == [
        "model.hlo:2:6: error: add.3: operand shapes f32[4,8] and f32[8,4] differ",
        "ROOT add.3 = add(x, f32[8,4] reshape(x))",
        "     ^",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("// Nothing.\n", "the input is empty"),
        ("HloModule m", "expected a computation, found the end of the input"),
        ("ENTRY e { x = f32[] parameter(0)", "found the end of the input"),
        ("e (x: f32[]) -> s32[] { x = f32[] parameter(0) }", "declared as s32[], but is f32[]"),
        (
            "HloModule m, entry_computation_layout={(f32[4])->f32[]}\nr { a = f32[] parameter(0) }",
            "the input ends before the ENTRY computation",
        ),
        (
            "HloModule m, input_output_alias={ {}: (1, {}) }\ne { a = f32[] parameter(0) }",
            "an argument or a result that does not exist",
        ),
    ],
)
def test_a_wrong_module(text, message):
    with pytest.raises(xhlo.Error) as caught:
        parse(text)
    assert message in caught.value.message


def test_what_hlo_text_cannot_say():
    text = """func.func @main(%x: tensor<2xf32>, %table: tensor<1xf32>) -> tensor<2xf32> {
      %y = hlo.sort %x dimension = 0 : tensor<2xf32> (%a: tensor<f32>, %unused: tensor<f32>) {
        %b = hlo.reshape %table : tensor<f32>
        %less = hlo.compare %a, %b direction = "LT" : tensor<i1>
        hlo.return %less
      }
      return %y : tensor<2xf32>
    }"""
    with pytest.raises(UNSUPPORTED, match=r":2:7: .* cannot pass outer values"):
        print_hlo(parse(text))


def test_an_attribute_may_nest_deeply_if_it_is_balanced():
    line = "x = f32[] parameter(0), backend_config=a{}"
    assert "func.func @main" in str(parse(line.format("{[(" * 8 + ")]}" * 8)))
    with pytest.raises(xhlo.ParseError, match=r"1:41: error: expected an instruction"):
        parse(line.format("{[(" * 8 + ")]}" * 7))
