// RUN: hlo-opt %s --split-input-file --stage=llvm-before-optimizations --platform=cuda-sim | filecheck %s

// A vector's alignment follows from the lanes and the offset.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: load <4 x float>, ptr {{.*}}, align 16
// CHECK: store <4 x float> {{.*}}, align 8
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 64 lanes 4 {
      %v = loop.load %x[%i] : f32
      loop.store %v, %y[%i + 2]
      loop.yield
    }
    loop.yield
  }
}

// -----

// Under a mask, each lane has a branch of its own.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-NOT: masked
// CHECK: extractelement <2 x i1>
// CHECK: store float
// CHECK: extractelement <2 x i1>
// CHECK: store float
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 2 lanes 2 {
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

// An atomic goes lane by lane.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-COUNT-4: atomicrmw fadd
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 4 lanes 4 {
      %v = loop.load %x[%i] : f32
      loop.atomic %v, %y[0] operator = "fadd"
      loop.yield
    }
    loop.yield
  }
}
