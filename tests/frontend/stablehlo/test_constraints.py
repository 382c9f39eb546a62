"""One edit makes a valid op invalid, and the message says which rule it breaks."""

import re

import pytest

import xhlo
from xhlo.frontend.stablehlo.rules.constraints import CONSTRAINTS

ARGUMENTS = {
    **{"f": "f32[]", "v": "f32[2]", "m": "f32[2x2]", "c": "f32[1x1x2]", "h": "f16[1x1x2]"},
    **{"i": "i32[]", "l": "i64[]", "n": "i32[1]", "p": "i32[2]", "q": "i32[1x2]", "u": "ui32[2]"},
    **{"k": "i32[2x2]", "z": "i32[1x1x2]", "t": "!stablehlo.token"},
}
ADD = "({ ^b(%a: f32[], %b: f32[]): stablehlo.return %a : f32[] })"
PICK = """({ ^b(%a: f32[], %b: f32[]): %e = stablehlo.compare GE, %a, %b : (f32[], f32[]) -> i1[]
  stablehlo.return %e : i1[] }, """
GROUPS = "replica_groups = dense<[[0, 1]]> : i64[1x2]"
GLOBAL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids"
CHANNEL = "{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}"
LABELS = "dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>"
CONV = f"{LABELS}, feature_group_count = 1, batch_group_count = 1"
DEFAULT = "#stablehlo<precision DEFAULT>"
ROW = "dense<[0]> : index[1]"

OPS = {
    "abs": "(%p) -> i32[2]",
    "real": "(%v) -> f32[2]",
    "iota": "() {iota_dimension = 0} -> i8[2]",
    "bitcast_convert": "(%v) -> f64[]",
    "convolution": f"(%c, %c) {{{CONV}, padding = dense<0> : i64[1x2]}} -> f32[1x1x1]",
    "dynamic_conv": f"(%c, %c, %q) {{{CONV}}} -> f32[1x1x1]",
    "dynamic_slice": "(%m, %i, %i) {slice_sizes = array<i64: 1, 1>} -> f32[1x1]",
    "dynamic_update_slice": "(%m, %m, %i, %i) -> f32[2x2]",
    "dynamic_reshape": "(%v, %p) -> f32[2x1]",
    "dynamic_pad": "(%v, %f, %n, %n, %n) -> f32[3]",
    "real_dynamic_slice": "(%v, %n, %n, %n) -> f32[1]",
    "dynamic_broadcast_in_dim": """(%v, %n) {broadcast_dimensions = array<i64: 0>,
        known_nonexpanding_dimensions = array<i64: 0>} -> f32[2]""",
    "set_dimension_size": "(%v, %one) {dimension = 0} -> f32[1]",
    "slice": """(%v) {start_indices = array<i64: 0>, limit_indices = array<i64: 2>,
        strides = array<i64: 1>} -> f32[2]""",
    "gather": """(%m, %p) {dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0, 1],
        start_index_map = [0, 1]>, slice_sizes = array<i64: 1, 1>} -> f32[]""",
    "scatter": f"""(%m, %p, %f) {ADD} {{scatter_dimension_numbers = #stablehlo.scatter<
        inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1]>}} -> f32[2x2]""",
    "map": f"(%m, %m) {ADD} {{dimensions = array<i64: 0, 1>}} -> f32[2x2]",
    "reduce": f"(%m, %f) {ADD} {{dimensions = array<i64: 0>}} -> f32[2]",
    "reduce_window": f"(%v, %f) {ADD} {{window_dimensions = array<i64: 1>}} -> f32[2]",
    "select_and_scatter": f"""(%v, %v, %f) {PICK}{ADD[1:]}
        {{window_dimensions = array<i64: 1>}} -> f32[2]""",
    "dot_general": f"""(%v, %v) {{dot_dimension_numbers = #stablehlo.dot<>,
        precision_config = [{DEFAULT}, {DEFAULT}], algorithm = #stablehlo.dot_algorithm<
        lhs_precision_type = f32, rhs_precision_type = f32, accumulation_type = f32,
        lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1,
        allow_imprecise_accumulation = false>}} -> f32[2x2]""",
    "tanh": """(%v) {result_accuracy = #stablehlo.result_accuracy<ulps = 9,
        mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} -> f32[2]""",
    "all_reduce": f"(%v) {ADD} {{{GROUPS}, {GLOBAL}}} -> f32[2]",
    "all_gather": f"(%v) {{all_gather_dim = 0, {GROUPS}, {GLOBAL}}} -> f32[4]",
    "all_to_all": f"""(%v) {{split_dimension = 0, concat_dimension = 0, split_count = 2,
        {GROUPS}}} -> f32[2]""",
    "collective_broadcast": f"(%v) {{{GROUPS}}} -> f32[2]",
    "collective_permute": "(%v) {source_target_pairs = dense<0> : i64[1x2]} -> f32[2]",
    "send": f"(%v, %t) {CHANNEL} -> !stablehlo.token",
    "recv": f"(%t) {CHANNEL} -> (f32[2], !stablehlo.token)",
    "infeed": "(%t) {layout = [[0]]} -> (f32[2], !stablehlo.token)",
    "async_start": """(%v) ({ ^b(%a: f32[2]): %b = stablehlo.slice %a [0:2] : (f32[2]) -> f32[2]
        stablehlo.return %b : f32[2] }) -> !stablehlo.future<f32[2]>""",
    "composite": '() {name = "my.op", decomposition = @nothing} -> ()',
    "custom_call": f"""(%v) {{call_target_name = "f", backend_config = "",
        operand_layouts = [{ROW}], result_layouts = [{ROW}]}} -> f32[2]""",
}

