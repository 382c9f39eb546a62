// RUN: grep -v -e '^//' -e '^$' %s > %t
// RUN: hlo-opt %s --split-input-file | grep -v '^//' | diff %t -
// Every op prints as it is written. The tests of the frontend use these sections as samples.

// Arithmetic.
builtin.module {
  func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
    %add = hlo.add %x, %y : tensor<4xf32>
    %multiply = hlo.multiply %x, %y : tensor<4xf32>
    %maximum = hlo.maximum %x, %y : tensor<4xf32>
    %minimum = hlo.minimum %x, %y : tensor<4xf32>
    %subtract = hlo.subtract %x, %y : tensor<4xf32>
    %divide = hlo.divide %x, %y : tensor<4xf32>
    %remainder = hlo.remainder %x, %y : tensor<4xf32>
    %power = hlo.power %x, %y : tensor<4xf32>
    %negate = hlo.negate %x : tensor<4xf32>
    %sign = hlo.sign %x : tensor<4xf32>
    %abs = hlo.abs %x : tensor<4xf32>
    %real = hlo.real %x : tensor<4xf32>
    %imag = hlo.imag %x : tensor<4xf32>
    %floor = hlo.floor %x : tensor<4xf32>
    %ceil = hlo.ceil %x : tensor<4xf32>
    %round_nearest_afz = hlo.round_nearest_afz %x : tensor<4xf32>
    %round_nearest_even = hlo.round_nearest_even %x : tensor<4xf32>
    %next_after = hlo.next_after %x, %y : tensor<4xf32>
    func.return %add, %multiply, %maximum, %minimum, %subtract, %divide, %remainder, %power, %negate, %sign, %abs, %real, %imag, %floor, %ceil, %round_nearest_afz, %round_nearest_even, %next_after : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  }
}

// -----
// Logic and bits.
builtin.module {
  func.func @main(%x: tensor<4xi32>, %y: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) {
    %and = hlo.and %x, %y : tensor<4xi32>
    %or = hlo.or %x, %y : tensor<4xi32>
    %xor = hlo.xor %x, %y : tensor<4xi32>
    %shift_left = hlo.shift_left %x, %y : tensor<4xi32>
    %shift_right_arithmetic = hlo.shift_right_arithmetic %x, %y : tensor<4xi32>
    %shift_right_logical = hlo.shift_right_logical %x, %y : tensor<4xi32>
    %mulhi = hlo.mulhi %x, %y : tensor<4xi32>
    %not = hlo.not %x : tensor<4xi32>
    %popcnt = hlo.popcnt %x : tensor<4xi32>
    %count_leading_zeros = hlo.count_leading_zeros %x : tensor<4xi32>
    func.return %and, %or, %xor, %shift_left, %shift_right_arithmetic, %shift_right_logical, %mulhi, %not, %popcnt, %count_leading_zeros : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
  }
}

// -----
// Ops that XLA has since JAX 0.12.
builtin.module {
  func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
    %exp2 = hlo.exp2 %x : tensor<4xf32>
    %log2 = hlo.log2 %x : tensor<4xf32>
    %fma = hlo.fma %exp2, %log2, %y : tensor<4xf32>
    func.return %fma : tensor<4xf32>
  }
}

// -----
// Elementary functions.
builtin.module {
  func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
    %sqrt = hlo.sqrt %x : tensor<4xf32>
    %rsqrt = hlo.rsqrt %x : tensor<4xf32>
    %cbrt = hlo.cbrt %x : tensor<4xf32>
    %exponential = hlo.exponential %x : tensor<4xf32>
    %exponential_minus_one = hlo.exponential_minus_one %x : tensor<4xf32>
    %log = hlo.log %x : tensor<4xf32>
    %log_plus_one = hlo.log_plus_one %x : tensor<4xf32>
    %logistic = hlo.logistic %x : tensor<4xf32>
    %sine = hlo.sine %x : tensor<4xf32>
    %cosine = hlo.cosine %x : tensor<4xf32>
    %tan = hlo.tan %x : tensor<4xf32>
    %asin = hlo.asin %x : tensor<4xf32>
    %acos = hlo.acos %x : tensor<4xf32>
    %atan = hlo.atan %x : tensor<4xf32>
    %sinh = hlo.sinh %x : tensor<4xf32>
    %cosh = hlo.cosh %x : tensor<4xf32>
    %tanh = hlo.tanh %x : tensor<4xf32>
    %asinh = hlo.asinh %x : tensor<4xf32>
    %acosh = hlo.acosh %x : tensor<4xf32>
    %atanh = hlo.atanh %x : tensor<4xf32>
    %atan2 = hlo.atan2 %x, %y : tensor<4xf32>
    func.return %sqrt, %rsqrt, %cbrt, %exponential, %exponential_minus_one, %log, %log_plus_one, %logistic, %sine, %cosine, %tan, %asin, %acos, %atan, %sinh, %cosh, %tanh, %asinh, %acosh, %atanh, %atan2 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  }
}

