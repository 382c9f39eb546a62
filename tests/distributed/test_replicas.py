"""The interpreter's replicas against known answers, and programs on a single rank."""

import re
import subprocess
import sys

import numpy as np
import pytest
from talking import HORNER, PROGRAMS, SUM, arguments_of, pairs

import xhlo
from xhlo.frontend import print_hlo
from xhlo.runtime.signature import leaves

ROWS = np.arange(16, dtype=np.int32).reshape(4, 4)
ADD = SUM.replace("f32", "s32")
ZEROS = [0] * 4


def on_replicas(text, rows=ROWS, platform="interpreter"):
    function = xhlo.compile(text, platform, replicas=len(rows))
    return [np.asarray(result).tolist() for result in function(*[(row,) for row in rows])]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("replica-id()", [0, 1, 2, 3]),
        ("partition-id()", [0, 1, 2, 3]),
        (f"all-reduce(x), {ADD}", [[24, 28, 32, 36]] * 4),
        (
            f"all-reduce(x), replica_groups=[2,2]<=[2,2]T(1,0), {ADD}",
            [[8, 10, 12, 14], [16, 18, 20, 22]] * 2,
        ),
        (
            f"all-reduce(x), replica_groups={{{{1,0}},{{2}},{{3}}}}, {HORNER}",
            [[12, 16, 20, 24]] * 2 + ROWS[2:].tolist(),
        ),
        (f"s32[1] reduce-scatter(x), dimensions={{0}}, {ADD}", [[24], [28], [32], [36]]),
        (
            "s32[8] all-gather(x), dimensions={0}, replica_groups={{1,0},{2,3}}",
            [[4, 5, 6, 7, 0, 1, 2, 3]] * 2 + [[*range(8, 16)]] * 2,
        ),
        (
            "collective-broadcast(x), "
            "replica_groups=mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}",
            ROWS[:2].tolist() * 2,
        ),
        ("all-to-all(x), dimensions={0}", ROWS.T.tolist()),
        (
            "collective-permute(x), source_target_pairs={{0,1},{3,0}}",
            [[12, 13, 14, 15], [0, 1, 2, 3], ZEROS, ZEROS],
        ),
        (
            "collective-broadcast(x), replica_groups={{2,1}}",
            [ZEROS, [8, 9, 10, 11], [8, 9, 10, 11], ZEROS],
        ),
    ],
)
@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
def test_known_answers(line, expected, platform):
    assert on_replicas(f"x = s32[4] parameter(0)\ny = {line}", platform=platform) == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("", [2, 4, 2, 4]),
        ("channel_id=1,", [6, 6, 6, 6]),
        ("channel_id=1, replica_groups={{0},{1}},", [1, 1, 5, 5]),
        ("channel_id=1, replica_groups={{0,3},{1,2}}, use_global_device_ids=true,", [3, 3, 3, 3]),
    ],
)
def test_what_groups_count(attributes, expected):
    text = f"""HloModule m, replica_count=2, num_partitions=2
        y = all-reduce(s32[] parameter(0)), {attributes} {ADD}"""
    assert on_replicas(text, ROWS[0]) == expected


def test_a_narrow_sum_is_rounded_once():
    text = f"""x = bf16[] convert(s32[] parameter(0))
        y = all-reduce(x), {SUM.replace("f32", "bf16")}
        z = s32[] convert(y)"""
    assert on_replicas(text, np.array([256, 1, 1], np.int32)) == [258] * 3


def test_stablehlo_transfers_and_futures():
    ends = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, source_target_pairs"
    text = f"""
    func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {{
      %t = stablehlo.create_token : !stablehlo.token
      %s = "stablehlo.send"(%x, %t) {{{ends} = dense<[[1, 2]]> : tensor<1x2xi64>}}
        : (tensor<4xi32>, !stablehlo.token) -> !stablehlo.token
      %r:2 = "stablehlo.recv"(%s) {{{ends} = dense<[[1, 2]]> : tensor<1x2xi64>}}
        : (!stablehlo.token) -> (tensor<4xi32>, !stablehlo.token)
      %f = "stablehlo.async_start"(%r#0) ({{
        %b = "stablehlo.collective_broadcast"(%r#0)
          {{replica_groups = dense<[[2, 0], [1, -1]]> : tensor<2x2xi64>}}
          : (tensor<4xi32>) -> tensor<4xi32>
        stablehlo.return %b : tensor<4xi32>
      }}) : (tensor<4xi32>) -> !stablehlo.future<tensor<4xi32>>
      %d = "stablehlo.async_done"(%f) : (!stablehlo.future<tensor<4xi32>>) -> tensor<4xi32>
      %y = "stablehlo.cross-replica-sum"(%d)
        {{replica_groups = dense<[[0, 1, 2], [3, -1, -1]]> : tensor<2x3xi64>}}
        : (tensor<4xi32>) -> tensor<4xi32>
      return %y : tensor<4xi32>
    }}"""
    assert "is_async = true" in str(xhlo.parse(text))
    assert on_replicas(text) == [[8, 10, 12, 14]] * 3 + [ZEROS]


