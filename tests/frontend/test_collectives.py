"""What the edges of a `shard_map` compute, and what is kept of collectives and transfers."""

import numpy as np
import pytest

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.places import source_of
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


SUM = "to_apply={ a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }"


def on_ranks(text, *arguments):
    """What each rank gives for its argument."""
    run = xhlo.compile(text, "interpreter", replicas=len(arguments))
    return [np.asarray(result).tolist() for result in run(*((x,) for x in arguments))]


@pytest.mark.parametrize(("channel", "expected"), [(", channel_id=0", [3, 3]), ("", [1, 2])])
def test_channel_zero_is_a_channel_in_hlo_text(channel, expected):
    text = f"""HloModule m, num_partitions=2
    y = all-reduce(f32[] parameter(0)), replica_groups={{{{0}}}}, {SUM}{channel}"""
    assert on_ranks(text, 1.0, 2.0) == expected


def groups_of(text):
    (op,) = [op for op in xhlo.parse(text).walk() if isinstance(op, hlo.GroupedOp)]
    return [list(group) for group in op.replica_groups]


def mhlo_groups(mesh, axes):
    groups = f"#stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = [{axes}]>"
    return groups_of(f"""sdy.mesh @mesh = <["a"=2, "b"=2]>
    func.func @main(%x: tensor<f32>) {{
      %y = "stablehlo.collective_broadcast"(%x) {{replica_groups = {groups}}}
        : (tensor<f32>) -> tensor<f32>
      return
    }}""")


@pytest.mark.parametrize(
    "mesh",
    [
        "@mesh",
        '#sdy.mesh<["a"=2, "b"=2]>',
        '#stablehlo.mesh<axes=[<name = "a", size = 2>, <name = "b", size = 2>]>',
        '#mhlo.mesh<axes = [#mhlo.mesh_axis<name = "a", size = 2>, <name = "b", size = 2>]>',
    ],
)
@pytest.mark.parametrize("axis", ['"a"', '#stablehlo.axis_ref<name = "a">'])
def test_groups_on_a_mesh_that_is_named_or_inline(mesh, axis):
    assert mhlo_groups(mesh, axis) == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["(1)2"], [[7, 3], [6, 2], [5, 1], [4, 0]]),
        (["(2)4"], [[7, 6, 5, 4], [3, 2, 1, 0]]),
        (["(4)2", "(1)2"], [[7, 3, 6, 2], [5, 1, 4, 0]]),
    ],
)
def test_groups_along_parts_of_an_axis(parts, expected):
    ids = "dense<[7, 6, 5, 4, 3, 2, 1, 0]> : tensor<8xi64>"
    mesh = f'#stablehlo.mesh<axes=[<name = "a", size = 8>], device_ids={ids}>'
    axes = ", ".join(f'#stablehlo.axis_ref<name = "a", sub_axis_info = {part}>' for part in parts)
    assert mhlo_groups(mesh, axes) == expected
    axes = ",".join(f"'a':{part}" for part in parts)
    groups = f"mesh['a'=8], device_ids=(7,6,5,4,3,2,1,0) {{{axes}}}"
    assert (
        groups_of(f"y = all-reduce(f32[] parameter(0)), replica_groups={groups}, {SUM}") == expected
    )


@pytest.mark.parametrize("axes", ["'a','a'", "'a':(1)4,'a':(2)4", "'a':(1)3", "'b'"])
def test_axes_that_make_no_groups_are_refused(axes):
    with pytest.raises(xhlo.InvalidProgramError, match=r"overlap|is not a"):
        groups_of(
            f"y = all-reduce(f32[] parameter(0)), replica_groups=mesh['a'=8] {{{axes}}}, {SUM}"
        )


def rooted_in_hlo(groups, channel):
    listed = str(groups).replace("[", "{").replace("]", "}")
    return f"""HloModule m, {"num_partitions" if channel else "replica_count"}=4
    y = f32[2] collective-broadcast(f32[2] parameter(0), s32[1] constant({{1}})),
      replica_groups={listed}, has_dynamic_root=true{", channel_id=1" * channel}"""


def rooted_in_stablehlo(groups, channel):
    return f"""module attributes {{mhlo.num_{"partitions" if channel else "replicas"} = 4}} {{
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
      %root = stablehlo.constant dense<1> : tensor<1xi32>
      %y = "stablehlo.collective_broadcast"(%x, %root) <{{has_dynamic_root,
        channel_handle = #stablehlo.channel_handle<handle = {channel}, type = 1>,
        replica_groups = dense<{groups or ""}> : tensor<{len(groups)}x2xi64>
      }}> : (tensor<2xf32>, tensor<1xi32>) -> tensor<2xf32>
      return %y : tensor<2xf32>
    }} }}"""


@pytest.mark.parametrize("spell", [rooted_in_hlo, rooted_in_stablehlo])
@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize(
    ("groups", "sources"),
    [([[0, 2], [3, 1]], [2, 1, 2, 1]), ([[2, 0]], [0, None, 0, None]), ([], [1, 1, 1, 1])],
)
def test_a_broadcast_may_take_its_root_as_an_operand(spell, channel, groups, sources):
    arguments = [np.float32([rank + 1, -0.0]) for rank in range(4)]
    expected = [[0.0, 0.0] if k is None else arguments[k].tolist() for k in sources]
    text = spell(groups, channel)
    for form in text, print_hlo(xhlo.parse(text)):
        assert str(on_ranks(form, *arguments)) == str(expected)
