// RUN: grep -v -e '^//' -e '^$' %s > %t
// RUN: hlo-opt %s | grep -v '^//' | diff %t -
// The ops on true sizes print as they are written. They are apart, as no printer for XLA takes them.
builtin.module {
  func.func @main(%x: tensor<2x3xf32>, %n: tensor<i32>) -> (tensor<3x2xf32>, tensor<i32>) attributes {hlo.bounded = #hlo.setting<[[[0, 1]], [[0, 0]]]>} {
    %kept = hlo.set_dimension_size %x, %n dimension = 1 : tensor<2x3xf32>
    %rows = hlo.get_dimension_size %kept dimension = 0 : tensor<i32>
    %y = hlo.dynamic_reshape %kept, %n, %rows : tensor<3x2xf32>
    func.return %y, %n : tensor<3x2xf32>, tensor<i32>
  }
}