// -----
// Special functions.
builtin.module {
  func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
    %erf = hlo.erf %x : tensor<4xf32>
    %erfc = hlo.erfc %x : tensor<4xf32>
    %erf_inv = hlo.erf_inv %x : tensor<4xf32>
    %lgamma = hlo.lgamma %x : tensor<4xf32>
    %digamma = hlo.digamma %x : tensor<4xf32>
    %bessel_i1e = hlo.bessel_i1e %x : tensor<4xf32>
    %zeta = hlo.zeta %x, %y : tensor<4xf32>
    %polygamma = hlo.polygamma %x, %y : tensor<4xf32>
    func.return %erf, %erfc, %erf_inv, %lgamma, %digamma, %bessel_i1e, %zeta, %polygamma : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  }
}

// -----
// Element-wise ops that change the type.
builtin.module {
  func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>, %bits: tensor<4xui32>) -> (tensor<4xi1>, tensor<4xi1>, tensor<4xcomplex<f32>>, tensor<4xbf16>, tensor<4xi8>, tensor<4x4xui8>) {
    %less = hlo.compare %x, %y direction = "LT" total_order = true : tensor<4xi1>
    %finite = hlo.is_finite %x : tensor<4xi1>
    %z = hlo.complex %x, %y : tensor<4xcomplex<f32>>
    %half = hlo.convert %x : tensor<4xbf16>
    %dithered = hlo.stochastic_convert %x, %bits : tensor<4xi8>
    %bytes = hlo.bitcast_convert %x : tensor<4x4xui8>
    func.return %less, %finite, %z, %half, %dithered, %bytes : tensor<4xi1>, tensor<4xi1>, tensor<4xcomplex<f32>>, tensor<4xbf16>, tensor<4xi8>, tensor<4x4xui8>
  }
}

// -----
// Choices, and a mapped computation.
builtin.module {
  func.func @main(%p: tensor<4xi1>, %x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
    %chosen = hlo.select %p, %x, %y : tensor<4xf32>
    %clamped = hlo.clamp %x, %chosen, %y : tensor<4xf32>
    %rough = hlo.reduce_precision %x exponent_bits = 5 mantissa_bits = 10 : tensor<4xf32>
    %mapped = hlo.map %x, %y : tensor<4xf32> (%a: tensor<f32>, %b: tensor<f32>) {
      %s = hlo.add %a, %b : tensor<f32>
      hlo.return %s
    }
    func.return %chosen, %clamped, %rough, %mapped : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  }
}

// -----
// Constants keep zeros' signs, NaNs' payloads and narrow elements.
builtin.module {
  func.func @main() -> (tensor<4xf32>, tensor<f32>, tensor<2x3xbf16>, tensor<2xcomplex<f32>>, tensor<2xi4>, tensor<2xi1>, tensor<2x0xi32>, tensor<2x3xi32>) {
    %floats = hlo.constant f32<-0.0, 1.0e-45, -inf, nan> : tensor<4xf32>
    %payload = hlo.constant f32<"0x0100807f"> : tensor<f32>
    %splat = hlo.constant bf16<1.5> : tensor<2x3xbf16>
    %pairs = hlo.constant c64<1.0, 2.0, 3.0, -4.0> : tensor<2xcomplex<f32>>
    %nibbles = hlo.constant s4<-8, 7> : tensor<2xi4>
    %flags = hlo.constant pred<1, 0> : tensor<2xi1>
    %empty = hlo.constant s32<0> : tensor<2x0xi32>
    %count = hlo.iota iota_dimension = 1 : tensor<2x3xi32>
    func.return %floats, %payload, %splat, %pairs, %nibbles, %flags, %empty, %count : tensor<4xf32>, tensor<f32>, tensor<2x3xbf16>, tensor<2xcomplex<f32>>, tensor<2xi4>, tensor<2xi1>, tensor<2x0xi32>, tensor<2x3xi32>
  }
}

