"""An attribute is obeyed, refused by name, or in the list of those that change no result."""

import re
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import pytest
from samples import printed

import xhlo
from xhlo.dialects.ir.notes import ARGUMENTS, NOTES, RESULTS
from xhlo.frontend import parse
from xhlo.frontend.harmless import HARMLESS, is_harmless
from xhlo.frontend.opcodes import OPS
from xhlo.frontend.stablehlo.rules.table import RULES
from xhlo.frontend.stablehlo.syntax.statements import kind_of

# What stands between « and » may be left out.
IN_HLO = """HloModule m«, entry_computation_layout={(f32[2]{0})->f32[2]{0}},
  allow_spmd_sharding_propagation_to_output={true}, buffer_donor={ (0, {}) },
  alias_passthrough_params=true, origin_recovery_table={}, debug_attributes={},
  frontend_attributes={a="b"}»
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }«, execution_thread="host"»
less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = compare(a, b), direction=LT }
same { a = f32[2] parameter(0) }
ENTRY e {
  x = f32[2] parameter(0)«, parameter_replication={true}, sharding={devices=[2]<=[2]}»
  t = token[] after-all()«, metadata={op_name="t"}, statistics={visualizing_index=0},
    origin={{"t"}}»
  a = negate(x)«, backend_config={"a":1}, outer_dimension_partitions={2}, control-predecessors={t}»
  b = domain(a)«, domain={kind="sharding", entry={replicated}, exit={replicated}}»
  c = sort(b), dimensions={0}, to_apply=less«, is_stable=false»
  d = f32[1,2,1] reshape(c)«, inferred_dimension=1»
  e = convolution(d, d), window={size=1}, dim_labels=bf0_oi0->bf0«, convolution_kind=fprop»
  f = map(x, x), to_apply=sum«, dimensions={0}»
  g = call(f), to_apply=same«, is_composite=true»
  h = fusion(g), kind=kLoop, calls=same«, output_to_operand_aliasing={{}: (0, {})}»
  i = all-reduce(h), to_apply=sum«, mode=cross_replica, constrain_layout=true, all_reduce_id=1,
    barrier="b"»
  j = (f32[2], f32[2], u32[]) copy-start(i)«, cross_program_prefetch_index=0»
  k = ((f32[2]), f32[2]) async-start(x), calls=same«, async_execution_thread="side"»
  l = async-done(k)«, calls=same»
  m = send(l, t), channel_id=1, is_host_transfer=true
  n = send-done(m)«, channel_id=1, is_host_transfer=true»
  o = outfeed(x, t)«, outfeed_shape=f32[2]{0}, outfeed_config="c"»
  p = (f32[2], token[]) infeed(t)«, infeed_config="c"»
  q = f32[] custom-call(), custom_call_target="f"«, schedule=SCHEDULE_LATEST»
  r = f32[] gather(x, s32[1] constant({0})), collapsed_slice_dims={0}, start_index_map={0},
    index_vector_dim=0, slice_sizes={1}«, indices_are_sorted=true»
}"""

IN_STABLEHLO = """module «@m attributes {jax.uses_shape_polymorphism = false, sym_name = "m"}» {
func.func private @same(%x: V) -> V «attributes {no_inline, sym_visibility = "private"}» {
  return %x : V
}
func.func @main(%x: V «{mhlo.layout_mode = "default"}», %t: !stablehlo.token)
    -> (V «{jax.result_info = ""}») «attributes {allow_soft_placement = true}» {
  %a = stablehlo.abs %x «{_XlaMustCompile, device = "", xla_shape = "f32[2]{0}",
    result_layout = dense<0> : tensor<1xindex>}» : V
  "mhlo.trace"(%a) «{tag = "a", note}» : (V) -> ()
  %o = "mhlo.domain"(%a)
    «{kind = #mhlo<kind sharding>, entry_metadata = "", exit_metadata = ""}» : (V) -> V
  "sdy.sharding_group"(%a) «{group_id = 0}» : (V) -> ()
  %b = "sdy.propagation_barrier"(%a) «{allowed_direction = 1 : i32}» : (V) -> V
  %c = "sdy.named_computation"(%b) ({ ^bb0(%y: V): sdy.return %y : V })
    «{name = "n", in_shardings = #sdy.sharding_per_value<[]>, out_shardings = []}» : (V) -> V
  %d = "stablehlo.composite"(%c) {decomposition = @same
    «, name = "a.b", version = 1 : i32, composite_attributes = {k = 1}»} : (V) -> V
  %e = "mhlo.fusion"(%d) ({ ^bb0(%y: V): mhlo.return %y : V })
    «{output_operand_aliases = []}» : (V) -> V
  %s = stablehlo.constant dense<2> : tensor<1xi32>
  %f = stablehlo.dynamic_broadcast_in_dim %e, %s, dims = [0] «{known_expanding_dimensions =
    array<i64>, known_nonexpanding_dimensions = array<i64: 0>}» : (V, tensor<1xi32>) -> V
  %g = "stablehlo.collective_broadcast"(%f) {replica_groups = dense<0> : tensor<1x1xi64>,
    channel_handle = #stablehlo.channel_handle<handle = 1«, type = 1»>} : (V) -> V
  %h:2 = "stablehlo.infeed"(%t) «{layout = [[0]]}» : (!stablehlo.token) -> (V, !stablehlo.token)
  "mhlo.custom_call"() {call_target_name = "f"
    «, custom_call_schedule = #mhlo<custom_call_schedule LATEST>»} : () -> ()
  %i = "chlo.scan"(%g) ({ ^bb0(%y: tensor<f32>): stablehlo.return %y : tensor<f32> })
    {dimension = 0, operandSegmentSizes = array<i32: 1, 0>
    «, scan_dim_size = 2, resultSegmentSizes = array<i32: 1, 0>»} : (V) -> V
  return %i : V
}}""".replace("V", "tensor<2xf32>")

