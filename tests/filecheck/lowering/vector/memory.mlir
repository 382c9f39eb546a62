// RUN: hlo-opt %s --split-input-file --stage=llvm-before-optimizations --cpu=haswell --triple=x86_64-linux-gnu | filecheck %s

// A stride of -1 is a whole vector, reversed.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: load <4 x float>
// CHECK: shufflevector {{.*}} <i32 3, i32 2, i32 1, i32 0>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 4 lanes 4 {
      %v = loop.load %x[-%i + 3] : f32
      loop.store %v, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A short stride loads whole groups of neighbours, where the array has them, and picks from those.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: load <12 x float>
// CHECK: shufflevector {{.*}} <i32 0, i32 3, i32 6, i32 9>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 4 lanes 4 {
      %v = loop.load %x[%i * 3] : f32
      loop.store %v, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A long stride goes lane by lane.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-COUNT-4: load float
// CHECK-COUNT-4: store float
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 4 lanes 4 {
      %v = loop.load %x[%i * 9] : f32
      loop.store %v, %y[%i * 9]
      loop.yield
    }
    loop.yield
  }
}

// -----

// An offset with no stride takes a gather or a scatter.
// CHECK-LABEL: define {{.*}} @k(
// CHECK: @llvm.masked.gather.v8f32
// CHECK: @llvm.masked.scatter.v8f32
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      %v = loop.load %x[(%i mod 3)] : f32
      loop.store %v, %y[(%i floordiv 2) + (%i mod 2) * 9]
      loop.yield
    }
    loop.yield
  }
}

// -----

// Stores to neighbours are interleaved into one.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-NOT: store
// CHECK: shufflevector {{.*}} <i32 0, i32 4, i32 1, i32 5, i32 2, i32 6, i32 3, i32 7>
// CHECK: store <8 x float>
// CHECK-NEXT: ret void
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 4 lanes 4 {
      %v = loop.load %x[%i] : f32
      loop.store %v, %y[%i * 2]
      loop.store %v, %y[%i * 2 + 1]
      loop.yield
    }
    loop.yield
  }
}

// -----

// Loads of four neighbours become one for each lane, and a transpose.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-COUNT-8: load <4 x float>
// CHECK-NOT: load
// CHECK: ret void
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      %v0 = loop.load %x[%i * 9] : f32
      %v1 = loop.load %x[%i * 9 + 1] : f32
      %v2 = loop.load %x[%i * 9 + 2] : f32
      %v3 = loop.load %x[%i * 9 + 3] : f32
      loop.yield
    }
    loop.yield
  }
}

// -----

// A prefetch takes one hint for each cache line that the lanes span.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-COUNT-2: call void @llvm.prefetch
// CHECK-NEXT: ret void
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 32 lanes 32 {
      loop.prefetch %x[%i + 64]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A square is transposed in registers.
// CHECK-LABEL: define {{.*}} @k(
// CHECK-COUNT-4: load <4 x float>
// CHECK-COUNT-8: shufflevector
// CHECK-COUNT-4: store <4 x float>
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    %t = loop.alloc : memref<16xf32>
    loop.transpose %t, %y[0, 0] side = 4 pitches = [4, 16]
    loop.yield
  }
}
