// RUN: hlo-opt %s --split-input-file --stage=llvm-before-optimizations --cpu=haswell --triple=x86_64-linux-gnu | filecheck %s

// With an identity, each lane has a total of its own. Halves are combined, and the init value last.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: phi <8 x float>
// CHECK: fadd <8 x float>
// CHECK: fadd <4 x float>
// CHECK: fadd <2 x float>
// CHECK: fadd <1 x float>
// CHECK: fadd float
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    %zero = arith.constant -0.0 : f32
    %r = loop.reduce vector %i = 0 to 64 lanes 8 from %zero, %zero : f32 {
      %v = loop.load %x[%i] : f32
      loop.yield %v
    } with (%a: f32, %b: f32) {
      %c = arith.addf %a, %b : f32
      loop.yield %c
    }
    loop.yield
  }
}

// -----

// Without, the total is a scalar, and a vector that would change it goes in lane by lane.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: phi float
// CHECK: @llvm.vector.reduce.or.v8i1
// CHECK: store <8 x float>
// CHECK: load float
// CHECK: fadd float
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    %zero = arith.constant -0.0 : f32
    %r = loop.reduce vector %i = 0 to 64 lanes 8 from %zero : f32 {
      %v = loop.load %x[%i] : f32
      loop.yield %v
    } with (%a: f32, %b: f32) {
      %c = arith.addf %a, %b : f32
      loop.yield %c
    }
    loop.yield
  }
}

// -----

// A scan of 8 lanes takes three levels, and one more step for what came before.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-COUNT-4: fadd <8 x float>
// CHECK-NOT: fadd
// CHECK: store <8 x float>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    %zero = arith.constant -0.0 : f32
    %r = loop.scan vector %i = 0 to 64 lanes 8 from %zero : f32 {
      %v = loop.load %x[%i] : f32
      loop.yield %v
    } with (%a: f32, %b: f32) {
      %c = arith.addf %a, %b : f32
      loop.yield %c
    } with (%j: index, %prefix: f32) {
      loop.store %prefix, %y[%j]
      loop.yield
    }
    loop.yield
  }
}
