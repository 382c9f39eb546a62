// RUN: not hlo-opt %s --split-input-file 2>&1 | filecheck %s
// Every op's verifier refuses something, and says why.

// CHECK: error: hlo.subtract: subtract is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.subtract %x, %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.divide: divide is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.divide %x, %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.remainder: remainder is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.remainder %x, %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.power: power is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.power %x, %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.and: and is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.and %x, %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.or: or is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.or %x, %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.xor: xor is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.xor %x, %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.shift_left: shift-left is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.shift_left %x, %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.shift_right_arithmetic: shift-right-arithmetic is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.shift_right_arithmetic %x, %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.shift_right_logical: shift-right-logical is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.shift_right_logical %x, %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.mulhi: mulhi is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.mulhi %x, %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.negate: negate is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.negate %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.sign: sign is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.sign %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.not: not is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.not %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.popcnt: popcnt is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.popcnt %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.count_leading_zeros: count-leading-zeros is not defined on f32
func.func @f(%x: tensor<f32>) {
  hlo.count_leading_zeros %x : tensor<f32>
  return
}

// -----
// CHECK: error: hlo.abs: abs is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.abs %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.real: real is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.real %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.imag: imag is not defined on pred
func.func @f(%x: tensor<i1>) {
  hlo.imag %x : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.floor: floor is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.floor %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.ceil: ceil is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.ceil %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.round_nearest_afz: round-nearest-afz is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.round_nearest_afz %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.round_nearest_even: round-nearest-even is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.round_nearest_even %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.next_after: next-after is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.next_after %x, %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.sqrt: sqrt is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.sqrt %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.rsqrt: rsqrt is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.rsqrt %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.cbrt: cbrt is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.cbrt %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.exp2: exp2 is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.exp2 %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.log2: log2 is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.log2 %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.fma: fma is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.fma %x, %x, %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.exponential: exponential is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.exponential %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.exponential_minus_one: exponential-minus-one is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.exponential_minus_one %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.log: log is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.log %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.log_plus_one: log-plus-one is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.log_plus_one %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.logistic: logistic is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.logistic %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.sine: sine is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.sine %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.cosine: cosine is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.cosine %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.tan: tan is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.tan %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.asin: asin is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.asin %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.acos: acos is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.acos %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.atan: atan is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.atan %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.sinh: sinh is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.sinh %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.cosh: cosh is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.cosh %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.tanh: tanh is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.tanh %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.asinh: asinh is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.asinh %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.acosh: acosh is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.acosh %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.atanh: atanh is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.atanh %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.atan2: atan2 is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.atan2 %x, %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.erf: erf is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.erf %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.erfc: erfc is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.erfc %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.erf_inv: erf-inv is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.erf_inv %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.lgamma: lgamma is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.lgamma %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.digamma: digamma is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.digamma %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.bessel_i1e: bessel-i1e is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.bessel_i1e %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.zeta: zeta is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.zeta %x, %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.polygamma: polygamma is not defined on s32
func.func @f(%x: tensor<i32>) {
  hlo.polygamma %x, %x : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.add: operand shapes f32[4,8] and f32[8,4] differ
func.func @f(%x: tensor<4x8xf32>, %y: tensor<8x4xf32>) {
  hlo.add %x, %y : tensor<4x8xf32>
  return
}

// -----
// CHECK: error: hlo.multiply: element types of f32[4] and f16[4] differ
func.func @f(%x: tensor<4xf32>, %y: tensor<4xf16>) {
  hlo.multiply %x, %y : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.maximum: the result is declared as f32[5], but is f32[4]
func.func @f(%x: tensor<4xf32>) {
  hlo.maximum %x, %x : tensor<5xf32>
  return
}

// -----
// CHECK: error: hlo.minimum: expected the operands (lhs, rhs), found 1
func.func @f(%x: tensor<4xf32>) {
  hlo.minimum %x : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.negate: tensor<?xf32> is not a type of HLO
builtin.module attributes {hlo.symbolic = #hlo.setting<[]>} {
  func.func @f(%x: tensor<?xf32>) {
    hlo.negate %x : tensor<?xf32>
    return
  }
}

// -----
// CHECK: tensor<?xf32> needs a module marked hlo.symbolic
builtin.module {
  func.func @f(%x: tensor<?xf32>) {
    return
  }
}

// -----
// CHECK: error: hlo.compare: direction must be one of EQ, NE, LT, LE, GT, GE
func.func @f(%x: tensor<4xf32>) {
  hlo.compare %x, %x direction = "LESS" : tensor<4xi1>
  return
}

// -----
// CHECK: error: hlo.compare: property 'direction' expected in operation 'hlo.compare'
func.func @f(%x: tensor<4xf32>) {
  hlo.compare %x, %x : tensor<4xi1>
  return
}

// -----
// CHECK: error: hlo.compare: direction cannot be 1
func.func @f(%x: tensor<4xf32>) {
  hlo.compare %x, %x direction = 1 : tensor<4xi1>
  return
}

// -----
// CHECK: error: hlo.is_finite: is-finite is not defined on s32
func.func @f(%x: tensor<4xi32>) {
  hlo.is_finite %x : tensor<4xi1>
  return
}

// -----
// CHECK: error: hlo.complex: there is no complex type with f16 parts
func.func @f(%x: tensor<4xf16>) {
  hlo.complex %x, %x : tensor<4xcomplex<f32>>
  return
}

// -----
// CHECK: error: hlo.convert: the result is declared as s32[2], but is s32[4]
func.func @f(%x: tensor<4xf32>) {
  hlo.convert %x : tensor<2xi32>
  return
}

// -----
// CHECK: error: hlo.stochastic_convert: the random bits are u8, expected u32
func.func @f(%x: tensor<4xf32>, %r: tensor<4xui8>) {
  hlo.stochastic_convert %x, %r : tensor<4xi8>
  return
}

// -----
// CHECK: error: hlo.bitcast_convert: cannot read f32[4] as f64
func.func @f(%x: tensor<4xf32>) {
  hlo.bitcast_convert %x : tensor<f64>
  return
}

// -----
// CHECK: error: hlo.select: the predicate is f32[4], not pred
func.func @f(%x: tensor<4xf32>) {
  hlo.select %x, %x, %x : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.clamp: operand shapes f32[] and f32[4] differ
func.func @f(%x: tensor<4xf32>, %y: tensor<f32>) {
  hlo.clamp %y, %x, %y : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.reduce_precision: exponent_bits must be at least 1
func.func @f(%x: tensor<4xf32>) {
  hlo.reduce_precision %x exponent_bits = 0 mantissa_bits = 1 : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.map: the computation takes s32[], expected f32[]
func.func @f(%x: tensor<4xf32>) {
  hlo.map %x : tensor<4xf32> (%a: tensor<i32>) { hlo.return %a }
  return
}

// -----
// CHECK: error: hlo.constant: the literal does not fit f32[3]
func.func @f() {
  hlo.constant f32<1.0, 2.0> : tensor<3xf32>
  return
}

// -----
// CHECK: error: hlo.constant: a pred must be 0 or 1
func.func @f() {
  hlo.constant pred<"0x02"> : tensor<i1>
  return
}

// -----
// CHECK: error: hlo.elided_constant: tensor<2xindex> is not a type of HLO
func.func @f() {
  hlo.elided_constant : tensor<2xindex>
  return
}

// -----
// CHECK: error: hlo.iota: iota_dimension [1] must lie in [0, 1)
func.func @f() {
  hlo.iota iota_dimension = 1 : tensor<3xi32>
  return
}

// -----
// CHECK: error: hlo.copy: the result is declared as f16[4], but is f32[4]
func.func @f(%x: tensor<4xf32>) {
  hlo.copy %x : tensor<4xf16>
  return
}

// -----
// CHECK: error: hlo.broadcast: cannot broadcast f32[4] to f32[3,4]
func.func @f(%x: tensor<4xf32>) {
  hlo.broadcast %x dimensions = [0] : tensor<3x4xf32>
  return
}

// -----
// CHECK: error: hlo.reshape: cannot reshape f32[4] to f32[5]
func.func @f(%x: tensor<4xf32>) {
  hlo.reshape %x : tensor<5xf32>
  return
}

// -----
// CHECK: error: hlo.transpose: dimensions [0, 0] has a repeat
func.func @f(%x: tensor<2x3xf32>) {
  hlo.transpose %x dimensions = [0, 0] : tensor<2x2xf32>
  return
}

// -----
// CHECK: error: hlo.reverse: dimensions [-1] must lie in [0, 1)
func.func @f(%x: tensor<4xf32>) {
  hlo.reverse %x dimensions = [-1] : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.slice: [2:5:1] is not a slice of a dimension of size 4
func.func @f(%x: tensor<4xf32>) {
  hlo.slice %x starts = [2] limits = [5] strides = [1] : tensor<3xf32>
  return
}

// -----
// CHECK: error: hlo.bitcast: f32[4] and f16[4] differ in size
func.func @f(%x: tensor<4xf32>) {
  hlo.bitcast %x operand_layout = [0] result_layout = [0] : tensor<4xf16>
  return
}

// -----
// CHECK: error: hlo.concatenate: cannot join f32[2,3] and f32[2,4] along 0
func.func @f(%x: tensor<2x3xf32>, %y: tensor<2x4xf32>) {
  hlo.concatenate %x, %y dimension = 0 : tensor<4x3xf32>
  return
}

// -----
// CHECK: error: hlo.pad: the padding leaves a negative size: [-1]
func.func @f(%x: tensor<4xf32>, %y: tensor<f32>) {
  hlo.pad %x, %y low = [-5] high = [0] interior = [0] : tensor<0xf32>
  return
}

// -----
// CHECK: error: hlo.dynamic_slice: a slice of size [5] does not fit in f32[4]
func.func @f(%x: tensor<4xf32>, %i: tensor<i32>) {
  hlo.dynamic_slice %x, %i sizes = [5] : tensor<5xf32>
  return
}

// -----
// CHECK: error: hlo.dynamic_update_slice: a start index is f32[], not an integer scalar
func.func @f(%x: tensor<4xf32>, %i: tensor<f32>) {
  hlo.dynamic_update_slice %x, %x, %i : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.gather: slice size 2 in dimension 0 must be 0 to 1
func.func @f(%x: tensor<2x3xf32>, %i: tensor<2x1xi32>) {
  hlo.gather %x, %i offset_dims = [1] collapsed_slice_dims = [0] start_index_map = [0] index_vector_dim = 1 slice_sizes = [2, 3] : tensor<2x3xf32>
  return
}

// -----
// CHECK: error: hlo.scatter: updates f32[2,3] do not fit indices s32[5,1] and operand f32[2,3]
func.func @f(%x: tensor<2x3xf32>, %i: tensor<5x1xi32>) {
  hlo.scatter %x, %i, %x update_window_dims = [1] inserted_window_dims = [0] scatter_dims_to_operand_dims = [0] index_vector_dim = 1 : tensor<2x3xf32> (%a: tensor<f32>, %b: tensor<f32>) { hlo.return %b }
  return
}

// -----
// CHECK: error: hlo.reduce: the reducer takes f32[], expected f32[], f32[]
func.func @f(%x: tensor<4xf32>, %y: tensor<f32>) {
  hlo.reduce %x, %y dimensions = [0] : tensor<f32> (%a: tensor<f32>) { hlo.return %a }
  return
}

// -----
// CHECK: error: hlo.reduce_window: window [0] must be positive
func.func @f(%x: tensor<4xf32>, %y: tensor<f32>) {
  hlo.reduce_window %x, %y strides = [2] low = [1] high = [0] base_dilations = [1] window_dilations = [1] window = [0] : tensor<4xf32> (%a: tensor<f32>, %b: tensor<f32>) { hlo.return %b }
  return
}

// -----
// CHECK: error: hlo.select_and_scatter: the source is f32[4], but the windows number [2]
func.func @f(%x: tensor<4xf32>, %y: tensor<f32>, %p: tensor<i1>) {
  hlo.select_and_scatter %x, %x, %y strides = [2] low = [1] high = [0] base_dilations = [1] window_dilations = [1] window = [3] : tensor<4xf32> (%a: tensor<f32>, %b: tensor<f32>) { hlo.return %p }, (%c: tensor<f32>, %d: tensor<f32>) { hlo.return %d }
  return
}

// -----
// CHECK: error: hlo.dot: contracting dimensions of f32[2,3] and f32[2,3] differ
func.func @f(%x: tensor<2x3xf32>) {
  hlo.dot %x, %x lhs_contracting_dims = [1] rhs_contracting_dims = [0] : tensor<2x3xf32>
  return
}

// -----
// CHECK: error: hlo.convolution: the input has 4 features, but the kernel takes 1 x 2
func.func @f(%x: tensor<2x8x4xf32>, %k: tensor<3x2x6xf32>) {
  hlo.convolution %x, %k strides = [2] low = [1] high = [1] base_dilations = [1] window_dilations = [2] lhs_dims = [0, 2, 1] rhs_dims = [2, 1, 0] result_dims = [0, 2, 1] : tensor<2x3x6xf32>
  return
}

// -----
// CHECK: error: hlo.sort: the comparator returns f32[], expected pred[]
func.func @f(%x: tensor<4xf32>) {
  hlo.sort %x dimension = 0 : tensor<4xf32> (%a: tensor<f32>, %b: tensor<f32>) { hlo.return %a }
  return
}

// -----
// CHECK: error: hlo.topk: cannot take 5 elements from the rows of f32[4]
func.func @f(%x: tensor<4xf32>) {
  hlo.topk %x k = 5 : tensor<5xf32>, tensor<5xi32>
  return
}

// -----
// CHECK: error: hlo.batch_norm_training: expected f32[3], found f32[2]
func.func @f(%x: tensor<2x3xf32>, %v: tensor<2xf32>) {
  hlo.batch_norm_training %x, %v, %v epsilon = 0.001 feature_index = 1 : tensor<2x3xf32>, tensor<3xf32>, tensor<3xf32>
  return
}

// -----
// CHECK: error: hlo.batch_norm_inference: feature_index [1] must lie in [0, 1)
func.func @f(%x: tensor<4xf32>) {
  hlo.batch_norm_inference %x, %x, %x, %x, %x epsilon = 0.001 feature_index = 1 : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.batch_norm_grad: operand shapes f32[2,3] and f32[3] differ
func.func @f(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  hlo.batch_norm_grad %x, %v, %v, %v, %v epsilon = 0.001 feature_index = 1 : tensor<2x3xf32>, tensor<3xf32>, tensor<3xf32>
  return
}

// -----
// CHECK: error: hlo.lapack: lapack_sgeqrf_ffi cannot take f32[2,3] to f32[2,3], f32[3]
func.func @f(%x: tensor<2x3xf32>) {
  hlo.lapack %x target = "lapack_sgeqrf_ffi" : tensor<2x3xf32>, tensor<3xf32>
  return
}

// -----
// CHECK: error: hlo.segment_sum: starts must be a vector of one or more signed integers
func.func @f(%x: tensor<4xf32>) {
  hlo.segment_sum %x, %x : tensor<3xf32>
  return
}

// -----
// CHECK: error: hlo.dft: dimension [1] must lie in [0, 1)
func.func @f(%x: tensor<4xf32>) {
  hlo.dft %x fft_type = "RFFT" length = 4 dimension = 1 : tensor<3xcomplex<f32>>
  return
}

// -----
// CHECK: error: hlo.fft: FFT is not defined on f32
func.func @f(%x: tensor<4xf32>) {
  hlo.fft %x fft_type = "FFT" fft_length = [4] : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.cholesky: f32[2,3] does not hold square matrices of floats
func.func @f(%x: tensor<2x3xf32>) {
  hlo.cholesky %x : tensor<2x3xf32>
  return
}

// -----
// CHECK: error: hlo.triangular_solve: shapes f32[2,2] and f32[2,3] do not form a system
func.func @f(%a: tensor<2x2xf32>, %b: tensor<2x3xf32>) {
  hlo.triangular_solve %a, %b : tensor<2x3xf32>
  return
}

// -----
// CHECK: error: hlo.rng: no normal distribution of s32
func.func @f(%x: tensor<i32>) {
  hlo.rng %x, %x distribution = "normal" : tensor<4xi32>
  return
}

// -----
// CHECK: error: hlo.rng_bit_generator: the state is u64[1], not u64[2] or u64[3]
func.func @f(%x: tensor<1xui64>) {
  hlo.rng_bit_generator %x algorithm = "philox" : tensor<1xui64>, tensor<4xui32>
  return
}

// -----
// CHECK: error: hlo.tuple: the result is declared as (), but is (f32[4])
func.func @f(%x: tensor<4xf32>) {
  hlo.tuple %x : tuple<>
  return
}

// -----
// CHECK: error: hlo.get_tuple_element: f32[4] has no element 0
func.func @f(%x: tensor<4xf32>) {
  hlo.get_tuple_element %x index = 0 : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.after_all: expected tokens, found f32[4]
func.func @f(%x: tensor<4xf32>) {
  hlo.after_all %x : !hlo.token
  return
}

// -----
// CHECK: error: hlo.opt_barrier: the result is declared as nothing, but is f32[4]
func.func @f(%x: tensor<4xf32>) {
  hlo.opt_barrier %x
  return
}

// -----
// CHECK: error: hlo.call: there is no function @g
func.func @f(%x: tensor<4xf32>) {
  hlo.call callee = "g"
  return
}

// -----
// CHECK: error: hlo.call: f takes f32[4], not nothing
func.func @f(%x: tensor<4xf32>) {
  hlo.call callee = "f"
  return
}

// -----
// CHECK: error: hlo.call: recursion: f calls f
func.func @f() {
  hlo.call callee = "f"
  return
}

// -----
// CHECK: error: hlo.fusion: the fused computation takes f32[3], expected f32[4]
func.func @f(%x: tensor<4xf32>) {
  hlo.fusion %x : tensor<4xf32> (%a: tensor<3xf32>) { hlo.return %a }
  return
}

// -----
// CHECK: error: hlo.return: %x is not defined at this point
func.func @f(%x: tensor<4xf32>) {
  hlo.fusion : tensor<4xf32> { hlo.return %x }
  return
}

// -----
// CHECK: error: hlo.fusion: a region of hlo.fusion has no terminator
func.func @f(%x: tensor<4xf32>) {
  hlo.fusion {}
  return
}

// -----
// CHECK: error: hlo.while: the condition returns f32[4], expected pred[]
func.func @f(%x: tensor<4xf32>) {
  hlo.while %x : tensor<4xf32> (%a: tensor<4xf32>) { hlo.return %a }, (%b: tensor<4xf32>) { hlo.return %b }
  return
}

// -----
// CHECK: error: hlo.conditional: there cannot be 1 branches
func.func @f(%p: tensor<i1>) {
  hlo.conditional %p { hlo.return }
  return
}

// -----
// CHECK: error: hlo.custom_call: operand_layouts must order the dimensions of each array in f32[2,3]
func.func @f(%x: tensor<2x3xf32>) {
  hlo.custom_call %x target = "f" operand_layouts = [[0]]
  return
}

// -----
// CHECK: error: func.func: hlo.donated must pair arguments with results of their types
func.func @main(%x: tensor<2xf32>, %y: tensor<f32>) -> tensor<f32> attributes {hlo.donated = #hlo.setting<[[0, 0]]>} {
  return %y : tensor<f32>
}

// -----
// CHECK: error: hlo.replica_id: the result is declared as s32[], but is u32[]
func.func @f() {
  hlo.replica_id : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.partition_id: the result is declared as u32[1], but is u32[]
func.func @f() {
  hlo.partition_id : tensor<1xui32>
  return
}

// -----
// CHECK: error: hlo.all_reduce: the combiner takes f32[], expected f32[], f32[]
func.func @f(%x: tensor<4xf32>) {
  hlo.all_reduce %x : tensor<4xf32> (%a: tensor<f32>) {
    hlo.return %a
  }
  return
}

// -----
// CHECK: error: hlo.reduce_scatter: f32[4] is not made of pieces of f32[3]
func.func @f(%x: tensor<4xf32>) {
  hlo.reduce_scatter %x dimension = 0 : tensor<3xf32> (%a: tensor<f32>) {
    hlo.return %a
  }
  return
}

// -----
// CHECK: error: hlo.all_gather: the shapes call for groups of 3
func.func @f(%x: tensor<4xf32>) {
  hlo.all_gather %x replica_groups = [[0, 1]] dimension = 0 : tensor<12xf32>
  return
}

// -----
// CHECK: error: hlo.all_to_all: dimension [1] must lie in [0, 1)
func.func @f(%x: tensor<4xf32>) {
  hlo.all_to_all %x dimension = 1 : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.collective_broadcast: replica_groups must be groups of distinct numbers
func.func @f(%x: tensor<4xf32>) {
  hlo.collective_broadcast %x replica_groups = [[0, 1], [1]] : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.collective_permute: source_target_pairs has a target twice
func.func @f(%x: tensor<4xf32>) {
  hlo.collective_permute %x source_target_pairs = [[0, 1], [2, 1]] : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.send: source_target_pairs must be pairs
func.func @f(%t: !hlo.token) {
  hlo.send %t source_target_pairs = [[0]] : !hlo.token
  return
}

// -----
// CHECK: error: hlo.recv: channel_id must not be negative
func.func @f(%t: !hlo.token) {
  hlo.recv %t channel_id = -1 : !hlo.token
  return
}

// -----
// CHECK: error: hlo.infeed: expected arrays, found token[]
func.func @f(%t: !hlo.token) {
  hlo.infeed %t : !hlo.token, !hlo.token
  return
}

// -----
// CHECK: error: hlo.outfeed: the last operand is f32[4], not a token
func.func @f(%x: tensor<4xf32>) {
  hlo.outfeed %x : !hlo.token
  return
}

// -----
// CHECK: error: func.func: the visibility must be public, private or nested
"func.func"() <{sym_name = "f", function_type = () -> (), sym_visibility = "odd"}> ({
  %token = "hlo.after_all"() : () -> !hlo.token
  "func.return"() : () -> ()
}) : () -> ()

// -----
// CHECK: error: func.func: arg_attrs must have an entry for each of 0 types
"func.func"() <{sym_name = "f", function_type = () -> (), arg_attrs = [{}]}> ({
  %token = "hlo.after_all"() : () -> !hlo.token
  "func.return"() : () -> ()
}) : () -> ()

// -----
// CHECK: error: hlo.pack: batch, rows and columns must list each of 2 dimensions once
func.func @main(%x: tensor<2x3xf32>) {
  %0 = hlo.pack %x rows = [0] columns = [0] width = 2 : tensor<1x2x2x2xf32>
  func.return
}

// -----
// CHECK: error: hlo.unpack: f32[2,5] packs to [1, 3, 2, 2], not [1, 2, 2, 2]
func.func @main(%x: tensor<1x2x2x2xf32>) {
  %0 = hlo.unpack %x rows = [0] columns = [1] width = 2 : tensor<2x5xf32>
  func.return
}

// -----
// CHECK: error: hlo.get_dimension_size: dimension [1] must lie in [0, 1)
func.func @f(%x: tensor<4xf32>) {
  hlo.get_dimension_size %x dimension = 1 : tensor<i32>
  return
}

// -----
// CHECK: error: hlo.set_dimension_size: a size is s64[], not s32[]
func.func @f(%x: tensor<4xf32>, %n: tensor<i64>) {
  hlo.set_dimension_size %x, %n dimension = 0 : tensor<4xf32>
  return
}

// -----
// CHECK: error: hlo.dynamic_reshape: sizes has 1 entries, expected 2
func.func @f(%x: tensor<4xf32>, %n: tensor<i32>) {
  hlo.dynamic_reshape %x, %n : tensor<2x2xf32>
  return
}

// -----
// CHECK: hlo.bounded must list dimensions in order, each with an s32[] among the last values
func.func @main(%x: tensor<4xf32>) attributes {hlo.bounded = #hlo.setting<[[[0, 0]], []]>} {
  return
}
