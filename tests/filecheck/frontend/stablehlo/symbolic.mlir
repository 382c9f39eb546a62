// RUN: hlo-opt %s | tee %t | filecheck %s --check-prefix=OPEN
// RUN: hlo-opt %t --passes='hlo-refine-shapes{shapes="0=3,1=3x4"}' | filecheck %s
// RUN: hlo-opt %s --shapes=3 --emit=hlo | filecheck %s --check-prefix=HLO
// RUN: not hlo-opt %s --stage=fused 2>&1 | filecheck %s --check-prefix=REFUSED
// An op with open sizes waits as hlo.symbolic, and refinement takes it through its rule.

func.func @main(%b: tensor<i32>, %x: tensor<?x4xf32>) -> tensor<?xf32> {
  %four = stablehlo.constant dense<4> : tensor<i32>
  %count = stablehlo.multiply %b, %four : tensor<i32>
  %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
  %y = stablehlo.reverse %x, dims = [0] : tensor<?x4xf32>
  %flat = stablehlo.dynamic_reshape %y, %shape : (tensor<?x4xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %flat : tensor<?xf32>
}

// OPEN:      attributes {hlo.symbolic
// OPEN:      %count = hlo.multiply %b, %four : tensor<i32>
// OPEN:      %y = hlo.symbolic %x op = "stablehlo.reverse" given = [["dimensions", [0]]] : tensor<?x4xf32>
// OPEN-NEXT: %flat = hlo.symbolic %y, %shape op = "stablehlo.dynamic_reshape" : tensor<?xf32>

// CHECK-NOT:  hlo.symbolic
// CHECK:      @main(%b: tensor<i32>, %x: tensor<3x4xf32>) -> tensor<12xf32>
// CHECK-NEXT: %y = hlo.reverse %x dimensions = [0] : tensor<3x4xf32>
// CHECK-NEXT: %flat = hlo.reshape %y : tensor<12xf32>

// HLO: f32[12]{{.*}} reshape(

// REFUSED: error: the module has symbolic sizes: give them with --shapes
