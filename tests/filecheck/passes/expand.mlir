// RUN: hlo-opt %s --split-input-file --passes=hlo-expand-bitcast,hlo-expand-custom-call-layouts,hlo-expand-batch-norm,hlo-expand-fft,hlo-expand-cholesky,hlo-expand-triangular-solve,hlo-expand-rng | filecheck %s

// A bitcast goes to memory order, is reshaped, and comes back from memory order.
// CHECK-LABEL: func.func @main(%bitcast
// CHECK-NEXT: hlo.transpose %bitcast dimensions = [1, 0] : tensor<6x2xf32>
// CHECK-NEXT: hlo.reshape {{.*}} : tensor<4x3xf32>
// CHECK-NEXT: hlo.transpose {{.*}} dimensions = [1, 0] : tensor<3x4xf32>
// CHECK-NEXT: func.return
func.func @main(%bitcast: tensor<2x6xf32>) -> tensor<3x4xf32> {
  %y = hlo.bitcast %bitcast operand_layout = [0, 1] result_layout = [0, 1] : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}

// -----

// A row-major bitcast to a wider type transposes nothing.
// CHECK-LABEL: func.func @main(%bytes
// CHECK-NEXT: hlo.reshape %bytes : tensor<2x4xi8>
// CHECK-NEXT: hlo.bitcast_convert {{.*}} : tensor<2xf32>
// CHECK-NEXT: func.return
func.func @main(%bytes: tensor<8xi8>) -> tensor<2xf32> {
  %y = hlo.bitcast %bytes operand_layout = [0] result_layout = [0] : tensor<2xf32>
  func.return %y : tensor<2xf32>
}

// -----

// A custom call loses its layouts and keeps its other settings.
// CHECK-LABEL: func.func @main(%columns
// CHECK-NEXT: %[[MEMORY:.*]] = hlo.transpose %columns dimensions = [1, 0] : tensor<3x2xf32>
// CHECK-NEXT: hlo.custom_call %[[MEMORY]] target = "f" config = "c" attributes {hlo.layouts = {{.*}}} : tensor<5x4xf32>
// CHECK-NEXT: hlo.transpose {{.*}} dimensions = [1, 0] : tensor<4x5xf32>
func.func @main(%columns: tensor<2x3xf32>) -> tensor<4x5xf32> {
  %y = hlo.custom_call %columns target = "f" config = "c" operand_layouts = [[0, 1]] result_layouts = [[0, 1]] : tensor<4x5xf32>
  func.return %y : tensor<4x5xf32>
}

// -----

// A batch norm of bf16 finds the mean and then the variance, in f32.
// CHECK-LABEL: func.func @main(%batch
// CHECK: hlo.convert %batch : tensor<8x3xf32>
// CHECK: hlo.reduce {{.*}} dimensions = [0] : tensor<3xf32>
// CHECK: hlo.subtract
// CHECK: hlo.reduce {{.*}} dimensions = [0] : tensor<3xf32>
// CHECK: hlo.rsqrt {{.*}} : tensor<3xf32>
// CHECK: hlo.convert {{.*}} : tensor<8x3xbf16>
func.func @main(%batch: tensor<8x3xbf16>, %v: tensor<3xbf16>) -> tensor<8x3xbf16> {
  %y, %mean, %variance = hlo.batch_norm_training %batch, %v, %v epsilon = 0.5 feature_index = 1 : tensor<8x3xbf16>, tensor<3xbf16>, tensor<3xbf16>
  func.return %y : tensor<8x3xbf16>
}

// -----

// A long transform is transposed half-way, so that no stage has rows of under 16 elements.
// CHECK-LABEL: func.func @main(%signal
// CHECK: hlo.add {{.*}} : tensor<1x4x1x64xf32>
// CHECK: hlo.add {{.*}} : tensor<1x4x4x16xf32>
// CHECK: hlo.transpose
// CHECK: hlo.add {{.*}} : tensor<1x4x1x64xf32>
// CHECK: hlo.add {{.*}} : tensor<1x4x4x16xf32>
// CHECK: hlo.complex {{.*}} : tensor<256xcomplex<f32>>
func.func @main(%signal: tensor<256xcomplex<f32>>) -> tensor<256xcomplex<f32>> {
  %y = hlo.fft %signal fft_type = "FFT" fft_length = [256] : tensor<256xcomplex<f32>>
  func.return %y : tensor<256xcomplex<f32>>
}

// -----

// A prime length is padded to a smooth one that is at least twice as long.
// CHECK-LABEL: func.func @main(%prime
// CHECK: hlo.pad {{.*}} : tensor<1x40x1xf32>
// CHECK: hlo.complex {{.*}} : tensor<17xcomplex<f32>>
func.func @main(%prime: tensor<17xcomplex<f32>>) -> tensor<17xcomplex<f32>> {
  %y = hlo.fft %prime fft_type = "FFT" fft_length = [17] : tensor<17xcomplex<f32>>
  func.return %y : tensor<17xcomplex<f32>>
}

// -----

// A large factorisation loops over blocks: dots with the earlier ones, then small ops.
// CHECK-LABEL: func.func @main(%large
// CHECK: hlo.while
// CHECK: hlo.while
// CHECK: hlo.dot
// CHECK: hlo.cholesky {{.*}} : tensor<103x103xf32>
// CHECK: hlo.triangular_solve {{.*}} : tensor<103x515xf32>
// CHECK: hlo.dynamic_update_slice {{.*}} : tensor<515x515xf32>
func.func @main(%large: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %y = hlo.cholesky %large : tensor<512x512xf32>
  func.return %y : tensor<512x512xf32>
}

// -----

// A small system is left to a kernel, which computes in 32 bits or more.
// CHECK-LABEL: func.func @main(%upper
// CHECK-NOT: hlo.while
// CHECK: %[[X:.*]] = hlo.triangular_solve {{.*}} left_side = true : tensor<4x2xf32>
// CHECK-NEXT: hlo.convert %[[X]] : tensor<4x2xf16>
func.func @main(%upper: tensor<4x4xf16>, %b: tensor<4x2xf16>) -> tensor<4x2xf16> {
  %x = hlo.triangular_solve %upper, %b left_side = true : tensor<4x2xf16>
  func.return %x : tensor<4x2xf16>
}

// -----

// Random numbers come from Philox, on a state that the runtime hands out.
// CHECK-LABEL: func.func @main(%mean
// CHECK: hlo.custom_call target = "xhlo.rng_state" has_side_effect = true : tensor<2xui64>
// CHECK: hlo.rng_bit_generator {{.*}} algorithm = "philox" : tensor<3xui64>, tensor<5xui32>
// CHECK: hlo.erf_inv
func.func @main(%mean: tensor<f32>, %deviation: tensor<f32>) -> tensor<5xf32> {
  %y = hlo.rng %mean, %deviation distribution = "normal" : tensor<5xf32>
  func.return %y : tensor<5xf32>
}