// -----
// Views.
builtin.module {
  func.func @main(%x: tensor<2x3xf32>, %column: tensor<2x1xf32>) -> (tensor<2x3xf32>, tensor<3x4x2xf32>, tensor<2x3xf32>, tensor<6xf32>, tensor<3x2xf32>, tensor<2x3xf32>, tensor<1x2xf32>) {
    %copy = hlo.copy %x : tensor<2x3xf32>
    %wide = hlo.broadcast %x dimensions = [2, 0] : tensor<3x4x2xf32>
    %repeated = hlo.broadcast %column dimensions = [0, 1] : tensor<2x3xf32>
    %flat = hlo.reshape %x : tensor<6xf32>
    %turned = hlo.transpose %x dimensions = [1, 0] : tensor<3x2xf32>
    %mirrored = hlo.reverse %x dimensions = [1] : tensor<2x3xf32>
    %part = hlo.slice %x starts = [1, 0] limits = [2, 3] strides = [1, 2] : tensor<1x2xf32>
    func.return %copy, %wide, %repeated, %flat, %turned, %mirrored, %part : tensor<2x3xf32>, tensor<3x4x2xf32>, tensor<2x3xf32>, tensor<6xf32>, tensor<3x2xf32>, tensor<2x3xf32>, tensor<1x2xf32>
  }
}

// -----
// A bitcast.
builtin.module {
  func.func @main(%x: tensor<2x3xf32>) -> tensor<6xf32> {
    %memory = hlo.bitcast %x operand_layout = [0, 1] result_layout = [0] : tensor<6xf32>
    func.return %memory : tensor<6xf32>
  }
}

// -----
// Joining, padding and computed slices.
builtin.module {
  func.func @main(%x: tensor<4xf32>, %fill: tensor<f32>, %i: tensor<i32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<f32>, tensor<2xf32>, tensor<8xf32>) {
    %joined = hlo.concatenate %x, %x dimension = 0 : tensor<8xf32>
    %padded = hlo.pad %x, %fill low = [-1] high = [2] interior = [1] : tensor<8xf32>
    %scalar = hlo.pad %fill, %fill : tensor<f32>
    %part = hlo.dynamic_slice %x, %i sizes = [2] : tensor<2xf32>
    %updated = hlo.dynamic_update_slice %joined, %part, %i : tensor<8xf32>
    func.return %joined, %padded, %scalar, %part, %updated : tensor<8xf32>, tensor<8xf32>, tensor<f32>, tensor<2xf32>, tensor<8xf32>
  }
}

// -----
// Indices from data.
builtin.module {
  func.func @main(%x: tensor<5x3xf32>, %rows: tensor<2x1xi32>) -> (tensor<2x3xf32>, tensor<5x3xf32>) {
    %taken = hlo.gather %x, %rows offset_dims = [1] collapsed_slice_dims = [0] start_index_map = [0] index_vector_dim = 1 slice_sizes = [1, 3] : tensor<2x3xf32>
    %added = hlo.scatter %x, %rows, %taken update_window_dims = [1] inserted_window_dims = [0] scatter_dims_to_operand_dims = [0] index_vector_dim = 1 : tensor<5x3xf32> (%a: tensor<f32>, %b: tensor<f32>) {
      %s = hlo.add %a, %b : tensor<f32>
      hlo.return %s
    }
    func.return %taken, %added : tensor<2x3xf32>, tensor<5x3xf32>
  }
}

// -----
// Reductions.
builtin.module {
  func.func @main(%x: tensor<6xf32>, %init: tensor<f32>) -> (tensor<f32>, tensor<3xf32>, tensor<6xf32>) {
    %sum = hlo.reduce %x, %init dimensions = [0] : tensor<f32> (%a: tensor<f32>, %b: tensor<f32>) {
      %s = hlo.add %a, %b : tensor<f32>
      hlo.return %s
    }
    %sums = hlo.reduce_window %x, %init strides = [2] low = [1] high = [0] base_dilations = [1] window_dilations = [1] window = [3] : tensor<3xf32> (%a_1: tensor<f32>, %b_1: tensor<f32>) {
      %s_1 = hlo.add %a_1, %b_1 : tensor<f32>
      hlo.return %s_1
    }
    %spread = hlo.select_and_scatter %x, %sums, %init strides = [2] low = [1] high = [0] base_dilations = [1] window_dilations = [1] window = [3] : tensor<6xf32> (%l: tensor<f32>, %r: tensor<f32>) {
      %c = hlo.compare %l, %r direction = "GE" : tensor<i1>
      hlo.return %c
    }, (%a_2: tensor<f32>, %b_2: tensor<f32>) {
      %s_2 = hlo.add %a_2, %b_2 : tensor<f32>
      hlo.return %s_2
    }
    func.return %sum, %sums, %spread : tensor<f32>, tensor<3xf32>, tensor<6xf32>
  }
}

