"""What only XLA heeds is kept through both importers, our passes, our syntax and both printers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exporting import both_forms, both_stages, exported, on_xla
from jaxlib.xla_client import hlo as xla
from numpy.testing import assert_allclose
from samples import printed

import xhlo
from xhlo.dialects import hlo
from xhlo.frontend.shardings import tile_assignment
from xhlo.frontend.stablehlo.sharding_protos import spelled

MODULE = r"""HloModule kept.name, input_output_alias={ {0}: (0, {}, must-alias) },
  buffer_donor={ (1, {}) }, frontend_attributes={owner="me"},
  entry_computation_layout={(f32[4,4]{1,0}, f32[4,4]{0,1})->(f32[4,4]{1,0}, f32[4,4]{0,1})}
step {
  state = (s32[], f32[4,4], f32[4,4]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  y = f32[4,4] get-tuple-element(state), index=1
  w = f32[4,4] get-tuple-element(state), index=2
  inner = f32[4,4] dot(y, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    algorithm=dot_bf16_bf16_f32
  ROOT next = tuple(add(i, s32[] constant(1)), inner, w)
}
more {
  state = (s32[], f32[4,4], f32[4,4]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  ROOT go = compare(i, s32[] constant(9)), direction=LT
}
layer {
  x = f32[4,4] parameter(0)
  ROOT e = f32[4,4] tanh(x), result_accuracy={mode=highest}, metadata={op_name="net/\"tanh\""}
}
ENTRY main {
  x = f32[4,4] parameter(0), sharding={replicated}, metadata={op_name="input"}
  w = f32[4,4]{0,1} parameter(1), frontend_attributes={role="weight"}
  d = f32[4,4] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    operand_precision={highest,high}, frontend_attributes={colour="r\"ed",json={"a":1}},
    metadata={op_name="net/dense"}
  t = f32[4,4] transpose(d), dimensions={1,0}
  c = f32[4,4] call(t), to_apply=layer, sharding={devices=[1,1]<=[1]}
  first = f32[4,4]{0,1} cosine(x)
  then = f32[4,4] subtract(c, x), control-predecessors={first}
  loop = while(tuple(s32[] constant(0), first, w)), condition=more, body=step,
    frontend_attributes={unroll="no"}
  y = f32[4,4] get-tuple-element(loop), index=1
  s = f32[4,4] custom-call(y), custom_call_target="Sharding", sharding={maximal device=0}
  ROOT r = (f32[4,4], f32[4,4]{0,1}) tuple(then, s), sharding={{replicated}, {maximal device=0}}
}"""

KEPT = [
    "HloModule kept.name,",
    "input_output_alias={ {0}: (0, {}, must-alias) }, buffer_donor={ (1, {}) }",
    "layout={(f32[4,4]{1,0}, f32[4,4]{0,1})->(f32[4,4]{1,0}, f32[4,4]{0,1})}",
    'frontend_attributes={owner="me"}',
    'parameter(0), sharding={replicated}, metadata={op_name="input"}',
    '{0,1} parameter(1), frontend_attributes={role="weight"}',
    "dot(...operand_precision={...highest...}",
    r'dot(...frontend_attributes={colour="r\"ed",json={"a":1}}, metadata={op_name="net/dense"}',
    "dot(%y...algorithm=dot_bf16_bf16_f32",
    r'tanh(...op_name="net/\"tanh\""',
    "tanh(...result_accuracy={mode=highest}",
    "sharding={devices=[1,1]<=[1]}",
    "%first = f32[4,4]{0,1} cosine(",
    "subtract(...control-predecessors={%first}",
    'while(...frontend_attributes={unroll="no"}',
    'custom_call_target="Sharding", sharding={maximal device=0}',
    "tuple(...sharding={{replicated}, {maximal device=0}}",
]


def missing_from(text):
    """As XLA prints what it has read."""
    text = xla.hlo_module_from_text(text).to_string()
    return [line for line in KEPT if not re.search(re.escape(line).replace(r"\.\.\.", ".*"), text)]


@both_forms
@both_stages
def test_all_is_kept(stage, form):
    text = exported(MODULE, form, stage)
    assert missing_from(exported(text, "hlo")) == []
    assert exported(text, form) == text or form == "stablehlo"


@both_stages
def test_all_is_kept_in_our_own_syntax(stage):
    module = xhlo.parse(exported(MODULE, "hlo", stage))
    assert missing_from(exported(printed(module, print_debuginfo=True), "hlo")) == []


@both_forms
def test_xla_runs_it_with_all_that(form):
    text = MODULE.replace("must-alias", "may-alias")
    arguments = np.random.default_rng(0).integers(-1, 2, (2, 4, 4)).astype(np.float32) / 2
    results = on_xla(exported(text, form, "simplified"), *arguments)
    for ours, theirs in zip(xhlo.compile(text, "interpreter")(*arguments), results, strict=True):
        assert_allclose(ours, theirs, atol=0.05)


@both_forms
@both_stages
@pytest.mark.parametrize("source", ["hlo", "stablehlo"])
def test_what_jax_says(source, stage, form):
    def model(x, w):
        with jax.named_scope("encoder"):
            y = jnp.dot(x, w, precision="highest")
        shape = jax.ShapeDtypeStruct(y.shape, y.dtype)
        call = jax.ffi.ffi_call(
            "mine",
            shape,
            input_layouts=[(1, 0)],
            input_output_aliases={0: 0},
            output_layouts=(1, 0),
        )
        return call(y, rate=np.float32(0.5))

    x = np.ones((4, 4), np.float32)
    text = jax.jit(model, donate_argnums=0).lower(x, x).as_text(source, debug_info=True)
    back = exported(exported(text, form, stage), "hlo")
    for kept in (
        *(
            "HloModule jit_model,",
            "{}: (0, {}, may-alias)",
            'op_name="jit(model)/encoder/dot_general"',
        ),
        *(
            "{highest,highest}",
            "API_VERSION_TYPED_FFI",
            "operand_layout_constraints={f32[4,4]{0,1}}",
        ),
        *("output_to_operand_aliasing={ {}: (0, {}) }", "rate = 5.000000e-01 : f32", 'op_name="w"'),
    ):
        assert kept in back


def test_a_layout_mode_stays_one():
    text = """func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"})
      -> (tensor<2x3xf32> {mhlo.layout_mode = "auto"}) { return %x : tensor<2x3xf32> }"""
    assert re.findall('layout_mode = "(.*?)"', exported(text, "stablehlo")) == ["{0,1}", "auto"]
    assert "layout={(f32[2,3]{0,1})->f32[2,3]{1,0}}" in exported(text, "hlo")


@both_forms
def test_callbacks_get_their_tokens_back(form):
    def function(x):
        for _ in range(2):
            jax.debug.print("{}", x, ordered=True)

    module = xhlo.parse(exported(jax.jit(function).lower(1.0).as_text(), form, "simplified"))
    first, second = (op for op in module.walk() if isinstance(op, hlo.CustomCallOp))
    assert first.operands[0].type == hlo.TokenType() and second.operands[0] is first.results[0]


@both_forms
@pytest.mark.parametrize("algorithm", ["tf32_tf32_f32", "bf16_bf16_f32_x3", "f16_f16_f16"])
def test_an_algorithm_is_one_op_again(algorithm, form):
    text = f"""x = f32[2,2] parameter(0)
    y = f32[2,2] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}},
      algorithm=dot_{algorithm}"""
    back = exported(exported(text, form, "simplified"), "hlo")
    assert f"%y = f32[2,2] dot(%x, %x), algorithm=dot_{algorithm}," in back


@both_forms
def test_a_composite_stays_one(form):
    text = """
    func.func private @body(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }
    func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %y = stablehlo.composite "my.op" %x {composite_attributes = {k = 3 : i64},
        decomposition = @body, version = 2 : i32} : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }"""
    back = exported(exported(text, form), "stablehlo")
    assert 'name = "my.op", composite_attributes = {k = 3 : i64}' in back and "version = 2" in back
    assert "my.op" not in exported(text, form, "simplified")


def test_a_predecessor_may_come_later_unless_it_needs_the_result():
    text = """func.func @main(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
      %a = stablehlo.sine %x : tensor<f32>
      %b = stablehlo.abs %a : tensor<f32>
      %c = stablehlo.cosine %x : tensor<f32>
      stablehlo.custom_call @control_dep(%c, %a) : (tensor<f32>, tensor<f32>) -> ()
      stablehlo.custom_call @control_dep(%b, %a) : (tensor<f32>, tensor<f32>) -> ()
      return %b, %c : tensor<f32>, tensor<f32>
    }"""
    back = exported(text, "hlo")
    assert re.findall(r"%(\w) =", back) == list("xcab")
    assert re.findall("control-predecessors=(.*)", back) == ["{%c}"]


@both_forms
def test_notes_are_dropped_from_a_value_whose_shape_has_changed(form):
    module = xhlo.parse("y = f32[2,2]{0,1} negate(f32[2,2] parameter(0)), sharding={replicated}")
    text = exported(printed(module).replace("2x2xf32", "4xf32"), form)
    assert "replicated" not in text and "{0,1}" not in text


@both_forms
@pytest.mark.parametrize("note", ['sharding = "{}, x=y"', 'layout = "{0} } ENTRY"', "layout = 1"])
def test_a_malformed_note_is_refused(note, form):
    text = f"""func.func @main(%x: tensor<f32>) -> tensor<f32> {{
      %y = hlo.negate %x attributes {{hlo.notes = #hlo.notes<{{{note}}}>}} : tensor<f32>
      return %y : tensor<f32>
    }}"""
    with pytest.raises(
        xhlo.Error, match=r":2:\d+: error: .*(not a sharding or a layout|cannot be 1)"
    ):
        exported(text, form)


def test_equal_ops_with_other_precisions_stay_apart():
    dot = "f32[2,2] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    text = f"""x = f32[2,2] parameter(0)  a = {dot}
    b = {dot}, operand_precision={{high,high}}  c = add(a, b)"""
    module = xhlo.parse(exported(text, "hlo", "simplified"))
    assert [op.precision for op in module.walk() if isinstance(op, hlo.DotOp)] == [
        (),
        ("high",) * 2,
    ]


@pytest.mark.parametrize(
    ("shardy", "sharding"),
    [
        ('<@m, [{"a", "b"}]>', "{devices=[8]<=[8]}"),
        ('<@m, [{"b"}, {"a", ?}]>', "{devices=[4,2]0,4,1,5,2,6,3,7}"),
        ('<@m, [{}, {"b":(2)2}]>', "{devices=[1,2,4]0,2,4,6,1,3,5,7 last_tile_dim_replicate}"),
        ("<@m, [{}, {}]>", "{replicated}"),
        ('<@m, [{}], unreduced={"a", "b"}>', "{unreduced}"),
        ('<@m, [{"a"}], unreduced={"b"}>', "{devices=[2,4]<=[8] last_tile_dims={unreduced}}"),
        ("<mesh<[], device_ids=[3]>, []>", "{maximal device=3}"),
    ],
)
def test_shardys_notation(shardy, sharding):
    assert tile_assignment(shardy, {"m": '<["a"=2, "b"=4]>'}) == sharding


@pytest.mark.parametrize(
    "sharding",
    [
        *("{replicated}", "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}"),
        *(
            "{{maximal device=200}, {manual}}",
            "{devices=[2,2]<=[2,2]T(1,0) last_tile_dims={manual}}",
        ),
    ],
)
def test_a_sharding_as_a_proto(sharding):
    message = xla.HloSharding.from_string(sharding).to_proto().SerializeToString()
    assert spelled(message.decode(errors="surrogateescape")) == sharding


def test_xla_partitions_what_we_print():
    script = Path(__file__).with_name("on_devices.py")
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", script], env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
