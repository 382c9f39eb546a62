"""Small hand-written kernels give the same values whether their loop is widened or serial."""

import re
from functools import cache

import numpy as np
import pytest

import xhlo
from xhlo.lowering.llvm.translate import translate

SIZE, STEPS = 256, 21

MODULE = """
!in = tensor<256xi32>
!out = memref<256xi32>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: !in, %steps: tensor<i32>, %y: !out) attributes {
      hlo.signature = (!in, tensor<i32>) -> !in, loop.arena = #hlo.setting<0>} {
    loop.launch %x, %steps, %y kernel = "k"
    func.return
  }
  func.func private @square(%a: i32) -> i32 {
    %b = arith.muli %a, %a : i32
    func.return %b : i32
  }
  func.func private @rare(%a: i32) -> i32 attributes {loop.rare} {
    %b = arith.addi %a, %a : i32
    func.return %b : i32
  }
  loop.kernel symbol = "k" (%x: !in, %steps: tensor<i32>, %y: !out) {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %fifty = arith.constant 50 : i32
    loop.for serial %all = 0 to 256 {
      %untouched = arith.constant -1 : i32
      loop.store %untouched, %y[%all]
      loop.yield
    }
    %count = loop.load %steps[0] : i32
    %n = loop.bound %count low = 0 high = 21 : index
    KERNEL
    loop.yield
  }
}"""
"""A kernel writes `RANGE` for the kind, the counter `%i`, the bounds and the lanes of its loop."""


def each(body):
    """A loop whose body finds `x[i]` in `%v`, and in `%low` whether that is under 50."""
    return f"""loop.for RANGE {{
      %v = loop.load %x[%i] : i32
      %low = arith.cmpi slt, %v, %fifty : i32
      {body}
      loop.yield
    }}"""


def if_low(body):
    return f"loop.if %low {{ {body} loop.yield }}, {{ loop.yield }}"


def move(source, target):
    return f"%m = loop.load %x[{source}] : i32 loop.store %m, %y[{target}]"


def fold(kind, inits, combiner, consumer=""):
    return f"""%r = loop.{kind} RANGE from {inits} : i32 {{
      %v = loop.load %x[%i] : i32
      loop.yield %v
    }} with (%a: i32, %b: i32) {{ {combiner} loop.yield %c }} {consumer}
    loop.store %r, %y[255]"""


ADD = "%c = arith.addi %a, %b : i32"
LAST_LOW = "%p = arith.cmpi slt, %b, %fifty : i32 %c = arith.select %p, %b, %a : i32"
"""A combiner that does not commute."""

PREFIXES = "with (%j: index, %prefix: i32) { loop.store %prefix, %y[%j] loop.yield }"
INDIRECT = "%at = loop.bound %v low = 0 high = 99 : index "
FLOATS = "%f = arith.sitofp %v : i32 to f32 %g = arith.sitofp %fifty : i32 to f32 "

ACCESSES = {
    "contiguous": move("%i + 3", "%i + 5"),
    "uniform": move("7", "%i"),
    "reversed": move("-%i + 20", "-%i + 40"),
    "short_stride": move("%i * 3", "%i * 2"),
    "short_stride_backwards": move("-%i * 2 + 40", "-%i * 3 + 60"),
    "long_stride": move("%i * 7", "%i * 9"),
    "divided": move("(%i floordiv 3) * 10 + (%i mod 3)", "(%i mod 3) * 10 + (%i floordiv 3)"),
    "indirect": INDIRECT + move("%at + 100", "%at"),
}

KERNELS = {
    **{name: each(access) for name, access in ACCESSES.items()},
    **{f"{name}_in_a_branch": each(if_low(access)) for name, access in ACCESSES.items()},
    "interleaved_stores": each(
        "loop.store %v, %y[%i * 3 + 2] loop.store %one, %y[%i * 3]"
        + move("%i + 30", "%i * 3 + 1")
        + if_low("")
    ),
    "quads": each(
        "".join(f"%q{k} = loop.load %x[%i * 7 + {k}] : i32 " for k in (2, 0, 1, 3, 4))
        + "".join(f"loop.store %q{k}, %y[%i + {k * 30}] " for k in range(5))
    ),
    "both_arms": each("""
        %r = loop.if %low : i32 {
          %odd = arith.trunci %v : i32 to i1
          %inner = loop.if %odd : i32 { loop.store %v, %y[%i + 50] loop.yield %one },
                                      { loop.yield %zero }
          loop.yield %inner
        }, {
          %far = loop.load %x[%i + 100] : i32
          loop.yield %far
        }
        loop.store %r, %y[%i]"""),
    "while": each("""
        %r = scf.while (%a = %v) : (i32) -> i32 {
          %again = arith.cmpi slt, %a, %fifty : i32
          scf.condition(%again) %a : i32
        } do {
        ^body(%b: i32):
          loop.store %b, %y[%i + 50]
          %doubled = arith.addi %b, %b : i32
          %next = arith.addi %doubled, %one : i32
          scf.yield %next : i32
        }
        loop.store %r, %y[%i]"""),
    "inner_loop_that_starts_uniform": each("""
        %r = loop.for serial %k = 0 to 3 from %one : i32 (%a: i32) {
          %e = loop.load %x[%k * 30 + %i] : i32
          %b = arith.subi %e, %a : i32
          loop.yield %b
        }
        loop.store %r, %y[%i]"""),
    "calls": each("""
        %a = func.call @square(%v) : (i32) -> i32
        %b = func.call @rare(%a) : (i32) -> i32
        %c = func.call @square(%count) : (i32) -> i32
        %r = arith.subi %b, %c : i32
        loop.store %r, %y[%i]"""),
    "extrema": each(
        FLOATS
        + """%a = arith.maximumf %f, %g : f32
        %b = arith.minimumf %f, %a : f32
        %c = arith.addf %a, %b : f32
        %r = arith.bitcast %c : f32 to i32
        loop.store %r, %y[%i]"""
    ),
    "complex": each(
        FLOATS
        + """%z = complex.create %f, %g : complex<f32>
        %w = complex.create %g, %f : complex<f32>
        %picked = arith.select %low, %z, %w : complex<f32>
        %re = complex.re %picked : complex<f32>
        %im = complex.im %picked : complex<f32>
        %d = arith.subf %re, %im : f32
        %r = arith.bitcast %d : f32 to i32
        loop.store %r, %y[%i]"""
    ),
    "reduce_in_any_order": fold("reduce", "%fifty, %zero", ADD),
    "reduce_in_order": fold("reduce", "%one", LAST_LOW),
    "scan": fold("scan", "%fifty", ADD, PREFIXES),
    "scan_in_order": fold("scan", "%one", LAST_LOW, PREFIXES),
}