@pytest.mark.parametrize("program", PROGRAMS)
def test_printing_keeps_the_meaning(program):
    texts = program(4), print_hlo(xhlo.parse(program(4)))
    first, second = (xhlo.compile(text, "interpreter", replicas=4) for text in texts)
    arguments = [arguments_of(types, k) for k, types in enumerate(first.signature.parameters)]
    for one, other in zip(leaves(first(*arguments)), leaves(second(*arguments)), strict=True):
        assert one.tobytes() == other.tobytes()


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
def test_compiled_ranks_pass_messages_round_a_ring(platform):
    text = message_round([(k, (k + 1) % 4) for k in range(4)], sends_first=True)
    assert on_replicas(text, platform=platform) == np.roll(ROWS, 1, 0).tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"all-reduce(x), replica_groups={{{{0,1}}}}, {ADD}", "hold 2 devices, but there are 4"),
        ("collective-permute(x), source_target_pairs={{0,4}}", "replica 4, but there are 4 ranks"),
        ("s32[8] all-gather(x), dimensions={0}", "groups of 2, but there are 4 ranks"),
        ("all-to-all(x), dimensions={0}, replica_groups={{0,1,2},{3}}", "cannot be cut evenly"),
        (
            "all-to-all(x), dimensions={0}, replica_groups=[2,2]<=[5]",
            "the devices do not fill [2, 2]",
        ),
        ("send(x, token[] after-all())", "it needs source-target pairs"),
        (
            f"send(x, token[] after-all()), {pairs((0, 1))}",
            "no recv matches its s32[4] from rank 0",
        ),
    ],
)
def test_what_does_not_fit_is_refused(line, message):
    with pytest.raises(xhlo.InvalidProgramError, match=f":2:1: error: y: .*{re.escape(message)}"):
        xhlo.compile(f"x = s32[4] parameter(0)\ny = {line}", "interpreter", replicas=4)


def message_round(ring, sends_first):
    send = f"s = (s32[4], u32[], token[]) send(x, t), {pairs(*ring)}"
    recv = f"""r = (s32[4], u32[], token[]) recv(t), {pairs(*ring)}
        d = (s32[4], token[]) recv-done(r)"""
    middle = f"{send}\n{recv}" if sends_first else f"{recv}\n{send}"
    return f"x = s32[4] parameter(0)\nt = after-all()\n{middle}\ny = get-tuple-element(d), index=0"


def test_a_deadlock_is_an_error():
    with pytest.raises(xhlo.ExecutionError, match=r"waits for a message that rank \d will never"):
        on_replicas(message_round([(0, 1), (1, 0)], sends_first=False))


@pytest.mark.parametrize("platform", ["cpu", "interpreter"])
def test_one_rank(platform):
    assert xhlo.compile(message_round([(0, 0)], True), platform)(ROWS[1]).tolist() == [4, 5, 6, 7]
    with pytest.raises(xhlo.ExecutionError, match="will never send"):
        xhlo.compile(message_round([(0, 0)], False), platform)(ROWS[1])
    with pytest.raises(xhlo.InvalidProgramError, match=r"for 2 devices .* there is one rank"):
        xhlo.compile("HloModule m, num_partitions=2\ny = partition-id()", platform)
    with pytest.raises(xhlo.ArgumentError, match="not an Intracomm"):
        xhlo.compile("y = replica-id()", platform, communicator=2)


def test_one_rank_loads_no_mpi():
    text = f"i = s32[] convert(replica-id())\ny = all-reduce(add(i, s32[] constant(5))), {ADD}"
    script = f"import sys, xhlo; print(xhlo.compile({text!r})(), 'mpi4py' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "5 False\n"


@pytest.mark.parametrize(
    ("counts", "settings", "root", "expected"),
    [
        ("4, 1", "dense<[[2, 0], [1, 3]]> : tensor<2x2xi64>", None, [0, 16, 8, 0]),
        ("4, 1", "dense<[[0, 1, 2]]> : tensor<1x3xi64>", 1, [0, 12, 0, 0]),
        ("4, 1", "dense<> : tensor<0x0xi64>", 3, [0, 0, 0, 24]),
        ("2, 2", "dense<[[1, 0]]> : tensor<1x2xi64>, {channel}", 2, [0, 0, 0, 24]),
        ("2, 2", "dense<[[3, 0], [2, 1]]> : tensor<2x2xi64>, {channel}, {ids}", 0, [0, 0, 12, 12]),
    ],
)
def test_only_the_root_gets_a_collective_reduce(counts, settings, root, expected):
    channel = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
    settings = settings.format(channel=channel, ids="use_global_device_ids")
    replicas, partitions = counts.split(", ")
    flag, operand, type = ("",) * 3 if root is None else (", has_dynamic_root", ", %k", ", !k")
    text = f"""!s = tensor<i32> !k = tensor<1xi32>
    module attributes {{mhlo.num_replicas = {replicas}, mhlo.num_partitions = {partitions}}} {{
      func.func @main(%x: !s) -> !s {{
        %k = stablehlo.constant dense<{root or 0}> : !k
        %y = "stablehlo.collective_reduce"(%x{operand}) ({{ ^b(%a: !s, %b: !s):
          %c = stablehlo.add %a, %b : !s
          stablehlo.return %c : !s }}) {{replica_groups = {settings}{flag}}} : (!s{type}) -> !s
        return %y : !s }} }}"""
    assert on_replicas(text, ROWS[:, 0]) == expected


@pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda-sim"])
def test_each_replica_has_its_own_true_sizes(platform):
    text = "x = s32[<=4] parameter(0)\ny = s32[<=4] negate(x)"
    assert on_replicas(text, [ROWS[1, :2], ROWS[2]], platform) == [[-4, -5], [-8, -9, -10, -11]]