// -----
// Products.
builtin.module {
  func.func @main(%x: tensor<2x8x4xf32>, %y: tensor<2x4x3xf32>, %kernel: tensor<3x2x6xf32>) -> (tensor<2x8x3xf32>, tensor<2x3x6xf32>) {
    %product = hlo.dot %x, %y lhs_batch_dims = [0] lhs_contracting_dims = [2] rhs_batch_dims = [0] rhs_contracting_dims = [1] : tensor<2x8x3xf32>
    %filtered = hlo.convolution %x, %kernel strides = [2] low = [1] high = [1] base_dilations = [1] window_dilations = [2] lhs_dims = [0, 2, 1] rhs_dims = [2, 1, 0] result_dims = [0, 2, 1] reversed = [0] feature_group_count = 2 : tensor<2x3x6xf32>
    func.return %product, %filtered : tensor<2x8x3xf32>, tensor<2x3x6xf32>
  }
}

// -----
// Ordering.
builtin.module {
  func.func @main(%x: tensor<2x5xf32>) -> (tensor<2x5xf32>, tensor<2x2xf32>, tensor<2x2xi32>) {
    %sorted = hlo.sort %x dimension = 1 : tensor<2x5xf32> (%l: tensor<f32>, %r: tensor<f32>) {
      %c = hlo.compare %l, %r direction = "GT" : tensor<i1>
      hlo.return %c
    }
    %values, %places = hlo.topk %x k = 2 largest = false : tensor<2x2xf32>, tensor<2x2xi32>
    func.return %sorted, %values, %places : tensor<2x5xf32>, tensor<2x2xf32>, tensor<2x2xi32>
  }
}

// -----
// Batch normalisation.
builtin.module {
  func.func @main(%x: tensor<4x3xf32>, %v: tensor<3xf32>) -> (tensor<4x3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<4x3xf32>, tensor<4x3xf32>, tensor<3xf32>, tensor<3xf32>) {
    %y, %mean, %variance = hlo.batch_norm_training %x, %v, %v epsilon = 0.001 feature_index = 1 : tensor<4x3xf32>, tensor<3xf32>, tensor<3xf32>
    %z = hlo.batch_norm_inference %x, %v, %v, %mean, %variance epsilon = 0.001 feature_index = 1 : tensor<4x3xf32>
    %dx, %dscale, %doffset = hlo.batch_norm_grad %x, %v, %mean, %variance, %y epsilon = 0.001 feature_index = 1 : tensor<4x3xf32>, tensor<3xf32>, tensor<3xf32>
    func.return %y, %mean, %variance, %z, %dx, %dscale, %doffset : tensor<4x3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<4x3xf32>, tensor<4x3xf32>, tensor<3xf32>, tensor<3xf32>
  }
}

// -----
// Transforms and linear algebra.
builtin.module {
  func.func @main(%a: tensor<4x4xf32>, %b: tensor<4x2xf32>) -> (tensor<4x3xcomplex<f32>>, tensor<4x4xf32>, tensor<4x2xf32>) {
    %spectrum = hlo.fft %a fft_type = "RFFT" fft_length = [4] : tensor<4x3xcomplex<f32>>
    %factor = hlo.cholesky %a lower = true : tensor<4x4xf32>
    %solution = hlo.triangular_solve %a, %b left_side = true unit_diagonal = true transpose_a = "TRANSPOSE" : tensor<4x2xf32>
    func.return %spectrum, %factor, %solution : tensor<4x3xcomplex<f32>>, tensor<4x4xf32>, tensor<4x2xf32>
  }
}

// -----
// Random numbers.
builtin.module {
  func.func @main(%low: tensor<f32>, %high: tensor<f32>, %state: tensor<2xui64>) -> (tensor<3xf32>, tensor<2xui64>, tensor<4xui32>) {
    %noise = hlo.rng %low, %high distribution = "uniform" : tensor<3xf32>
    %next, %bits = hlo.rng_bit_generator %state algorithm = "three_fry" : tensor<2xui64>, tensor<4xui32>
    func.return %noise, %next, %bits : tensor<3xf32>, tensor<2xui64>, tensor<4xui32>
  }
}