THROUGH_A_BUFFER = """
    %own = loop.alloc : memref<1xi32>
    loop.store VALUE, %own[0]
    %back = loop.load %own[0] : i32"""

NOT_WIDENED = {
    "buffer": each(THROUGH_A_BUFFER.replace("VALUE", "%v") + " loop.store %back, %y[%i]"),
    "buffer_in_the_combiner": fold(
        "reduce",
        "%one, %zero",
        THROUGH_A_BUFFER.replace("VALUE", "%b") + ADD.replace("%b", "%back"),
    ),
    "triangle": each(f"loop.for serial %k = 0 to %i {{ {move('%i', '%i * 10 + %k')} loop.yield }}"),
    "triangle_in_the_consumer": fold(
        "scan",
        "%one",
        ADD,
        """with (%j: index, %prefix: i32) {
          loop.for serial %k = 0 to %j { loop.store %prefix, %y[%j * 10 + %k] loop.yield }
          loop.yield
        }""",
    ),
}


def source(kernel, stop, lanes=0):
    header = f"vector %i = 0 to {stop} lanes {lanes}" if lanes else f"serial %i = 0 to {stop}"
    return MODULE.replace("KERNEL", kernel.replace("RANGE", header))


def has_vectors(text):
    return bool(re.search(r"<\d+ x i32>", translate(xhlo.parse(text)).host_ir))


@cache
def inputs():
    """Distinct values under 100 come first, so that no two indirect stores collide."""
    rng = np.random.default_rng(0)
    return np.concatenate([rng.permutation(100), rng.integers(0, 100, SIZE - 100)]).astype(np.int32)


@cache
def serial(kernel):
    return xhlo.compile(source(kernel, "%n"), cache=False)


def check(kernel, platform, stop, lanes):
    widened = xhlo.compile(source(kernel, stop, lanes), platform, cache=False)
    for steps in map(np.int32, range(STEPS + 1) if stop == "%n" else [stop]):
        expected = np.asarray(serial(kernel)(inputs(), steps))
        np.testing.assert_array_equal(widened(inputs(), steps), expected, f"{steps} steps")
    assert (expected != -1).any()


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(("stop", "lanes"), [(STEPS, 8), ("%n", 8), ("%n", 6)])
@pytest.mark.parametrize("name", KERNELS)
def test_a_vector_loop_agrees_with_the_serial_one(name, stop, lanes, platform):
    """A constant stop leaves a narrower vector for the tail, and `%n` a masked one."""
    assert has_vectors(source(KERNELS[name], stop, lanes))
    check(KERNELS[name], platform, stop, lanes)


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("name", NOT_WIDENED)
def test_a_loop_that_cannot_be_widened_runs_serially_despite_its_lanes(name, platform):
    assert not has_vectors(source(NOT_WIDENED[name], STEPS, 8))
    check(NOT_WIDENED[name], platform, STEPS, 8)


@pytest.mark.parametrize("stop", [STEPS, "%n"])
def test_a_routine_sees_each_lanes_counter_and_values_from_outside(stop):
    kernel = each("""
        %r = loop.routine %v : i32 (%a: i32) {
          %at = loop.index [%i] : i32
          %b = arith.muli %a, %at : i32
          %c = arith.addi %b, %count : i32
          loop.yield %c
        }
        loop.store %r, %y[%i]""")
    y = xhlo.compile(source(kernel, stop, 8), "cuda-sim", cache=False)(inputs(), np.int32(STEPS))
    np.testing.assert_array_equal(np.asarray(y)[:STEPS], inputs()[:STEPS] * range(STEPS) + STEPS)
