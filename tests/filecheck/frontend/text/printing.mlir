// RUN: hlo-opt %s --split-input-file --emit=hlo | filecheck %s

// A flattened entry gets its tuples and tokens back, and its aliases.
builtin.module {
  func.func @main(%x: tensor<2xf32>, %t: tensor<0xi1>) -> (tensor<0xi1>, tensor<2xf32>) attributes {
    hlo.signature = (tuple<tensor<2xf32>, !hlo.token>) -> (!hlo.token, tuple<tensor<2xf32>>),
    hlo.donated = #hlo.setting<[[0, 1]]>
  } {
    %y = hlo.negate %x : tensor<2xf32>
    func.return %t, %y : tensor<0xi1>, tensor<2xf32>
  }
}
// CHECK: input_output_alias={ {1,0}: (0, {0}, may-alias) }
// CHECK: = (f32[2], token[]) parameter(0)
// CHECK: ROOT {{.*}} = (token[], (f32[2])) tuple(

// -----
// What a loop uses from outside joins its state.
builtin.module {
  func.func @main(%x: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
    %y = hlo.while %x : tensor<f32> (%a: tensor<f32>) {
      %go = hlo.compare %a, %limit direction = "LT" : tensor<i1>
      hlo.return %go
    }, (%b: tensor<f32>) {
      %twice = hlo.add %b, %b : tensor<f32>
      hlo.return %twice
    }
    func.return %y : tensor<f32>
  }
}
// CHECK: [[STATE:%.*]] = (f32[], f32[]) tuple(%x, %limit)
// CHECK-NEXT: = (f32[], f32[]) while([[STATE]])
