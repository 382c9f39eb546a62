// RUN: not hlo-opt %s --split-input-file 2>&1 | filecheck %s
// Every op's verifier refuses something, and says why.

// CHECK: error: loop.for: a parallel loop cannot carry values
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.for parallel %i = 0 to 4 from %c : f32 (%a: f32) {
    loop.yield %a
  }
  loop.yield
}

// -----
// CHECK: error: loop.reduce: each result needs an init value, and all or none an identity
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.reduce vector %i = 0 to 4 from %c, %c, %c : f32 {
    loop.yield %c
  } with (%a: f32, %b: f32) {
    loop.yield %a
  }
  loop.yield
}

// -----
// CHECK: error: loop.scan: a region has the wrong arguments
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.scan serial %i = 0 to 4 from %c : f32 {
    loop.yield %c
  } with (%a: f32, %b: f32) {
    loop.yield %a
  } with {
    loop.yield
  }
  loop.yield
}

// -----
// CHECK: error: loop.if: a region yields the wrong types
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  %t = arith.constant true
  loop.if %t : f32 {
    loop.yield %c
  }, {
    loop.yield
  }
  loop.yield
}

// -----
// CHECK: error: loop.yield:
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.yield
  loop.yield
}

// -----
// CHECK: error: loop.index: the result must be i32 or i64
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.index [1] : i8
  loop.yield
}

// -----
// CHECK: error: loop.bound: the operand must be i32 or i64
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  %n = arith.constant 1 : i8
  loop.bound %n low = 0 high = 1 : index
  loop.yield
}

// -----
// CHECK: error: loop.alloc: there is no space heap
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.alloc space = "heap" : memref<4xf32>
  loop.yield
}

// -----
// CHECK: error: loop.load: a variable of an index must be a loop's counter
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  %n = arith.constant 1 : index
  loop.load %x[%n] : f32
  loop.yield
}

// -----
// CHECK: error: loop.store: a buffer takes one index
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.store %c, %y[0, 0]
  loop.yield
}

// -----
// CHECK: error: loop.prefetch: a buffer takes one index
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.prefetch %x[]
  loop.yield
}

// -----
// CHECK: error: loop.butterflies: there is no radix 6
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  loop.butterflies %y, %y, %x[0, 4, 0, 1, 1] lanes = 1 radix = 6
  loop.yield
}

// -----
// CHECK: error: loop.odd_butterflies: the index must have 6 entries
loop.kernel symbol = "k" (%y: memref<8xf32>) {
  loop.odd_butterflies %y, %y, %y[0, 4, 0, 1, 1] lanes = 1
  loop.yield
}

// -----
// CHECK: error: loop.mix: places must be s32
loop.kernel symbol = "k" (%y: memref<8xf32>) {
  loop.mix %y, %y, %y, %y[0, 4, 0, 0, 1] lanes = 1
  loop.yield
}

// -----
// CHECK: error: loop.tangle: the arrays must all hold f32, or all f64
loop.kernel symbol = "k" (%x: tensor<8xf64>, %y: memref<8xf32>) {
  loop.tangle %y, %y, %x[0, 4, 0, 1] lanes = 1
  loop.yield
}

// -----
// CHECK: error: loop.transpose: each buffer takes an index and a pitch
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.transpose %y, %y[0] side = 2 pitches = [2, 2]
  loop.yield
}

// -----
// CHECK: error: loop.copy: the source and the target differ in size
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  %b = loop.alloc : memref<4xf32>
  loop.copy %x, %b
  loop.yield
}

// -----
// CHECK: error: loop.element: the index has the wrong rank
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.element %x[0, 0] : f32
  loop.yield
}

// -----
// CHECK: error: loop.lookup: an index must be an integer
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.lookup %x[0] low = 0 high = 1 : index
  loop.yield
}

// -----
// CHECK: error: loop.cache: the index has the wrong rank
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.cache %x, %c[]
  loop.yield
}

// -----
// CHECK: error: loop.splat: tensor<i32> holds no f32
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.splat %c : tensor<i32>
  loop.yield
}

// -----
// CHECK: error: loop.fill: a region has the wrong arguments
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.fill : tensor<4xf32> {
    loop.yield %c
  }
  loop.yield
}

// -----
// CHECK: error: loop.launch: updates must list results
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.launch %x kernel = "k" updates = [0]
  loop.yield
}

// -----
// CHECK: error: loop.extern: each operand must be an array, and have a shape
loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
  %c = arith.constant 1.0 : f32
  loop.extern %y target = "f" result_count = 1
  loop.yield
}

// -----
// CHECK: error: loop.kernel: a region has the wrong arguments
loop.kernel symbol = "k" (%y: memref<8xf32>, %x: tensor<8xf32>) {
  loop.yield
}

// -----
// CHECK: error: loop.outline: a region has the wrong arguments
loop.kernel symbol = "k" {
  %c = arith.constant 1.0 : f32
  loop.outline (%a: f32) {
    loop.yield
  }
  loop.yield
}

// -----
// CHECK: error: loop.math: the operands and the results must be all f32 or all f64
loop.kernel symbol = "k" {
  %c = arith.constant 1.0 : f32
  loop.math %c function = "erfc" : f64
  loop.yield
}

// -----
// CHECK: error: loop.barrier:
loop.kernel symbol = "k" {
  %c = arith.constant 1.0 : f32
  loop.barrier : f32
  loop.yield
}

// -----
// CHECK: error: loop.shuffle: the mode must be one of
loop.kernel symbol = "k" {
  %c = arith.constant 1.0 : f32
  %n = arith.constant 1 : i32
  loop.shuffle %n, %n mode = "rotate" : i32
  loop.yield
}

// -----
// CHECK: error: loop.routine: a region has the wrong arguments
loop.kernel symbol = "k" {
  %c = arith.constant 1.0 : f32
  loop.routine %c {
    loop.yield
  }
  loop.yield
}

// -----
// CHECK: error: loop.poll: expected the operands (), found 1
loop.kernel symbol = "k" {
  %n = arith.constant 1 : i32
  "loop.poll"(%n) : (i32) -> ()
  loop.yield
}

// -----
// CHECK: error: loop.borrow: memref<4xf32> does not fit at 20
func.func @f(%y: memref<8xf32>) {
  loop.borrow %y offset = 20 : memref<4xf32>
  return
}

// -----
// CHECK: error: loop.dot: a word has 2 or 4 fields, not 3
func.func @f(%x: i32) {
  %0 = loop.dot %x, %x, %x fields = 3 : i32
  return
}
