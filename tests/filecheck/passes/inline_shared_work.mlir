// RUN: hlo-opt %s --passes=hlo-inline | filecheck %s
// An op to which two calls give the same inputs is copied once, unless it has an effect.

func.func @main(%x: tensor<4xf32>, %angle: tensor<4xf32>) -> tensor<4xf32> {
  %a = hlo.call %x, %angle callee = "turn" : tensor<4xf32>
  %b = hlo.call %a, %angle callee = "turn" : tensor<4xf32>
  %c = hlo.call %b, %angle callee = "turn" : tensor<4xf32>
  func.return %c : tensor<4xf32>
}
func.func private @turn(%x: tensor<4xf32>, %angle: tensor<4xf32>) -> tensor<4xf32> {
  %cosine = hlo.cosine %angle : tensor<4xf32>
  hlo.custom_call %cosine target = "log" has_side_effect = true
  %y = hlo.multiply %x, %cosine : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK:      %[[COSINE:.*]] = hlo.cosine %angle
// CHECK-NEXT: hlo.custom_call %[[COSINE]]
// CHECK-NEXT: %[[A:.*]] = hlo.multiply %x, %[[COSINE]]
// CHECK-NEXT: hlo.custom_call %[[COSINE]]
// CHECK-NEXT: %[[B:.*]] = hlo.multiply %[[A]], %[[COSINE]]
// CHECK-NEXT: hlo.custom_call %[[COSINE]]
// CHECK-NEXT: hlo.multiply %[[B]], %[[COSINE]]