EDITS = [
    ("abs", "%p", "%u", "(abs_i1)"),
    ("abs", "-> i32", "-> i10", "StableHLO has no element type i10"),
    ("abs", "i32[2]", "i32", "StableHLO has no type i32"),
    ("abs", "i32[2]", "!stablehlo.ticket", "StableHLO has no type !stablehlo.ticket"),
    ("real", "%v", "%p", "(real_i1)"),
    ("iota", "i8", "i1", "must hold numbers"),
    ("iota", "= 0", "= 0, iota_dimension = 0", "iota_dimension is given twice"),
    ("bitcast_convert", "f64", "complex<f32>", "(bitcast_convert_c2)"),
    ("convolution", "%c)", "%h)", "(convolution_c27)"),
    ("convolution", "i64[1x2]", "i64[2x1]", "padding must be a matrix of two columns"),
    ("convolution", "batch_group_count = 1", "batch_group_count = 0", "(convolution_c22)"),
    ("convolution", "[o, i, 0]", "[o, i, 1]", "each dimension of the kernel: o, i, 0"),
    ("dynamic_conv", "%q", "%p", "(dynamic_conv_c4)"),
    ("dynamic_slice", "%i)", "%l)", "(dynamic_slice_c3)"),
    ("dynamic_slice", "1, 1", "1, 3", "(dynamic_slice_c4)"),
    ("dynamic_update_slice", "%i)", "%l)", "(dynamic_update_slice_c5)"),
    ("dynamic_reshape", "%p", "%q", "(dynamic_reshape_i2)"),
    ("dynamic_pad", "%n)", "%i)", "(dynamic_pad_c2)"),
    ("real_dynamic_slice", "%n)", "%i)", "each list of sizes must be a vector"),
    ("dynamic_broadcast_in_dim", "0>}", "1>}", "known expanding and nonexpanding"),
    ("set_dimension_size", "%one", "%n", "must be an s32 scalar"),
    ("slice", "i64: 2", "i64: 3", "(slice_c3)"),
    ("slice", "i64: 1", "i64: 0", "(slice_c4)"),
    ("gather", "dims = [0, 1]", "dims = [1, 0]", "(gather_c7)"),
    ("gather", "collapsed_slice_dims = [0, 1]", "operand_batching_dims = [1, 0]", "(gather_c10)"),
    ("gather", "map = [0, 1]", "map = [1, 1]", "(gather_c18)"),
    ("gather", "start_index_map", "index_map", "has no field index_map"),
    ("gather", "[0, 1],", "[0, 1]", "expected '>'"),
    ("scatter", "window_dims = [0, 1]", "window_dims = [1, 0]", "(scatter_c10)"),
    ("scatter", "inserted_window_dims = [0, 1]", "input_batching_dims = [1, 0]", "(scatter_c12)"),
    ("scatter", "operand_dims = [0, 1]", "operand_dims = [0, 2]", "(scatter_c21)"),
    ("map", "0, 1", "1, 0", "(map_c3)"),
    ("reduce", "%f", "%m", "(reduce_i2)"),
    ("reduce", "%f", "%v", "(reduce_c6)"),
    ("reduce_window", "%f", "%v", "(reduce_window_i2)"),
    ("reduce", "i64: 0", "i64: 0, 0", "(reduce_c5)"),
    ("reduce_window", "window_dimensions", "window_strides", "(reduce_window_c4)"),
    ("reduce_window", "i64: 1", "i64: 0", "(reduce_window_c5)"),
    ("select_and_scatter", "(%v, %v", "(%v, %p", "(select_and_scatter_c1)"),
    ("select_and_scatter", "%f", "%v", "(select_and_scatter_i3)"),
    ("dot_general", f"{DEFAULT}]", f"{DEFAULT}, {DEFAULT}]", "(dot_general_c11)"),
    ("dot_general", "DEFAULT>]", "HIGH>]", "(dot_general_c21)"),
    ("dot_general", "DEFAULT>]", "LOW>]", "there is no precision LOW"),
    ("dot_general", "lhs_precision_type = f32", "lhs_precision_type = i8", "(dot_general_i8)"),
    ("dot_general", "rhs_precision_type = f32", "rhs_precision_type = i8", "(dot_general_i9)"),
    ("dot_general", "accumulation_type = f32", "accumulation_type = i8", "(dot_general_i10)"),
    ("dot_general", "lhs_component_count = 1", "lhs_component_count = 0", "(dot_general_c22)"),
    ("dot_general", "rhs_component_count = 1", "rhs_component_count = 0", "(dot_general_c23)"),
    ("dot_general", "operations = 1", "operations = 0", "(dot_general_c24)"),
    ("tanh", "TOLERANCE", "HIGHEST", "cannot have tolerances"),
    ("tanh", "9", "-9", "must not be negative"),
    ("all_reduce", "[0, 1]", "[0, 2]", "(all_reduce_c3)"),
    ("all_reduce", "[0, 1]", "[1, 1]", "(all_reduce_c1)"),
    ("all_reduce", "[[0, 1]]> : i64[1x2]", "> : i64[0x0]", "(all_reduce_c2)"),
    ("all_reduce", "handle = 1", "handle = 0", "(all_reduce_c4)"),
    ("all_reduce", f"{GROUPS},", "", "replica_groups is missing"),
    ("all_gather", "[0, 1]", "[0, -1]", "(all_gather_c4)"),
    ("all_gather", "handle = 1", "handle = -1", "(all_gather_c5)"),
    ("all_to_all", "[[0, 1]]> : i64[1x2]", "> : i64[0x2]", "(all_to_all_c8)"),
    ("collective_broadcast", "%v", "", "(collective_broadcast_c3)"),
    ("collective_permute", "source_target_pairs", "my.pairs", "source_target_pairs is missing"),
    ("send", "type = 1", "type = 2", "(send_c5)"),
    ("recv", "1>}", "1>, is_host_transfer = true}", "(recv_c5)"),
    ("infeed", "[[0]]", "[0]", "layout must have a list"),
    ("infeed", "!stablehlo.token", "f32[]", "and then one token"),
    ("async_start", "stablehlo.ret", "%d = stablehlo.abs %a : f32[2] stablehlo.ret", "_c1)"),
    ("async_start", "slice %a [0:2]", "abs %a", "(async_start_c2)"),
    ("composite", "my.op", "op", "(composite_c1)"),
    ("custom_call", f", result_layouts = [{ROW}]", "", "need each other"),
    ("custom_call", f"[{ROW}],", "[],", "operand_layouts must order"),
    ("custom_call", f"[{ROW}]}}", "[]}", "result_layouts must order"),
    ("custom_call", '""', "{a}", "and else a string"),
]


