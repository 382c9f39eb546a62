// RUN: hlo-opt %s --split-input-file --verify-diagnostics
// What is wrong at any size is refused before the sizes are known.

func.func @main(%x: tensor<?x4xf32>, %y: tensor<?x5xf32>) {
  // expected-error@+1 {{f32[6,4] and f32[6,5] differ}}
  %z = stablehlo.add %x, %y : (tensor<?x4xf32>, tensor<?x5xf32>) -> tensor<?x?xf32>
  return
}

// -----
func.func @main(%x: tensor<?xf32>, %y: tensor<?xi32>) {
  // expected-error@+1 {{element types}}
  %z = stablehlo.add %x, %y : (tensor<?xf32>, tensor<?xi32>) -> tensor<?xf32>
  return
}

// -----
func.func @main(%x: tensor<?xf32>) {
  // expected-error@+1 {{must lie in [0, 1)}}
  %z = stablehlo.reverse %x, dims = [1] : tensor<?xf32>
  return
}

// -----
func.func @main(%x: tensor<?xf32>, %shape: tensor<3xi32>) {
  // expected-error@+1 {{an entry for each dimension of the result}}
  %z = stablehlo.dynamic_reshape %x, %shape : (tensor<?xf32>, tensor<3xi32>) -> tensor<?x?xf32>
  return
}

// -----
func.func @main(%x: tensor<?xf32>) {
  // expected-error@+1 {{stablehlo.frobnicate is not supported}}
  %z = stablehlo.frobnicate %x : tensor<?xf32>
  return
}

// -----
builtin.module {
  func.func @main(%x: tensor<2xf32>) {
    // expected-error@+1 {{needs a module marked hlo.symbolic}}
    %z = hlo.symbolic %x op = "stablehlo.abs" : tensor<2xf32>
    func.return
  }
}
