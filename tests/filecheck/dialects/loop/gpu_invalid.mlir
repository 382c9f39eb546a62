// RUN: not hlo-opt %s --split-input-file --format=xhlo 2>&1 | filecheck %s
// The verifiers of the ops of a GPU's threads.

// CHECK: error: m: the mode must be one of
func.func @f(%y: memref<8xi32>) {
  %n = arith.constant 1 : i32
  %m = loop.shuffle %n, %n mode = "rotate" : i32
  return
}

// -----
// CHECK: error: loop.atomic: the operator must be one of
func.func @f(%y: memref<8xi32>) {
  %n = arith.constant 1 : i32
  loop.atomic %n, %y[0] operator = "mul"
  return
}

// -----
// CHECK: error: loop.update: an atomic update takes an element of at most 8 bytes
func.func @f(%y: memref<8xcomplex<f64>>) {
  %n = arith.constant 1 : i32
  loop.update %y[0] (%old: complex<f64>) { loop.yield %old }
  return
}

// -----
// CHECK: error: loop.locked: a lock is an i32
func.func @f(%y: memref<8xf32>) {
  %n = arith.constant 1 : i32
  loop.locked %y[0] { loop.yield }
  return
}

// -----
// CHECK: error: r: a region yields the wrong types
func.func @f(%y: memref<8xi32>) {
  %n = arith.constant 1 : i32
  %r = loop.routine %n : f32 (%a: i32) { loop.yield %a }
  return
}

// -----
// CHECK: error: loop.load_matrices: the buffers must have one element type
func.func @f(%x: memref<256xf16>, %y: memref<8xbf16>) {
  loop.load_matrices %x, %y[0, 0]
  return
}

// -----
// CHECK: error: loop.mma: the sums must be f32
func.func @f(%x: memref<8xf16>, %y: memref<4xf16>) {
  loop.mma %x, %x, %y[0, 0, 0]
  return
}

// -----
// CHECK: error: loop.group_mma: only 16-bit lines can cross k
func.func @f(%x: memref<8192xi8>, %y: memref<8xi32>) {
  loop.group_mma %x, %x, %y[0, 0, 0] columns = 16 rhs_stride = 4096
  return
}

// -----
// CHECK: error: loop.products:
func.func @f(%x: f32) {
  loop.products {
    loop.yield %x
  }
  return
}

// -----
// CHECK: error: loop.await_products: sums must be f32 or s32
func.func @f(%x: memref<8xf16>) {
  loop.await_products %x
  return
}

// -----
// CHECK: error: loop.copy_async: it copies 4, 8 or 16 bytes
func.func @f(%exists: i1, %x: memref<8xf16>) {
  loop.copy_async %exists, %x, %x[0, 4] count = 1
  return
}

// -----
// CHECK: error: loop.await_copies: pending must not be negative
func.func @f() {
  loop.await_copies pending = -1
  return
}

// -----
// CHECK: error: loop.warp_barrier:
func.func @f() {
  loop.warp_barrier : f32
  return
}

// -----
// CHECK: error: loop.ballot:
func.func @f(%vote: f32) {
  %0 = loop.ballot %vote : i32
  return
}
