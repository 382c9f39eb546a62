// RUN: hlo-opt %s --split-input-file --passes=hlo-expand-lapack | filecheck %s

// A call on small matrices becomes an op, whose matrices are not transposed.
// CHECK-LABEL: func.func @main(%small
// CHECK-NEXT: %[[A:.*]] = hlo.transpose %small dimensions = [0, 2, 1] : tensor<9x4x3xf32>
// CHECK-NEXT: hlo.lapack %[[A]] target = "lapack_sgeqrf_ffi" operand_layouts = {{\[\[}}1, 2, 0]]
func.func @main(%small: tensor<9x3x4xf32>) -> tensor<9x3xf32> {
  %r, %taus = hlo.custom_call %small target = "lapack_sgeqrf_ffi" : tensor<9x3x4xf32>, tensor<9x3xf32>
  func.return %taus : tensor<9x3xf32>
}

// -----

// A large matrix is left to LAPACK.
// CHECK-LABEL: func.func @main(%large
// CHECK-NEXT: hlo.custom_call %large
func.func @main(%large: tensor<500x500xf32>) -> tensor<500xf32> {
  %r, %taus = hlo.custom_call %large target = "lapack_sgeqrf_ffi" : tensor<500x500xf32>, tensor<500xf32>
  func.return %taus : tensor<500xf32>
}
