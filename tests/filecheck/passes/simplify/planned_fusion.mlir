// RUN: hlo-opt %s --passes=hlo-simplify | filecheck %s
// The body of a fusion that hlo-fuse made is left as it is.

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = hlo.fusion %x kind = "loop" : tensor<4xf32> (%a: tensor<4xf32>) {
    %same = hlo.convert %a : tensor<4xf32>
    hlo.return %same
  }
  func.return %y : tensor<4xf32>
}
// CHECK: hlo.convert
