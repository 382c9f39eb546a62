"""How compile time and memory grow with the program, by the wall clock.

python growth.py                            every shape of program, at 2,000 and 20,000 instructions
python growth.py chain wide
python growth.py --against OTHER/bin/python  also the larger programs under another version of xhlo

Each compile has a process of its own, whose peak memory includes that of LLVM's threads.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

SMALL, LARGE = 2000, 20_000

SUM = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT r = f32[] add(a, b)\n}\n"
GOES_ON = """goes_on {
 s = (s32[], f32[24]) parameter(0)
 i = s32[] get-tuple-element(s), index=0
 n = s32[] constant(10)
 r = pred[] compare(i, n), direction=LT
}
"""
COUNT = " i = s32[] get-tuple-element(s), index=0\n one = s32[] constant(1)\n j = s32[] add(i, one)"
STEP = f"""step {{
 s = (s32[], f32[24]) parameter(0)
{COUNT}
 x = f32[24] get-tuple-element(s), index=1
 y = f32[24] reverse(x), dimensions={{0}}
 z = f32[24] subtract(x, y)
 r = tuple(j, z)
}}
"""
ENTRY = "ENTRY main {"
OPS = "add", "multiply", "subtract", "maximum", "minimum"


def chain(n):
    yield "v0 = f32[1000] parameter(0)"
    for k in range(1, n):
        yield f"v{k} = f32[1000] {OPS[k * k % 7 % 5]}(v{k - 1}, v0)"


def wide(n):
    yield "x = f32[1000] parameter(0)"
    for k in range(n // 4):
        yield f"c{k} = f32[] constant({k})"
        yield f"b{k} = f32[1000] broadcast(c{k}), dimensions={{}}"
        yield f"m{k} = f32[1000] multiply(x, b{k})"
        yield f"v{k} = f32[1000] {OPS[k % 5]}(m{k}, x)"
    yield f"all = tuple({', '.join(f'v{k}' for k in range(n // 4))})"


def parameters(n):
    yield "v0 = f32[100] parameter(0)"
    for k in range(1, n // 2):
        yield f"p{k} = f32[100] parameter({k})"
        yield f"v{k} = f32[100] {OPS[k * k % 7 % 5]}(v{k - 1}, p{k})"


def diamonds(n):
    yield "v0 = f32[64,64] parameter(0)"
    for k in range(1, n // 3):
        yield f"l{k} = f32[64,64] negate(v{k - 1})"
        yield f"r{k} = f32[64,64] transpose(v{k - 1}), dimensions={{1,0}}"
        yield f"v{k} = f32[64,64] {OPS[k * k % 7 % 5]}(l{k}, r{k})"


def shifted_slices(n):
    """The array is as long in both programs, so that both get the same kind of kernel."""
    yield "v0 = f32[20000] parameter(0)"
    for k in range(1, n // 3):
        size = 20_000 - k
        yield f"l{k} = f32[{size}] slice(v{k - 1}), slice={{[0:{size}]}}"
        yield f"r{k} = f32[{size}] slice(v{k - 1}), slice={{[1:{size + 1}]}}"
        yield f"v{k} = f32[{size}] add(l{k}, r{k})"


def layers(n):
    yield "v0 = f32[64,128] parameter(0)"
    yield "zero = f32[] constant(0)"
    for k in range(1, n // 6):
        yield f"w{k} = f32[128,128] parameter({k})"
        dimensions = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
        yield f"d{k} = f32[64,128] dot(v{k - 1}, w{k}), {dimensions}"
        yield f"e{k} = f32[64,128] exponential(d{k})"
        yield f"s{k} = f32[64] reduce(e{k}, zero), dimensions={{1}}, to_apply=sum"
        yield f"b{k} = f32[64,128] broadcast(s{k}), dimensions={{0}}"
        yield f"v{k} = f32[64,128] divide(e{k}, b{k})"


def joined(names, type, dimension):
    return f"all = {type} concatenate({', '.join(names)}), dimensions={{{dimension}}}"


def stacked_rows(n):
    """jnp.stack of many small arguments."""
    for k in range(n // 2):
        yield f"p{k} = f32[3] parameter({k})"
        yield f"r{k} = f32[1,3] reshape(p{k})"
    yield joined((f"r{k}" for k in range(n // 2)), f"f32[{n // 2},3]", 0)


def stacked_columns(n):
    for k in range(n // 2):
        yield f"p{k} = f32[100] parameter({k})"
        yield f"r{k} = f32[100,1] reshape(p{k})"
    yield joined((f"r{k}" for k in range(n // 2)), f"f32[100,{n // 2}]", 1)


def summed_pads(n):
    """The gradient of a Python loop over the rows of an array."""
    rows = n // 4
    yield f"x = f32[{rows},8] parameter(0)"
    yield "zero = f32[] constant(0)"
    yield f"v0 = f32[{rows},8] broadcast(zero), dimensions={{}}"
    for k in range(rows):
        yield f"r{k} = f32[1,8] slice(x), slice={{[{k}:{k + 1}], [0:8]}}"
        yield f"c{k} = f32[1,8] cosine(r{k})"
        yield f"p{k} = f32[{rows},8] pad(c{k}, zero), padding={k}_{rows - 1 - k}x0_0"
        yield f"v{k + 1} = f32[{rows},8] add(v{k}, p{k})"


def updated_rows(n):
    """x = x.at[k].set(tanh(x[k - 1])) in a Python loop."""
    rows = n // 4
    yield f"v0 = f32[{rows},16] parameter(0)"
    yield "zero = s32[] constant(0)"
    for k in range(1, rows):
        yield f"r{k} = f32[1,16] slice(v{k - 1}), slice={{[{k - 1}:{k}], [0:16]}}"
        yield f"t{k} = f32[1,16] tanh(r{k})"
        yield f"k{k} = s32[] constant({k})"
        yield f"v{k} = f32[{rows},16] dynamic-update-slice(v{k - 1}, t{k}, k{k}, zero)"


def split(n):
    """list(x): every row is a result."""
    yield f"x = f32[{n // 2},40] parameter(0)"
    for k in range(n // 2):
        yield f"r{k} = f32[1,40] slice(x), slice={{[{k}:{k + 1}], [0:40]}}"
        yield f"v{k} = f32[40] reshape(r{k})"
    yield f"all = tuple({', '.join(f'v{k}' for k in range(n // 2))})"


def tiny_math(n):
    yield "v0 = f32[6] parameter(0)"
    for k in range(1, n // 2):
        yield f"s{k} = f32[6] {'sine' if k % 3 else 'tanh'}(v{k - 1})"
        yield f"v{k} = f32[6] {OPS[k * k % 7 % 5]}(s{k}, v0)"


def shuffles(n):
    yield "v0 = f32[840] parameter(0)"
    for k in range(1, n // 3):
        a, b, c = ((6, 10, 14), (4, 15, 14), (12, 5, 14), (7, 20, 6))[k % 4]
        yield f"r{k} = f32[{a},{b},{c}] reshape(v{k - 1})"
        yield f"t{k} = f32[{c},{a},{b}] transpose(r{k}), dimensions={{2,0,1}}"
        yield f"v{k} = f32[840] reshape(t{k})"


def small_loops(n):
    yield "v0 = f32[24] parameter(0)"
    yield "zero = s32[] constant(0)"
    for k in range(1, n // 12):  # Each loop has nine more in its condition and its body.
        yield f"t{k} = tuple(zero, v{k - 1})"
        yield f"w{k} = (s32[], f32[24]) while(t{k}), condition=goes_on, body=step"
        yield f"v{k} = f32[24] get-tuple-element(w{k}), index=1"


def wide_state(n):
    """One loop, in which each of many arrays is added to its neighbour."""
    count = n // 3
    state = f"(s32[], {', '.join(['f32[32]'] * count)})"
    yield GOES_ON.replace("goes_on", "wide_goes_on").replace("(s32[], f32[24])", state)
    yield f"wide_step {{\n s = {state} parameter(0)\n{COUNT}"
    yield from (f"a{k} = f32[32] get-tuple-element(s), index={k + 1}" for k in range(count))
    yield from (f"b{k} = f32[32] add(a{k}, a{(k + 1) % count})" for k in range(count))
    yield f"r = tuple(j, {', '.join(f'b{k}' for k in range(count))})"
    yield "}"
    yield ENTRY
    yield from (f"p{k} = f32[32] parameter({k})" for k in range(count))
    yield "zero = s32[] constant(0)"
    yield f"first = tuple(zero, {', '.join(f'p{k}' for k in range(count))})"
    yield f"last = {state} while(first), condition=wide_goes_on, body=wide_step"


def constant(n):
    """100 MB of f32 at the larger size."""
    count = n * 1250
    yield f"x = f32[{count}] parameter(0)"
    yield f"c = f32[{count}] constant({{{', '.join(['1.5, 2, 3, 4, 5'] * (count // 5))}}})"
    yield f"y = f32[{count}] add(x, c)"


PROGRAMS = {
    f.__name__: f
    for f in (
        *(chain, wide, parameters, diamonds, shifted_slices, layers),
        *(stacked_rows, stacked_columns, summed_pads, updated_rows, split),
        *(tiny_math, shuffles, small_loops, wide_state, constant),
    )
}


def text_of(name, size):
    """A program yields the lines of its entry, after any computations of its own and `ENTRY`."""
    lines = list(PROGRAMS[name](size))
    return "\n".join([SUM, GOES_ON, STEP, *[ENTRY] * (ENTRY not in lines), *lines, "}"])


def measure(name, size):
    """The seconds of one compile, and the peak memory in GiB."""
    import xhlo

    xhlo.compile(text_of("layers", 12).replace("128", "96"), cache=False)
    text, start = text_of(name, size), time.perf_counter()
    xhlo.compile(text, cache=False)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_own_process(python, name, size, timeout):
    """With no answer in time, the time is infinite."""
    command = [python, __file__, name, "--only", str(size)]
    try:
        child = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return float("inf"), float("nan")
    return json.loads(child.stdout)


def report(name, options):
    runs = [in_own_process(sys.executable, name, n, options.timeout) for n in (SMALL, LARGE, SMALL)]
    # The short run is made before and after, since the machine's speed drifts.
    small, (large, peak) = (runs[0][0] + runs[2][0]) / 2, runs[1]
    line = f"{name:16}{small:8.2f}s{large:8.2f}s{large / small:7.1f}{peak:10.2f}"
    if options.against:
        other, _ = in_own_process(options.against, name, LARGE, options.timeout)
        mark, other = (" ", other) if other < options.timeout else (">", options.timeout)
        line += f"{f'{mark}{other:.2f}':>9}s{f'{mark}{other / large:.1f}':>10}"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--against", metavar="PYTHON", help="one that has another version of xhlo")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one process")
    parser.add_argument("--only", type=int, metavar="SIZE", help="one compile, in this process")
    options = parser.parse_args()
    if options.only:
        return print(json.dumps(measure(options.names[0], options.only)))
    heading = f"{'':16}{SMALL:9,}{LARGE:9,}{'ratio':>7}{'peak GiB':>10}"
    print(heading + (f"{'other':>10}{'speed-up':>10}" if options.against else ""))
    for name in options.names:
        report(name, options)
    return None


if __name__ == "__main__":
    main()
