"""How compile time and memory grow with the program.

python growth.py            every shape of program, at 2,000 and at 20,000 instructions
python growth.py chain wide
"""

import argparse
import multiprocessing
import resource
import time

SUM = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT r = f32[] add(a, b)\n}\n"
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


def constant(n):
    """100 MB of f32 at the larger size."""
    count = n * 1250
    yield f"x = f32[{count}] parameter(0)"
    yield f"c = f32[{count}] constant({{{', '.join(['1.5, 2, 3, 4, 5'] * (count // 5))}}})"
    yield f"y = f32[{count}] add(x, c)"


PROGRAMS = {
    f.__name__: f for f in (chain, wide, parameters, diamonds, shifted_slices, layers, constant)
}


def text_of(name, size):
    return SUM + "ENTRY main {\n" + "\n".join(PROGRAMS[name](size)) + "\n}"


def measure(name, size):
    import xhlo

    xhlo.compile(text_of("layers", 12), cache=False)
    text, start = text_of(name, size), time.process_time()
    xhlo.compile(text, cache=False)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    print(f"{'':16}{'2,000':>9}{'20,000':>9}{'ratio':>7}{'peak GiB':>10}")
    for name in parser.parse_args().names:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            runs = [pool.apply(measure, (name, n)) for n in (2000, 20_000, 2000)]
        # The short run is made before and after, since the machine's speed drifts.
        small, (large, peak) = (runs[0][0] + runs[2][0]) / 2, runs[1]
        print(f"{name:16}{small:8.2f}s{large:8.2f}s{large / small:7.1f}{peak:10.2f}", flush=True)


if __name__ == "__main__":
    main()