// -----
// Tuples, tokens and barriers.
builtin.module {
  func.func @main(%x: tensor<2xf32>, %t: !hlo.token) -> (tuple<tensor<2xf32>, !hlo.token>, tensor<2xf32>, !hlo.token, tensor<2xf32>, tensor<2xf32>) {
    %pair = hlo.tuple %x, %t : tuple<tensor<2xf32>, !hlo.token>
    %first = hlo.get_tuple_element %pair index = 0 : tensor<2xf32>
    %after = hlo.after_all %t : !hlo.token
    %same, %also = hlo.opt_barrier %x, %first : tensor<2xf32>, tensor<2xf32>
    func.return %pair, %first, %after, %same, %also : tuple<tensor<2xf32>, !hlo.token>, tensor<2xf32>, !hlo.token, tensor<2xf32>, tensor<2xf32>
  }
}

// -----
// A call, and a fusion inside a fusion.
builtin.module {
  func.func private @square(%x: tensor<2xf32>) -> tensor<2xf32> {
    %y = hlo.multiply %x, %x : tensor<2xf32>
    func.return %y : tensor<2xf32>
  }
  func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
    %called = hlo.call %x callee = "square" : tensor<2xf32>
    %once, %twice = hlo.fusion %x : tensor<2xf32>, tensor<2xf32> (%a: tensor<2xf32>) {
      %inner = hlo.fusion %a kind = "custom" : tensor<2xf32> (%b: tensor<2xf32>) {
        %s = hlo.add %b, %b : tensor<2xf32>
        hlo.return %s
      }
      hlo.return %a, %inner
    }
    func.return %called, %once, %twice : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
  }
}

// -----
// Control flow that uses values from outside.
builtin.module {
  func.func @main(%x: tensor<f32>, %step: tensor<f32>, %p: tensor<i1>, %i: tensor<i32>) -> (tensor<i32>, tensor<i32>, tensor<f32>, tensor<f32>, tensor<i32>) {
    %three = hlo.constant s32<3> : tensor<i32>
    %count, %total = hlo.while %i, %x : tensor<i32>, tensor<f32> (%n: tensor<i32>, %s: tensor<f32>) {
      %go = hlo.compare %n, %three direction = "LT" : tensor<i1>
      hlo.return %go
    }, (%m: tensor<i32>, %t: tensor<f32>) {
      %next = hlo.add %m, %three : tensor<i32>
      %more = hlo.add %t, %step : tensor<f32>
      hlo.return %next, %more
    }
    %either = hlo.conditional %p : tensor<f32> {
      %both = hlo.add %x, %step : tensor<f32>
      hlo.return %both
    }, {
      hlo.return %x
    }
    %nth = hlo.conditional %i : tensor<i32> {
      hlo.return %three
    }, {
      hlo.return %count
    }, {
      hlo.return %i
    }
    func.return %three, %count, %total, %either, %nth : tensor<i32>, tensor<i32>, tensor<f32>, tensor<f32>, tensor<i32>
  }
}

// -----
// Computations on scalars that use values from outside.
builtin.module {
  func.func @main(%x: tensor<5x3xf32>, %k: tensor<f32>, %rows: tensor<2x1xi32>, %updates: tensor<2x3xf32>) -> (tensor<3xf32>, tensor<5x3xf32>, tensor<5x3xf32>, tensor<5x3xf32>) {
    %sums = hlo.reduce %x, %k dimensions = [0] : tensor<3xf32> (%a: tensor<f32>, %b: tensor<f32>) {
      %s = hlo.maximum %a, %b : tensor<f32>
      %t = hlo.maximum %s, %k : tensor<f32>
      hlo.return %t
    }
    %added = hlo.scatter %x, %rows, %updates update_window_dims = [1] inserted_window_dims = [0] scatter_dims_to_operand_dims = [0] index_vector_dim = 1 : tensor<5x3xf32> (%c: tensor<f32>, %d: tensor<f32>) {
      %u = hlo.multiply %d, %k : tensor<f32>
      %v = hlo.add %c, %u : tensor<f32>
      hlo.return %v
    }
    %sorted = hlo.sort %x dimension = 0 : tensor<5x3xf32> (%l: tensor<f32>, %r: tensor<f32>) {
      %near = hlo.multiply %l, %k : tensor<f32>
      %far = hlo.multiply %r, %k : tensor<f32>
      %less = hlo.compare %near, %far direction = "LT" : tensor<i1>
      hlo.return %less
    }
    %scaled = hlo.map %x : tensor<5x3xf32> (%e: tensor<f32>) {
      %w = hlo.multiply %e, %k : tensor<f32>
      hlo.return %w
    }
    func.return %sums, %added, %sorted, %scaled : tensor<3xf32>, tensor<5x3xf32>, tensor<5x3xf32>, tensor<5x3xf32>
  }
}