OPTIONAL = re.compile(r"«([^»]*)»")


@pytest.mark.parametrize("text", [IN_HLO, IN_STABLEHLO], ids=["hlo", "stablehlo"])
def test_a_harmless_attribute_changes_no_op(text):
    marked, plain = (parse(OPTIONAL.sub(kept, text)) for kept in (r"\1", ""))
    for op in *marked.walk(), *plain.walk():
        for name in NOTES, ARGUMENTS, RESULTS:
            op.attributes.pop(name, None)
    marked.sym_name = plain.sym_name
    assert printed(marked) == printed(plain)


def test_the_samples_hold_the_whole_list():
    words = re.findall(r"[\w.-]+", " ".join(OPTIONAL.findall(IN_HLO + IN_STABLEHLO)))
    listed = [name for each in HARMLESS for name in each.names.split()]
    assert [name for name in listed if not any(fnmatchcase(word, name) for word in words)] == []


@pytest.mark.parametrize("dialect", ["stablehlo", "chlo", "mhlo", "sdy"])
def test_every_attribute_that_jaxlib_knows_is_named_by_the_importer(dialect):
    bindings = Path(import_module(f"jaxlib.mlir.dialects._{dialect}_ops_gen").__file__).read_text()
    source = "".join(p.read_text() for p in Path(xhlo.frontend.__file__).parent.rglob("*.py"))
    ops = re.findall(r'(?s)OPERATION_NAME = "([^"]+)"(.*?)(?=\nclass |\Z)', bindings)
    assert ops
    settings = {name.replace("-", "_"): op.declared_settings() for name, op in OPS.items()}
    forgotten = {
        (op, name)
        for op, body in ops
        for name in re.findall(r'attributes\["(\w+)"\]', body)
        if kind_of(op) in RULES
        and op != "mhlo.async_start"  # Its type, a bundle, is refused.
        and not name.endswith("dimension_numbers")  # Its fields are read one by one.
        and not is_harmless(name, kind_of(op))
        and f'"{name}"' not in source
        and name not in settings.get(kind_of(op), ())  # A namesake's rule reads them all.
    }
    assert forgotten == set()


def stablehlo(op="", argument="", result="", function="", module=""):
    return f"""module attributes {{{module}}} {{
      func.func @main(%x: tensor<f32> {{{argument}}}) -> (tensor<f32> {{{result}}})
          attributes {{{function}}} {{
        %y = stablehlo.dot_general %x, %x, contracting_dims = [] x [] {{{op}}} : tensor<f32>
        return %y : tensor<f32>
      }} }}"""


def hlo(op="", computation="", module=""):
    op, computation, module = (f", {each}" * bool(each) for each in (op, computation, module))
    return f"HloModule m{module}\ne {{ x = f32[] parameter(0)  y = dot(x, x){op} }}{computation}"


@pytest.mark.parametrize(
    ("spell", "place"),
    [
        *((stablehlo, place) for place in ("op", "argument", "result", "function", "module")),
        *((hlo, place) for place in ("op", "computation", "module")),
    ],
)
@pytest.mark.parametrize("name", ["saturate", "indices_are_sorted"])
def test_any_other_attribute_is_an_error(spell, place, name):
    with pytest.raises(xhlo.ParseError, match=f"has no attribute {name}"):
        parse(spell(**{place: f"{name}=1"}))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (hlo("operand_precision={packed_nibble,default}"), "PACKED_NIBBLE"),
        (stablehlo("precision_config = [#stablehlo<precision PACKED_NIBBLE>]"), "PACKED_NIBBLE"),
        ("y = f32[] collective-permute(), slice_sizes={{1}}", "slice_sizes,"),
        (hlo("sparsity=L.1@2:4"), "sparsity"),
        (hlo("sparsity_config={lhs={sparsity=1x4}}"), "sparsity_config"),
        (stablehlo("block_scaling_config = #stablehlo.block_scaling<>"), "block_scaling_config"),
    ],
)
def test_what_we_cannot_obey_is_refused_by_name(text, name):
    with pytest.raises(xhlo.UnsupportedError, match=f"{name} is not supported"):
        parse(text)


@pytest.mark.parametrize(
    ("order", "in_hlo", "in_mlir"),
    [("UNSIGNED", "s8", "i8"), ("SIGNED", "u8", "ui8"), ("TOTALORDER", "c64", "complex<f32>")],
)
def test_a_comparison_type_must_fit_its_operands(order, in_hlo, in_mlir):
    type = f"tensor<{in_mlir}>"
    for text in (
        f"x = {in_hlo}[] parameter(0)\ny = compare(x, x), direction=EQ, type={order}",
        f"""func.func @main(%x: {type}) {{
          %y = stablehlo.compare EQ, %x, %x, {order} : ({type}, {type}) -> tensor<i1>
          return }}""",
    ):
        with pytest.raises(xhlo.InvalidProgramError, match=f"{order} does not fit {in_hlo}"):
            parse(text)
