"""A side effect that its sharding gives to one device runs only there."""

import numpy as np
import pytest

import xhlo
from xhlo.frontend import print_hlo


@pytest.fixture
def calls():
    """What the target `tell` has been given. It gives that back, plus 10."""
    seen = []

    def tell(x):
        seen.append(float(x))
        return x + np.float32(10)

    xhlo.register_custom_call("tell", tell)
    return seen


def in_hlo(device, header="num_partitions=2"):
    return f"""HloModule m, {header}
    y = (f32[]) custom-call(f32[] parameter(0)), custom_call_target="tell",
      custom_call_has_side_effect=true, sharding={{{{maximal device={device}}}}}
    z = get-tuple-element(y), index=0"""


def in_jax_hlo(device):
    return in_hlo(device, 'frontend_attributes={xla.sdy.meshes={m = #sdy.mesh<["a"=2]>}}')


def in_stablehlo(device, sharding):
    return f"""module attributes {{mhlo.num_partitions = 2}} {{
    sdy.mesh @one = <[], device_ids=[{device}]>
    func.func @main(%x: tensor<f32>) -> tensor<f32> {{
      %y = stablehlo.custom_call @tell(%x) {{has_side_effect = true, {sharding}}}
        : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }} }}"""


def in_shardy(device):
    return in_stablehlo(device, "sdy.sharding = #sdy.sharding_per_value<[<@one, []>]>")


def in_gspmd(device):
    return in_stablehlo(device, f'mhlo.sharding = "{{maximal device={device}}}"')


def in_a_proto(device):
    return in_stablehlo(device, rf'mhlo.sharding = "\08\01\1A\01\01\22\01\0{device}"')


def printed_again(device):
    return print_hlo(xhlo.parse(in_shardy(device)))


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize(
    "spell", [in_hlo, in_jax_hlo, in_shardy, in_gspmd, in_a_proto, printed_again]
)
def test_a_callback_runs_once_and_all_get_its_result(spell, device, calls):
    run = xhlo.compile(spell(device), "interpreter", replicas=2)
    assert list(run((0.0,), (1.0,))) == [10 + device] * 2
    assert calls == [device]


@pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda-sim"])
@pytest.mark.parametrize("spell", [in_hlo, in_shardy])
def test_a_lone_rank_stands_for_every_device(spell, platform, calls):
    assert xhlo.compile(spell(1), platform)(2.0) == 12
    assert calls == [2]


@pytest.mark.parametrize("header", ["replica_count=2", "is_scheduled=false"])
def test_each_replica_has_its_own_device_0(header, calls):
    run = xhlo.compile(in_hlo(0, header), "interpreter", replicas=2)
    assert list(run((0.0,), (1.0,))) == [10, 11]


def test_a_device_that_does_not_exist_is_refused(calls):
    with pytest.raises(xhlo.InvalidProgramError, match="names device 2, but there are 2 ranks"):
        xhlo.compile(in_hlo(2), "interpreter", replicas=2)


FEEDS = """i = (f32[], token[]) infeed(t), sharding={{maximal device=1}, {maximal device=1}}
    x = get-tuple-element(i), index=0
    o = outfeed(x, t), sharding={maximal device=0}"""
TRANSFERS = """r = (f32[], u32[], token[]) recv(t),
      is_host_transfer=true, sharding={maximal device=1}
    i = (f32[], token[]) recv-done(r), is_host_transfer=true
    x = get-tuple-element(i), index=0
    o = send(x, t), is_host_transfer=true, sharding={maximal device=0}"""


@pytest.mark.parametrize("body", [FEEDS, TRANSFERS], ids=["feeds", "transfers"])
def test_one_device_reads_from_the_host_and_another_writes(body):
    text = f"HloModule m, num_partitions=2\nt = token[] after-all()\n{body}\ny = copy(x)"
    run = xhlo.compile(text, "interpreter", replicas=2)
    first, second = run.replicas
    first.infeed.put(np.float32(1))
    second.infeed.put(np.float32(7))
    assert list(run((), ())) == [7, 7]
    assert (first.outfeed.drain(), second.outfeed.drain()) == ([(7,)], [])
    assert first.infeed.drain() == [(1,)]
