"""What the edges of a `shard_map` compute, and what is kept of collectives and transfers."""

import numpy as np
import pytest

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.places import source_of
from xhlo.errors import Place
from xhlo.frontend import print_hlo


def in_stablehlo(into, out_of, size):
    """The identity, mapped over two devices. Each holds `size` of the 4 elements."""
    piece = f"tensor<{size}xf32>"
    return f"""sdy.mesh @mesh = <["a"=2]>
    func.func @main(%x: tensor<4xf32>) -> {piece} {{
      %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, {into}>]
          out_shardings=[<@mesh, {out_of}>] manual_axes={{"a"}} (%y: {piece}) {{
        sdy.return %y : {piece}
      }} : (tensor<4xf32>) -> {piece}
      return %0 : {piece}
    }}"""


def in_hlo(into, out_of, size):
    def edge(target, role, sharding):
        listed = f"#sdy.sharding_per_value<[<@mesh, {sharding}>]>".replace('"', '\\"')
        axes = 'xla.sdy.manual_axes="#sdy<manual_axes{\\"a\\"}>"'
        hints = f'xla.sdy.{role}_shardings="{listed}",{axes}'
        return f'custom_call_target="xla.sdy.{target}", frontend_attributes={{{hints}}}'

    meshes = 'xla.sdy.meshes={mesh = #sdy.mesh<["a"=2]>}'
    return f"""HloModule m, frontend_attributes={{{meshes}}}
    x = f32[4] parameter(0)
    y = f32[{size}] custom-call(x), {edge("GlobalToLocalShape", "in", into)}
    z = f32[{size}] custom-call(y), {edge("LocalToGlobalShape", "out", out_of)}"""


UNREDUCED = '[{}], unreduced={"a"}'


@pytest.mark.parametrize("spell", [in_stablehlo, in_hlo])
@pytest.mark.parametrize(
    ("into", "expected"),
    [('[{"a"}]', [4, 6]), ("[{}]", [2, 4, 6, 8]), (UNREDUCED, [1, 2, 3, 4])],
)
def test_an_unreduced_array_is_the_sum_of_its_pieces(spell, into, expected):
    function = xhlo.compile(spell(into, UNREDUCED, len(expected)), "interpreter", replicas=2)
    x = np.array([1, 2, 3, 4], np.float32)
    assert [result.tolist() for result in function((x,), (x,))] == [expected] * 2


@pytest.mark.parametrize("spell", [in_stablehlo, in_hlo])
def test_only_a_sum_may_be_unreduced(spell):
    with pytest.raises(xhlo.UnsupportedError, match="only a sum"):
        xhlo.parse(spell("[{}]", '[{}], unreduced=max{"a"}', 4))


@pytest.mark.parametrize(
    "line",
    [
        "collective-permute(f32[] parameter(0)), source_target_pairs={}",
        "outfeed(f32[] parameter(0), token[] after-all())",
    ],
)
def test_printing_keeps_the_line_of_the_users_program(line):
    module = xhlo.parse(f'y = {line}, metadata={{source_file="model.py" source_line=7}}')
    ops = xhlo.parse(print_hlo(module)).walk()
    (op,) = [op for op in ops if isinstance(op, hlo.CollectiveOp | hlo.TransferOp)]
    assert source_of(op) == Place("model.py", 7)


def test_a_deadlock_has_a_place():
    text = """t = token[] after-all()
    r = (f32[], u32[], token[]) recv(t), frontend_attributes={PAIRS}
    d = (f32[], token[]) recv-done(r)
    s = send(f32[] constant(1), t), frontend_attributes={PAIRS}"""
    text = text.replace("PAIRS", '_xla_send_recv_source_target_pairs="{{0,0}}"')
    with pytest.raises(xhlo.ExecutionError, match=r":3:5: error: d: rank 0 waits"):
        xhlo.compile(text, "interpreter")()


def test_a_long_number_of_a_device_is_not_read_as_two():
    send = "y = send(f32[] parameter(0), token[] after-all()), frontend_attributes="
    module = xhlo.parse(send + '{_xla_send_recv_source_target_pairs="{{2147483648,0}}"}')
    assert "source_target_pairs = [[2147483648, 0]]" in str(module)
    with pytest.raises(xhlo.InvalidProgramError, match="each device once"):
        xhlo.parse(in_stablehlo("[{}]", "[{}]", 4).replace("=2]", "=2], device_ids=[0000000001]"))
