"""Programs for several ranks, and a way to start ranks on the loopback interface."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from xhlo.dialects.types.elements import BY_NAME, Kind

HERE = Path(__file__).parent


def mpiexec(ranks, *command, timeout=240, **options):
    """`TEST_MPIEXEC` replaces the command of MPICH's launcher, to test another MPI."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    launcher = os.environ.get("TEST_MPIEXEC", "mpiexec -launcher fork -hosts 127.0.0.1 -iface lo")
    name, *flags = launcher.split()
    environment = {**os.environ, "PATH": folders, "PYTHONPATH": str(HERE)}
    environment.pop("XHLO_NUM_THREADS", None)
    words = [shutil.which(name, path=folders), *flags, "-n", str(ranks), *map(str, command)]
    return subprocess.run(
        words, env=environment, capture_output=True, text=True, timeout=timeout, **options
    )


def arguments_of(types, rank):
    """Small whole numbers, so that sums are exact in any order."""
    random = np.random.default_rng(rank)

    def draw(type):
        low = -4 if BY_NAME[type.element].kind in Kind.SIGNED | Kind.INEXACT else 0
        high = 2 if type.element == "pred" else 5
        return np.asarray(random.integers(low, high, type.shape)).astype(type.dtype)

    return tuple(map(draw, types))


def combiner(opcode, element="f32"):
    return f"to_apply={{ c = {opcode}({element}[] parameter(0), {element}[] parameter(1)) }}"


SUM = combiner("add")

HORNER = """to_apply={ a = s32[] parameter(0) b = s32[] parameter(1)
    c = add(multiply(a, s32[] constant(3)), b) }"""
"""It tells the order of its operands."""


def listed(rows):
    return str([list(row) for row in rows]).replace("[", "{").replace("]", "}")


def pairs(*rows):
    return f'frontend_attributes={{_xla_send_recv_source_target_pairs="{listed(rows)}"}}'


def returning_all(body, header=""):
    """A module that gives every value whose name starts with `out`."""
    names = [word for line in body.splitlines() for word in line.split()[:1] if word[:3] == "out"]
    return f"HloModule m{header}\nENTRY main {{\n{body}\nROOT all = tuple({', '.join(names)})\n}}"


def reductions(n):
    backwards = f"replica_groups={listed([range(n)[::-1]])}"
    uneven = f"replica_groups={listed([[0], range(1, n)])}"
    return returning_all(f"""
        x = f32[3,4] parameter(0)
        h = bf16[5] parameter(1)
        i = s32[6] parameter(2)
        p = pred[7] parameter(3)
        z = c64[2] parameter(4)
        big = s32[20001] parameter(5)
        u = u32[4] parameter(6)
        out_id = u32[] replica-id()
        out_sum = all-reduce(x), {SUM}
        out_mean = divide(out_sum, f32[] constant({n}))
        row = f32[1,4] slice(x), slice={{[1:2],[0:4]}}
        out_combined = all-reduce(row), {SUM}
        out_chained = all-reduce(out_mean), {SUM}
        out_old = cross-replica-sum(x)
        out_groups = all-reduce(x), replica_groups=[2,{n // 2}]<=[{n // 2},2]T(1,0), {SUM}
        out_pair = (f32[3,4], f32[1,4]) all-reduce(x, row), {combiner("multiply")}
        nans = divide(x, x)
        out_max = all-reduce(nans), {combiner("maximum")}
        thirds = divide(h, bf16[] constant(3))
        out_bf16 = all-reduce(thirds), {combiner("add", "bf16")}
        out_promoted = all-reduce(thirds), {SUM}
        out_min = all-reduce(i), {combiner("minimum", "s32")}
        high = multiply(u, u32[] constant(1000000000))
        out_unsigned = all-reduce(high), {combiner("maximum", "u32")}
        out_wrapped = all-reduce(high), {combiner("add", "u32")}
        out_or = all-reduce(p), {combiner("or", "pred")}
        out_complex = all-reduce(z), {combiner("add", "c64")}
        out_custom = all-reduce(i), {backwards}, {HORNER}
        out_uneven = all-reduce(i), {uneven}, {HORNER}
        out_in_pieces = all-reduce(big), {backwards}, {HORNER}
        out_scattered = f32[3,{4 // n}] reduce-scatter(x), dimensions={{1}}, {SUM}
        out_empty = all-reduce(f32[0] constant({{}})), {SUM}
    """)


def movements(n):
    halves = f"replica_groups=[{n // 2},2]<=[{n}]"
    ring = [(k, (k + 1) % n) for k in range(n)]
    return returning_all(f"""
        x = f32[3,4] parameter(0)
        h = bf16[4,2] parameter(1)
        g = bf16[4,2] negate(h)
        out_rows = f32[{3 * n},4] all-gather(x), dimensions={{0}}
        out_columns = bf16[4,4] all-gather(h), dimensions={{1}}, {halves}
        out_swapped = all-to-all(x), dimensions={{1}}
        out_tuple = (bf16[4,2], bf16[4,2]) all-to-all(h, g), {halves}
        out_ring = collective-permute(x), source_target_pairs={listed(ring)}
        out_one = collective-permute(h), source_target_pairs={{{{1,0}}}}
        out_all = collective-broadcast(x), replica_groups={listed([range(n)[::-1]])}
        out_some = collective-broadcast(h), replica_groups={{{{{n - 1},0}}}}
    """)


