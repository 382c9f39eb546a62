// RUN: hlo-opt %s --split-input-file --stage=llvm-before-optimizations --cpu=haswell --triple=x86_64-linux-gnu | filecheck %s

// What does not depend on the counter stays a scalar.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: load float
// CHECK: fneg float
// CHECK: store <8 x float>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      %v = loop.load %x[0] : f32
      %w = arith.negf %v : f32
      loop.store %w, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A tail of known length is a narrower vector.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: load <8 x float>
// CHECK-NOT: masked
// CHECK: load <3 x float>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 19 lanes 8 {
      %v = loop.load %x[%i] : f32
      loop.store %v, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A tail of unknown length is masked.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: load <8 x float>
// CHECK: icmp slt <8 x i32> <i32 0, i32 1,
// CHECK: @llvm.masked.load.v8f32
// CHECK: @llvm.masked.store.v8f32
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for serial %n = 1 to 30 {
      loop.for vector %i = 0 to %n lanes 8 {
        %v = loop.load %x[%i] : f32
        loop.store %v, %y[%i]
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}

// -----

// A branch on which lanes disagree runs under a mask, unless no lane takes it.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: %[[MASK:.*]] = fcmp uno <8 x float>
// CHECK: %[[ANY:.*]] = call i1 @llvm.vector.reduce.or.v8i1(<8 x i1> %[[MASK]])
// CHECK: br i1 %[[ANY]]
// CHECK: @llvm.masked.store.v8f32.p0({{.*}}, <8 x i1> %[[MASK]])
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      %f = loop.load %x[%i] : f32
      %nan = arith.cmpf uno, %f, %f : f32
      loop.if %nan {
        loop.store %f, %y[%i]
        loop.yield
      }, {
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}

// -----

// A uniform branch stays a branch.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: %[[NAN:.*]] = fcmp uno float
// CHECK: br i1 %[[NAN]]
// CHECK: store <8 x float>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      %f = loop.load %x[0] : f32
      %nan = arith.cmpf uno, %f, %f : f32
      loop.if %nan {
        loop.store %f, %y[%i]
        loop.yield
      }, {
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}

// -----

// A vector that crosses basic blocks is padded to a power of 2, but for its accesses.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: load <3 x float>
// CHECK: fcmp uno <4 x float>
// CHECK: @llvm.masked.store.v3f32
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 3 lanes 8 {
      %f = loop.load %x[%i] : f32
      %nan = arith.cmpf uno, %f, %f : f32
      loop.if %nan {
        loop.store %f, %y[%i]
        loop.yield
      }, {
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}
