// RUN: hlo-opt %s --split-input-file | filecheck %s
// tests/frontend/stablehlo also reads each section in the generic syntax, and with typos.

// Each short form of the types of an element-wise op is read.
func.func @main(%x: tensor<2xf32>, %p: tensor<i1>, %low: tensor<f32>) -> tensor<2xi1> {
  %0 = stablehlo.add %x, %x : tensor<2xf32>
  %1 = stablehlo.complex %0, %x : tensor<2xcomplex<f32>>
  %2 = stablehlo.abs %1 : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
  %3 = chlo.erf_inv %2 : tensor<2xf32> -> tensor<2xf32>
  %4 = chlo.zeta %3, %x : tensor<2xf32>, tensor<2xf32> -> tensor<2xf32>
  %5 = stablehlo.select %p, %4, %x : tensor<i1>, tensor<2xf32>
  %6 = stablehlo.clamp %low, %5, %x : (tensor<f32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %7 = stablehlo.reduce_precision %6, format = e5m10 : tensor<2xf32>
  %8 = stablehlo.exponential %7 {result_accuracy = #stablehlo.result_accuracy<ulps = 2, mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : tensor<2xf32>
  %9 = stablehlo.compare LT, %8, %x, TOTALORDER : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
  return %9 : tensor<2xi1>
}
// CHECK: hlo.add %x, %x : tensor<2xf32>
// CHECK: hlo.erf_inv
// CHECK: hlo.zeta
// CHECK: %[[P:.*]] = hlo.broadcast %p : tensor<2xi1>
// CHECK: hlo.select %[[P]],
// CHECK: %[[LOW:.*]] = hlo.broadcast %low : tensor<2xf32>
// CHECK: hlo.clamp %[[LOW]],
// CHECK: exponent_bits = 5 mantissa_bits = 10
// CHECK: direction = "LT" total_order = true

// -----
// The keywords of ops that move data reach the right settings.
func.func @main(%x: tensor<4x6xi32>, %i: tensor<i32>) -> tensor<2x2xf32> {
  %0 = stablehlo.slice %x [1:4, 0:6:2] : (tensor<4x6xi32>) -> tensor<3x3xi32>
  %1 = stablehlo.pad %0, %i, low = [1, -1], high = [0, 2], interior = [0, 1] : (tensor<3x3xi32>, tensor<i32>) -> tensor<4x6xi32>
  %2 = stablehlo.transpose %1, dims = [1, 0] : (tensor<4x6xi32>) -> tensor<6x4xi32>
  %3 = stablehlo.reverse %2, dims = [1] : tensor<6x4xi32>
  %4 = stablehlo.iota dim = 1 : tensor<6x1xi32>
  %5 = stablehlo.concatenate %3, %4, dim = 1 : (tensor<6x4xi32>, tensor<6x1xi32>) -> tensor<6x5xi32>
  %6 = stablehlo.get_dimension_size %5, dim = 1 : (tensor<6x5xi32>) -> tensor<i32>
  %7 = stablehlo.dynamic_update_slice %5, %0, %i, %6 : (tensor<6x5xi32>, tensor<3x3xi32>, tensor<i32>, tensor<i32>) -> tensor<6x5xi32>
  %8 = stablehlo.dynamic_slice %7, %i, %i, sizes = [1, 2] : (tensor<6x5xi32>, tensor<i32>, tensor<i32>) -> tensor<1x2xi32>
  %9 = stablehlo.reshape %8 : (tensor<1x2xi32>) -> tensor<2xi32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0] : (tensor<2xi32>) -> tensor<2x2xi32>
  %11 = stablehlo.bitcast_convert %10 : (tensor<2x2xi32>) -> tensor<2x2xf32>
  return %11 : tensor<2x2xf32>
}
// CHECK: hlo.slice %x starts = [1, 0] limits = [4, 6] strides = [1, 2]
// CHECK: low = [1, -1] high = [0, 2] interior = [0, 1]
// CHECK: hlo.transpose {{.*}} dimensions = [1, 0]
// CHECK: hlo.reverse {{.*}} dimensions = [1]
// CHECK: hlo.iota iota_dimension = 1
// CHECK: hlo.concatenate {{.*}} dimension = 1
// CHECK: hlo.constant s32<5>
// CHECK: hlo.dynamic_slice {{.*}} sizes = [1, 2]
// CHECK: hlo.broadcast {{.*}} dimensions = [0]

// -----
// A dot keeps its wider result type, and drops its precision and algorithm.
func.func @main(%a: tensor<2x3x4xbf16>, %b: tensor<4x2x5xbf16>) -> tensor<2x3x5xf32> {
  %0 = stablehlo.dot_general %a, %b, batching_dims = [0] x [1], contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT],
      algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1,
                   rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false>
      : (tensor<2x3x4xbf16>, tensor<4x2x5xbf16>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}
// CHECK: hlo.dot %a, %b algorithm = "dot_tf32_tf32_f32" lhs_batch_dims = [0] lhs_contracting_dims = [2] rhs_batch_dims = [1] rhs_contracting_dims = [0] : tensor<2x3x5xf32>

// -----
// A convolution's labels become lists of dimensions, and the raw form gives the same.
func.func @main(%x: tensor<4x9x1xf32>, %w: tensor<2x6x3xf32>) -> (tensor<8x1x6xf32>, tensor<7x1x6xf32>) {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [f, 0, b]x[i, o, 0]->[0, b, f],
      window = {stride = [2], pad = [[1, 2]], lhs_dilate = [2], rhs_dilate = [2], reverse = [true]}
      {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (tensor<4x9x1xf32>, tensor<2x6x3xf32>) -> tensor<8x1x6xf32>
  %1 = "stablehlo.convolution"(%x, %w) {batch_group_count = 1 : i64, feature_group_count = 2 : i64, dimension_numbers = #stablehlo.conv<raw
      input_batch_dimension = 2, input_feature_dimension = 0, input_spatial_dimensions = [1],
      kernel_input_feature_dimension = 0, kernel_output_feature_dimension = 1, kernel_spatial_dimensions = [2],
      output_batch_dimension = 1, output_feature_dimension = 2, output_spatial_dimensions = [0]>}
      : (tensor<4x9x1xf32>, tensor<2x6x3xf32>) -> tensor<7x1x6xf32>
  return %0, %1 : tensor<8x1x6xf32>, tensor<7x1x6xf32>
}
// CHECK: hlo.convolution %x, %w strides = [2] low = [1] high = [2] base_dilations = [2] window_dilations = [2]
// CHECK-SAME: lhs_dims = [2, 0, 1] rhs_dims = [1, 0, 2] result_dims = [1, 2, 0] reversed = [0] feature_group_count = 2
// CHECK: lhs_dims = [2, 0, 1] rhs_dims = [1, 0, 2] result_dims = [1, 2, 0] feature_group_count = 2

// -----
// A reducer lists its arguments by input; the region takes all accumulators first.
func.func @main(%x: tensor<3xf32>, %y: tensor<3xi32>, %a: tensor<f32>, %b: tensor<i32>) -> (tensor<i32>, tensor<f32>) {
  %0:2 = stablehlo.reduce(%x init: %a), (%y init: %b) across dimensions = [0] : (tensor<3xf32>, tensor<3xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
   reducer(%xl: tensor<f32>, %xr: tensor<f32>) (%yl: tensor<i32>, %yr: tensor<i32>) {
    stablehlo.return %xr, %yl : tensor<f32>, tensor<i32>
  }
  %1 = stablehlo.reduce(%x init: %0#0) applies stablehlo.maximum across dimensions = [0] : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
  return %0#1, %1 : tensor<i32>, tensor<f32>
}
// CHECK: hlo.reduce %x, %y, %a, %b
// CHECK-SAME: (%xl{{ ?}}: tensor<f32>, %yl{{ ?}}: tensor<i32>, %xr{{ ?}}: tensor<f32>, %yr{{ ?}}: tensor<i32>)
// CHECK: hlo.reduce %x,
// CHECK-NEXT: hlo.maximum

// -----
// Windows default to ones, a sort to the last dimension, and index_vector_dim to zero.
func.func @main(%x: tensor<4xf32>, %zero: tensor<f32>, %i: tensor<1xi32>) -> tensor<f32> {
  %0 = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 3>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }) : (tensor<4xf32>, tensor<f32>) -> tensor<2xf32>
  %1 = "stablehlo.select_and_scatter"(%x, %0, %zero) <{window_dimensions = array<i64: 2>, window_strides = array<i64: 2>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }) : (tensor<4xf32>, tensor<2xf32>, tensor<f32>) -> tensor<4xf32>
  %2 = "stablehlo.sort"(%1) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }) : (tensor<4xf32>) -> tensor<4xf32>
  %3 = "stablehlo.scatter"(%2, %i, %zero) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }) : (tensor<4xf32>, tensor<1xi32>, tensor<f32>) -> tensor<4xf32>
  %4 = "stablehlo.gather"(%3, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0]>, slice_sizes = array<i64: 1>}> : (tensor<4xf32>, tensor<1xi32>) -> tensor<f32>
  return %4 : tensor<f32>
}
// CHECK: hlo.reduce_window %x, %zero strides = [1] low = [0] high = [0] base_dilations = [1] window_dilations = [1] window = [3]
// CHECK: hlo.select_and_scatter {{.*}} strides = [2]
// CHECK: hlo.sort {{.*}} dimension = 0
// CHECK: hlo.scatter {{.*}} index_vector_dim = 0
// CHECK: hlo.gather {{.*}} index_vector_dim = 0

