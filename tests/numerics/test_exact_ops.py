"""Every element-wise op that is not approximated, on every type, bit for bit as the interpreter."""

import numpy as np
import pytest
from accuracy import edge_values, sample

import xhlo
from xhlo.dialects.types.elements import BY_DTYPE, BY_NAME, Kind

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def calls(arguments, opcodes):
    return [f"{opcode}({arguments})" for opcode in opcodes.split()]


DIRECTIONS = "EQ", "NE", "LT", "LE", "GT", "GE"
OPS = {
    Kind.ANY: [
        *calls("x, y", "add multiply maximum minimum"),
        *(f"compare(x, y), direction={direction}" for direction in DIRECTIONS),
        "clamp(y, x, x)",
        "pred[N] convert(x)",
        "s8[N] convert(x)",
        "f32[N] convert(x)",
        "c128[N] convert(x)",
    ],
    Kind.NUMBER: ["subtract(x, y)", *calls("x", "negate real imag")],
    Kind.INTEGER | Kind.FLOAT: [*calls("x, y", "divide remainder"), *calls("x", "abs sign")],
    Kind.BOOL | Kind.INTEGER: [*calls("x, y", "and or xor"), "not(x)"],
    Kind.INTEGER: [
        *calls("x, y", "power mulhi shift-left shift-right-logical shift-right-arithmetic"),
        *calls("x", "popcnt count-leading-zeros"),
    ],
    Kind.FLOAT: [
        *calls("x", "floor ceil round-nearest-afz round-nearest-even is-finite"),
        "next-after(x, y)",
        "compare(x, y), direction=LT, type=TOTALORDER",
        "reduce-precision(x), exponent_bits=3, mantissa_bits=1",
        "reduce-precision(x), exponent_bits=11, mantissa_bits=0",
        "reduce-precision(x), exponent_bits=5, mantissa_bits=7",
    ],
}


def values_of(element):
    if element.bits <= 8:
        return np.arange(1 << element.bits, dtype=np.uint8).view(element.dtype)
    if element.kind in Kind.INTEGER:
        low, high = element.limits
        some = np.random.default_rng(0).integers(low, high, 20, element.dtype)
        edges = [low, low + 1, high, high - 1, 0, 1, 2, 3, element.bits - 1, element.bits]
        return np.concatenate(
            [some, np.array(edges, element.dtype), ~np.array(edges, element.dtype)]
        )
    if element.kind is Kind.COMPLEX:
        parts = [0, -0.0, 1, -2.5, 1 / 3, np.inf, np.nan]
        return np.array([complex(a, b) for a in parts for b in parts], element.dtype)
    halves = np.array([1.5, 2.5, -3.5, np.nextafter(0.5, 0), 2**23 + 1, 2**52 + 1, 3e-6])
    others = np.concatenate([halves, sample(np.float32, 60)]).astype(element.dtype)
    return np.concatenate([edge_values(element.dtype), others])


def assert_as_interpreted(ops, **arrays):
    lines = [
        f"{name} = {BY_DTYPE[x.dtype]}{list(x.shape)} parameter({k})"
        for k, (name, x) in enumerate(arrays.items())
    ]
    lines += [f"r{k} = {op}".replace("[N", f"[{len(arrays['x'])}") for k, op in enumerate(ops)]
    lines += [f"ROOT all = tuple({', '.join(f'r{k}' for k in range(len(ops)))})"]
    text = "\n".join(["ENTRY main {", *lines, "}"])
    results = (
        xhlo.compile(text, platform)(*arrays.values()) for platform in ("cpu", "interpreter")
    )
    for op, got, expected in zip(ops, *results, strict=True):
        if got.dtype.kind == "c":
            got, expected = got.view(got.real.dtype), expected.view(got.real.dtype)
        bits = f"u{got.itemsize}"
        differs = (got.view(bits) != expected.view(bits)) & ((got == got) | (expected == expected))
        if op.startswith(("divide", "remainder")) and got.dtype.name[:7] in ("float4_", "float6_"):
            # These have no NaN, so its sign, which is open, becomes that of a zero.
            differs = got != expected
        assert not differs.any(), (op, np.argwhere(differs)[0], got[differs], expected[differs])


@pytest.mark.parametrize("element", BY_NAME.values(), ids=str)
def test_all_pairs_of_values(element):
    x, y = (axis.ravel() for axis in np.meshgrid(values_of(element), values_of(element)))
    ops = [op for kinds, group in OPS.items() if element.kind in kinds for op in group]
    assert_as_interpreted(ops, x=x, y=y)


@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
def test_stochastic_convert(name):
    element = BY_NAME[name]
    x = np.repeat(values_of(element), 20)
    random = np.random.default_rng(0).integers(0, 1 << element.bits, len(x), f"u{element.size}")
    ops = [f"{to}[N] stochastic-convert(x, r)" for to in ("s8", "u32", "bf16", "f8e4m3fn")]
    assert_as_interpreted(ops, x=x, r=random)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("f32", "u8"),
        ("s64", "bf16"),
        ("u8", "s4"),
        ("f16", "f4e2m1fn"),
        ("u16", "pred"),
        ("c64", "u16"),
        ("c128", "f64"),
        ("c128", "c64"),
        ("c64", "s64"),
    ],
)
def test_bitcast_convert(wide, narrow):
    x = values_of(BY_NAME[wide])
    ratio = BY_NAME[wide].bits // BY_NAME[narrow].bits
    pieces = f"{narrow}[N{f',{ratio}' * (ratio > 1)}] bitcast-convert(x)"
    assert_as_interpreted([pieces, f"{wide}[N] bitcast-convert(r0)"], x=x)


def test_complex_remainder_is_refused():
    with pytest.raises(xhlo.Error, match=r":2:\d+: .*complex numbers have no remainder"):
        xhlo.compile("ENTRY m { x = c64[4] parameter(0)\n ROOT r = remainder(x, x) }")