def module_of(name, text):
    """The operands' types are filled in, and `f32[2x2]` is short for a tensor."""
    types = ARGUMENTS | {"one": "i32[]"}
    operands = ", ".join(types[x] for x in re.findall(r"%(\w+)", text.partition(")")[0]))
    op, _, results = text.rpartition(" -> ")
    text = f"""func.func private @nothing() {{ return }}
      func.func @main({", ".join(f"%{x}: {type}" for x, type in ARGUMENTS.items())}) {{
        %one = stablehlo.constant dense<1> : i32[]
        "stablehlo.{name}"{op} : ({operands}) -> {results}
        return }}"""
    pattern = r"\b(u?i\d+|f\d+|index|complex<f32>)\[([\dx]*)\]"
    return re.sub(pattern, lambda m: f"tensor<{m[2]}{'x' * bool(m[2])}{m[1]}>", text)


def refusal(name, old, new):
    assert OPS[name].count(old) == 1
    with pytest.raises((xhlo.InvalidProgramError, xhlo.ParseError)) as caught:
        xhlo.parse(module_of(name, OPS[name].replace(old, new)))
    return caught.value


@pytest.mark.parametrize("name", OPS)
def test_the_unedited_op_is_valid(name):
    xhlo.parse(module_of(name, OPS[name]))


@pytest.mark.parametrize(("name", "old", "new", "message"), EDITS, ids=[x[3] for x in EDITS])
def test_an_edit_is_refused(name, old, new, message):
    error = refusal(name, old, new)
    assert message in error.message and error.place.line >= 4


def test_every_constraint_has_an_edit():
    seen = {refusal(*edit[:3]).message.partition(" (")[0] for edit in EDITS}
    assert {each.message for listed in CONSTRAINTS.values() for each in listed} <= seen


def test_mhlo_is_more_lenient():
    text = module_of("abs", "(%u) -> ui32[2]")
    xhlo.parse(text.replace("stablehlo.abs", "mhlo.abs"))


def test_the_struct_of_a_discardable_attribute_is_not_the_ops_own():
    xhlo.parse("module attributes {my.dims = #stablehlo.dot<lhs_batching_dimensions = [0]>} {}")


def test_a_declaration_matters_only_if_it_is_called():
    text = "func.func private @f()\nfunc.func @main() {\n%s return }"
    xhlo.compile(text % "", "interpreter")()
    with pytest.raises(xhlo.UnsupportedError, match=r":3:1: .* @f has no body"):
        xhlo.parse(text % "call @f() : () -> ()")