// -----
// Regions see the values around them, and may reuse the names of their siblings.
func.func @main(%x: tensor<i32>, %p: tensor<i1>) -> tensor<i32> {
  %0 = stablehlo.while(%i = %x) : tensor<i32> attributes {note}
  cond {
    stablehlo.return %p : tensor<i1>
  } do {
    %1 = "stablehlo.case"(%i) ({
      %2 = "stablehlo.if"(%p) ({
        stablehlo.return %x : tensor<i32>
      }, {
        stablehlo.return %i : tensor<i32>
      }) : (tensor<i1>) -> tensor<i32>
      stablehlo.return %2 : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    stablehlo.return %1 : tensor<i32>
  }
  %1 = "stablehlo.map"(%0) <{dimensions = array<i64>}> ({
  ^bb0(%i: tensor<i32>):
    stablehlo.return %i : tensor<i32>
  }) : (tensor<i32>) -> tensor<i32>
  return %1 : tensor<i32>
}
// CHECK: hlo.while %x
// CHECK-NEXT: hlo.return %p
// CHECK: hlo.conditional %i
// CHECK-NEXT: hlo.conditional %p
// CHECK-NEXT: hlo.return %x
// CHECK: hlo.map

// -----
// Tuples, tokens and barriers, also with no operands.
!pair = tuple<tensor<f32>, !stablehlo.token>
func.func @main(%x: tensor<f32>) -> (!stablehlo.token, tuple<>) {
  %0 = stablehlo.create_token : !stablehlo.token
  %1 = stablehlo.after_all %0, %0 : !stablehlo.token
  %2:2 = stablehlo.optimization_barrier %x, %1 : tensor<f32>, !stablehlo.token
  stablehlo.optimization_barrier()
  %3 = stablehlo.tuple %2#0, %2#1 : !pair
  %4 = stablehlo.get_tuple_element %3[1] : (!pair) -> !stablehlo.token
  %5 = stablehlo.tuple : tuple<>
  return %4, %5 : !stablehlo.token, tuple<>
}
// CHECK: hlo.after_all : !hlo.token
// CHECK: hlo.opt_barrier %x,
// CHECK-NEXT: hlo.tuple
// CHECK-NEXT: hlo.get_tuple_element {{.*}} index = 1

// -----
// The only public function is the entry, and a composite calls its decomposition.
module @model attributes {mhlo.num_replicas = 1 : i32} {
  func.func private @"twice over"(%x: tensor<f32>) -> tensor<f32> {
    return %x : tensor<f32>
  }
  func.func @forward(%x: tensor<f32>) -> (tensor<f32> {jax.result_info = "y"}) {
    %0 = call @"twice over"(%x) : (tensor<f32>) -> tensor<f32>
    %1 = stablehlo.composite "my.op" %0 {composite_attributes = {n = 2 : i32}, decomposition = @"twice over"} : (tensor<f32>) -> tensor<f32>
    return %1 : tensor<f32>
  }
}
// CHECK: func.func @forward
// CHECK-NEXT: hlo.call %x callee = "twice over"
// CHECK-NEXT: hlo.call {{.*}} callee = "twice over"

// -----
// Linear algebra, transforms, batch norms and random numbers keep their settings.
func.func @main(%m: tensor<2x2xf32>, %v: tensor<2xf32>, %s: tensor<f32>, %state: tensor<2xui64>) -> tensor<5xui32> {
  %0 = stablehlo.cholesky %m, lower = true : tensor<2x2xf32>
  %1 = "stablehlo.triangular_solve"(%0, %m) <{left_side = true, lower = true, transpose_a = #stablehlo<transpose ADJOINT>, unit_diagonal = false}> : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = stablehlo.fft %1, type = RFFT, length = [2] : (tensor<2x2xf32>) -> tensor<2x2xcomplex<f32>>
  %3:3 = "stablehlo.batch_norm_training"(%m, %v, %v) <{epsilon = 0.5 : f32, feature_index = 1 : i64}> : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %4 = "stablehlo.batch_norm_inference"(%m, %v, %v, %3#1, %3#2) <{epsilon = 0x3E800000 : f32, feature_index = 0 : i64}> : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  %5:3 = "stablehlo.batch_norm_grad"(%m, %v, %v, %v, %4) <{epsilon = 0.0 : f32, feature_index = 0 : i64}> : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %6 = stablehlo.constant dense<3> : tensor<2xi64>
  %7 = stablehlo.rng %s, %s, %6, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<2xi64>) -> tensor<3x3xf32>
  %next, %bits = stablehlo.rng_bit_generator %state, algorithm = PHILOX : (tensor<2xui64>) -> (tensor<2xui64>, tensor<5xui32>)
  return %bits : tensor<5xui32>
}
// CHECK: hlo.cholesky %m lower = true
// CHECK: left_side = true lower = true transpose_a = "ADJOINT"
// CHECK: fft_type = "RFFT" fft_length = [2]
// CHECK: hlo.batch_norm_training %m, %v, %v epsilon = 0.5 feature_index = 1
// CHECK: epsilon = 0.25 feature_index = 0
// CHECK: hlo.batch_norm_grad
// CHECK: distribution = "normal" : tensor<3x3xf32>
// CHECK: hlo.rng_bit_generator %state algorithm = "philox"

// -----
// A custom call keeps its configuration as text, and the layouts of its arrays.
func.func @main(%x: tensor<2x3xf32>, %t: !stablehlo.token) -> tensor<2x3xf32> {
  %0 = stablehlo.custom_call @solve(%t, %x) {api_version = 4 : i32, backend_config = {uplo = 76 : ui8}, has_side_effect = true,
      operand_layouts = [dense<> : tensor<0xindex>, dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[1, 0]> : tensor<2xindex>]}
      : (!stablehlo.token, tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = stablehlo.custom_call @ffi(%0) {backend_config = "", mhlo.backend_config = {n = 1 : i64}} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %2 = stablehlo.custom_call @plain(%1) {backend_config = "a\62c"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %2 : tensor<2x3xf32>
}
// CHECK: target = "solve" config = "{uplo = 76 : ui8}" has_side_effect = true operand_layouts = {{\[\[}}0, 1]] result_layouts = {{\[\[}}1, 0]]
// CHECK: target = "ffi" config = "{n = 1 : i64}"
// CHECK: target = "plain" config = "abc"

// -----
// Custom calls that spell an op become that op.
func.func @main(%x: tensor<4xf32>) -> tensor<1xf32> {
  %0 = stablehlo.custom_call @mhlo.erf(%x) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (tensor<4xf32>) -> tensor<4xf32>
  %1:2 = stablehlo.custom_call @mhlo.topk(%0) {mhlo.attributes = {k = 3 : i64, largest = false}} : (tensor<4xf32>) -> (tensor<3xf32>, tensor<3xi32>)
  %2:2 = stablehlo.custom_call @TopK(%1#0) : (tensor<3xf32>) -> (tensor<2xf32>, tensor<2xi32>)
  %values, %indices = chlo.top_k(%2#0, k = 1) : tensor<2xf32> -> (tensor<1xf32>, tensor<1xi32>)
  return %values : tensor<1xf32>
}
// CHECK: hlo.erf %x
// CHECK-NEXT: hlo.topk {{.*}} k = 3 largest = false
// CHECK-NEXT: hlo.topk {{.*}} k = 2 :
// CHECK-NEXT: hlo.topk {{.*}} k = 1 :

// -----
// Sharding over one device leaves no trace.
module {
  sdy.mesh @mesh = <["x"=1]>
  func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<4xf32> {
    %0 = sdy.sharding_constraint %x <@mesh, [{"x", ?}]> : tensor<4xf32>
    %1 = stablehlo.custom_call @Sharding(%0) {mhlo.sharding = "{replicated}"} : (tensor<4xf32>) -> tensor<4xf32>
    sdy.sharding_group %1 group_id=0 : tensor<4xf32>
    %2 = sdy.manual_computation(%1) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%y: tensor<4xf32>) {
      %3 = stablehlo.negate %y : tensor<4xf32>
      sdy.return %3 : tensor<4xf32>
    } : (tensor<4xf32>) -> tensor<4xf32>
    %4 = sdy.named_computation<"f">(%2) (%y: tensor<4xf32>) {
      sdy.return %y : tensor<4xf32>
    } : (tensor<4xf32>) -> tensor<4xf32>
    return %4 : tensor<4xf32>
  }
}
// CHECK: func.func @main
// CHECK-NEXT: hlo.copy %x attributes {{.*}}shardy = "<@mesh,
// CHECK-NEXT: hlo.copy {{.*}}sharding = "{replicated}"
// CHECK-NEXT: %[[Y:.*]] = hlo.negate
// CHECK-NEXT: func.return %[[Y]]

// -----
// A device knows its number.
func.func @main() -> tensor<ui32> {
  %0 = stablehlo.replica_id : tensor<ui32>
  return %0 : tensor<ui32>
}
// CHECK: hlo.replica_id

// -----
// A scan becomes a loop.
func.func @main(%x: tensor<4x3xf32>, %start: tensor<3xf32>) -> tensor<4x3xf32> {
  %0:2 = chlo.scan(%x) inits (%start) dimension=0 attributes {is_reverse = true} {
  ^bb0(%row: tensor<3xf32>, %carry: tensor<3xf32>):
    stablehlo.return %carry, %row : tensor<3xf32>, tensor<3xf32>
  } : (tensor<4x3xf32>, tensor<3xf32>) -> (tensor<4x3xf32>, tensor<3xf32>)
  return %0#0 : tensor<4x3xf32>
}
// CHECK: hlo.while
// CHECK: hlo.dynamic_slice %x,
// CHECK: hlo.dynamic_update_slice

// -----
// MHLO is read too, with dense literals where StableHLO has arrays.
func.func @main(%x: tensor<4x4xf32>) -> tensor<2x2xf32> {
  %0 = "mhlo.slice"(%x) {start_indices = dense<0> : tensor<2xi64>, limit_indices = dense<[4, 2]> : tensor<2xi64>, strides = dense<[2, 1]> : tensor<2xi64>} : (tensor<4x4xf32>) -> tensor<2x2xf32>
  %1 = mhlo.copy %0 : tensor<2x2xf32>
  %2 = "mhlo.fusion"(%1) <{fusion_kind = #mhlo<fusion_kind kLoop>}> ({
  ^bb0(%y: tensor<2x2xf32>):
    %3 = mhlo.erf %y : tensor<2x2xf32>
    mhlo.return %3 : tensor<2x2xf32>
  }) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}
// CHECK: hlo.slice %x starts = [0, 0] limits = [4, 2] strides = [2, 1]
// CHECK-NEXT: hlo.fusion
// CHECK-NEXT: hlo.erf

// -----
// Constant sizes settle the dimensions that the types leave open.
func.func @main(%x: tensor<6xf32>) -> tensor<?x?xf32> {
  %sizes = stablehlo.constant dense<[2, 3]> : tensor<2xi32>
  %0 = stablehlo.dynamic_reshape %x, %sizes : (tensor<6xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  %1 = stablehlo.dynamic_iota %sizes, dim = 1 : (tensor<2xi32>) -> tensor<?x?xf32>
  %2 = stablehlo.add %0, %1 : tensor<?x?xf32>
  return %2 : tensor<?x?xf32>
}
// CHECK: func.func @main({{.*}}) -> tensor<2x3xf32>
// CHECK: hlo.reshape %x : tensor<2x3xf32>
// CHECK: hlo.iota iota_dimension = 1 : tensor<2x3xf32>

// -----
// A donor takes the first result of its type that no alias claims. Tuples count by their arrays.
func.func @main(%t: tuple<tensor<i1>, tensor<i1>>, %a: tensor<f32> {jax.buffer_donor = true},
                %b: tensor<f32> {tf.aliasing_output = 0 : i32}, %c: tensor<i8> {jax.buffer_donor = true}) -> (tensor<f32>, tensor<f32>) {
  return %a, %b : tensor<f32>, tensor<f32>
}
// CHECK: hlo.donated = #hlo.setting<{{\[\[}}2, 1], [3, 0]]>

// -----
// A resource that the printer left out is an elided constant.
func.func @main() -> tensor<99xf32> {
  %0 = stablehlo.constant dense_resource<__elided__> : tensor<99xf32>
  return %0 : tensor<99xf32>
}
// CHECK: hlo.elided_constant : tensor<99xf32>