// -----
// Collectives.
builtin.module {
  func.func @main(%x: tensor<2x3xf32>) -> (tensor<ui32>, tensor<ui32>, tensor<2x3xf32>) {
    %replica = hlo.replica_id : tensor<ui32>
    %partition = hlo.partition_id : tensor<ui32>
    %sum = hlo.all_reduce %x mode = "device" is_async = true replica_groups = [[0]] : tensor<2x3xf32> (%a: tensor<f32>, %b: tensor<f32>) {
      %c = hlo.add %a, %b : tensor<f32>
      hlo.return %c
    }
    %piece = hlo.reduce_scatter %sum dimension = 1 : tensor<2x3xf32> (%d: tensor<f32>, %e: tensor<f32>) {
      %f = hlo.maximum %d, %e : tensor<f32>
      hlo.return %f
    }
    %whole = hlo.all_gather %piece mode = "replica_and_partition" dimension = 0 : tensor<2x3xf32>
    %swapped = hlo.all_to_all %whole mode = "partition" dimension = 1 pieces = 1 : tensor<2x3xf32>
    %first = hlo.collective_broadcast %swapped replica_groups = [[0]] : tensor<2x3xf32>
    %moved = hlo.collective_permute %first source_target_pairs = [[0, 0]] : tensor<2x3xf32>
    func.return %replica, %partition, %moved : tensor<ui32>, tensor<ui32>, tensor<2x3xf32>
  }
}

// -----
// A message from a rank to itself.
builtin.module {
  func.func @main(%x: tensor<2xf32>, %n: tensor<i32>) -> (tensor<2xf32>, tensor<i32>) {
    %start = hlo.after_all : !hlo.token
    %sent = hlo.send %x, %n, %start channel_id = 1 source_target_pairs = [[0, 0]] : !hlo.token
    %y, %m, %received = hlo.recv %sent channel_id = 1 source_target_pairs = [[0, 0]] : tensor<2xf32>, tensor<i32>, !hlo.token
    func.return %y, %m : tensor<2xf32>, tensor<i32>
  }
}

// -----
// Packing.
builtin.module {
  func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
    %panels = hlo.pack %x rows = [0] columns = [1] width = 2 : tensor<1x2x2x2xf32>
    %matrix = hlo.unpack %panels rows = [0] columns = [1] width = 2 : tensor<2x3xf32>
    %starts = hlo.iota iota_dimension = 0 : tensor<2xi32>
    %sums = hlo.segment_sum %x, %starts : tensor<1x3xf32>
    %spectra = hlo.dft %x fft_type = "RFFT" length = 2 dimension = 0 : tensor<2x3xcomplex<f32>>
    func.return %matrix : tensor<2x3xf32>
  }
}

// -----
// A call of LAPACK that is compiled.
builtin.module {
  func.func @main(%x: tensor<2x3xf32>) -> tensor<2xf32> {
    %packed, %taus = hlo.lapack %x target = "lapack_sgeqrf_ffi" operand_layouts = [[0, 1]] result_layouts = [[0, 1], [0]] aliases = [[0, 0]] api_version = 4 : tensor<2x3xf32>, tensor<2xf32>
    func.return %taus : tensor<2xf32>
  }
}

// -----
// What cannot run by itself.
builtin.module {
  func.func @main(%x: tensor<2x3xf32>) -> (tensor<100xf32>, tensor<2x3xf32>) {
    %weights = hlo.elided_constant : tensor<100xf32>
    %result = hlo.custom_call %x target = "solve" config = "{n = \223\22}" has_side_effect = true operand_layouts = [[0, 1]] result_layouts = [[1, 0]] : tensor<2x3xf32>
    %start = hlo.after_all : !hlo.token
    %item, %taken = hlo.infeed %start : tensor<3xf32>, !hlo.token
    %given = hlo.outfeed %item, %x, %taken : !hlo.token
    %sent = hlo.send %item, %given channel_id = 2 is_host_transfer = true : !hlo.token
    func.return %weights, %result : tensor<100xf32>, tensor<2x3xf32>
  }
}