def partitions(n):
    return returning_all(
        f"""
        x = f32[4] parameter(0)
        out_replica = u32[] replica-id()
        out_partition = u32[] partition-id()
        out_replicas = all-reduce(x), {SUM}
        out_both = f32[{4 * n}] all-gather(x), dimensions={{0}}, channel_id=1
        out_partitions = all-to-all(x), dimensions={{0}}, channel_id=2
        out_global = all-reduce(x), channel_id=3, use_global_device_ids=true,
            replica_groups=mesh['a'=2,'b'={n // 2}] {{'a'}}, {SUM}
        """,
        f", replica_count={n // 2}, num_partitions=2",
    )


def roots(n):
    """Each group has a root of its own, which only the run tells."""
    groups = listed([range(n // 2), range(n // 2, n)[::-1]])
    return returning_all(f"""
        x = f32[4] parameter(0)
        p = pred[3] parameter(1)
        group = divide(u32[] replica-id(), u32[] constant({n // 2}))
        root = s32[] convert(remainder(group, u32[] constant({n // 2})))
        both = s32[2] broadcast(root), dimensions={{}}
        out = collective-broadcast(x, p, both), replica_groups={groups}, has_dynamic_root=true
        out_last = collective-broadcast(x, s32[1] constant({{{n - 1}}})), has_dynamic_root=true
    """)


def overlaps(n):
    """The work between a start and its done would like to reuse the buffers in flight."""
    ring = [(k, (k + 1) % n) for k in range(n)]
    shape, dot = "f32[256,256]", "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    return returning_all(f"""
        x = {shape} parameter(0)
        y = negate(x)
        a = {shape} all-reduce-start(y), {SUM}
        b = ({shape}, f32[{256 * n},256]) all-gather-start(y), dimensions={{0}}
        c = ({shape}, {shape}, u32[], u32[]) collective-permute-start(y),
            source_target_pairs={listed(ring)}
        d = (({shape}), f32[{256 // n},256]) reduce-scatter-start(y), dimensions={{0}}, {SUM}
        e = {shape} all-reduce-start(y), {combiner("maximum")}
        z = add(y, y)
        product = {shape} dot(z, z), {dot}
        total = {shape} all-reduce-done(a)
        out_sum = add(total, product)
        out_gathered = all-gather-done(b)
        out_permuted = collective-permute-done(c)
        out_scattered = reduce-scatter-done(d)
        out_max = all-reduce-done(e)
    """)


def loop(n):
    """Each rank sends before it receives, more than MPI would buffer."""
    ring, state = pairs(*[(k, (k + 1) % n) for k in range(n)]), "(s32[], f32[65536], token[])"
    return f"""
    body {{
        state = {state} parameter(0)
        i = get-tuple-element(state), index=0
        x = get-tuple-element(state), index=1
        t = get-tuple-element(state), index=2
        recv = (f32[65536], u32[], token[]) recv(t), channel_id=1, {ring}
        send = (f32[65536], u32[], token[]) send(x, t), channel_id=1, {ring}
        sent = token[] send-done(send), channel_id=1
        start = f32[65536] all-reduce-start(x), {SUM}
        inside = abs(x)
        got = (f32[65536], token[]) recv-done(recv), channel_id=1
        y = get-tuple-element(got), index=0
        doubled = add(y, y)
        total = all-reduce-done(start)
        next = subtract(add(doubled, inside), total)
        ROOT r = tuple(add(i, s32[] constant(1)), next, sent)
    }}
    condition {{
        state = {state} parameter(0)
        i = get-tuple-element(state), index=0
        most = all-reduce(i), {combiner("maximum", "s32")}
        ROOT r = compare(most, s32[] constant(3)), direction=LT
    }}
    ENTRY main {{
        first = s32[] parameter(0)
        x = f32[65536] parameter(1)
        t = after-all()
        last = while(tuple(first, x, t)), condition=condition, body=body
        y = get-tuple-element(last), index=1
        both = tuple(first, y)
        send = ((s32[], f32[65536]), u32[], token[]) send(both, t), channel_id=2, {pairs((1, 0))}
        sent = send-done(send), channel_id=2
        recv = ((s32[], f32[65536]), u32[], token[]) recv(sent), channel_id=3, {pairs((1, 0))}
        got = ((s32[], f32[65536]), token[]) recv-done(recv), channel_id=3
        ROOT r = tuple(y, got)
    }}"""


PROGRAMS = reductions, movements, partitions, roots, overlaps, loop

RUNNING_SUMS = """
body {
    state = (s32[], f32[3], token[]) parameter(0)
    left = get-tuple-element(state), index=0
    sum = get-tuple-element(state), index=1
    before = get-tuple-element(state), index=2
    taken = (f32[3], token[]) infeed(before)
    row = get-tuple-element(taken), index=0
    between = get-tuple-element(taken), index=1
    next = add(sum, row)
    ROOT r = tuple(subtract(left, s32[] constant(1)), next, token[] outfeed(next, between))
}
condition {
    left = get-tuple-element((s32[], f32[3], token[]) parameter(0)), index=0
    ROOT r = compare(left, s32[] constant(0)), direction=GT
}
ENTRY main {
    first = tuple(s32[] parameter(0), f32[3] constant({0, 0, 0}), token[] after-all())
    last = while(first), condition=condition, body=body
    ROOT sum = get-tuple-element(last), index=1
}"""
"""Takes so many rows from the infeed, and puts the sum so far into the outfeed after each."""
