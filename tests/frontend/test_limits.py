"""Programs within the limits are read; those beyond are refused, and never crash or hang."""

import pytest
from samples import printed

import xhlo
from xhlo.dialects.types.limits import MAX_NESTING, MAX_RANK
from xhlo.frontend import parse, print_hlo


def nested(depth, opcode="fusion(x), kind=kLoop, calls", uses=1):
    """Computations, each of which uses the one before."""
    lines = ["c0 { x = f32[] parameter(0) }"]
    for k in range(1, depth):
        calls = " ".join(f"y{use} = f32[] {opcode}=c{k - 1}" for use in range(uses))
        lines.append(f"c{k} {{ x = f32[] parameter(0) {calls} }}")
    return "\n".join(lines)


def functions(depth, uses):
    calls = ("".join([f'hlo.call callee = "f{k}" '] * uses) for k in range(1, depth))
    return "\n".join(f"func.func @f{k}() {{ {c} return }}" for k, c in enumerate([*calls, ""]))


def test_the_deepest_nesting_goes_through_both_syntaxes():
    module = parse(nested(MAX_NESTING))
    assert printed(parse(printed(module))) == printed(module)
    parse(print_hlo(module))


def test_a_long_chain_needs_no_recursion():
    chain = "".join(f"x{k + 1} = f32[] negate(x{k})\n" for k in range(3000))
    assert print_hlo(parse(f"x0 = f32[] parameter(0)\n{chain}")).count("negate(") == 3000


GROWING = "".join(f"t{k + 1} = tuple({', '.join([f't{k}'] * 101)})\n" for k in range(60))
BEYOND = {
    "regions": (nested(MAX_NESTING + 1), "nesting of computations"),
    "calls": (nested(2000, "call(x), to_apply"), "nesting of computations"),
    "functions": (functions(200, 1), "nesting of computations"),
    "own regions": ("func.func @f() {" + "hlo.fusion {" * 2000, "nesting of computations"),
    "copies": (nested(40, uses=2), "number of instructions"),
    "inlining": (functions(40, 2), "number of ops"),
    "operands": ("y = " + "negate(" * 2000, "nesting of instructions"),
    "tuple shapes": ("y = " + "(" * 2000, "nesting of tuples"),
    "tuples": (f"t0 = f32[] parameter(0)\n{GROWING}", "size of a tuple"),
    "rank": (f"x = f32[1{',1' * MAX_RANK}] parameter(0)", f"rank {MAX_RANK + 1}"),
    "size": ("x = f32[4294967296,0,4294967296] parameter(0)", "size in bytes"),
    "own size": (
        "func.func @f() { hlo.elided_constant : tensor<99999999999999999xf32> return }",
        "bytes",
    ),
    "padding": (
        f"y = pad(f32[1] parameter(0), f32[] parameter(1)), padding={1 << 62}_{-1 << 62}",
        "padded or dilated size",
    ),
}


@pytest.mark.parametrize("name", BEYOND)
def test_beyond_a_limit(name):
    text, what = BEYOND[name]
    with pytest.raises(xhlo.UnsupportedError, match=rf"^<input>:\d+:\d+: .*{what}.* the limit of"):
        parse(text)
