// RUN: hlo-opt %s --passes=hlo-dce | filecheck %s
// Unused ops go, and so does a function that only they called. Nothing else is rewritten.

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = hlo.call %x callee = "wave" pure = true : tensor<4xf32>
  %b = hlo.negate %a : tensor<4xf32>
  %y = hlo.convert %x : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
func.func private @wave(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = hlo.sine %x : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK:      func.func @main
// CHECK-NEXT: hlo.convert
// CHECK-NEXT: func.return
// CHECK-NOT:  @wave
