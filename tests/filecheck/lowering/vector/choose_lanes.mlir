// RUN: hlo-opt %s --split-input-file --passes=loop-vectorize --cpu=haswell --triple=x86_64-linux-gnu | filecheck %s

// A short body takes four registers' worth of lanes.
// CHECK-LABEL: loop.kernel
// CHECK: loop.for vector %{{.*}} = 0 to 256 lanes 32
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 256 {
      %v = loop.load %x[%i] : f32
      loop.store %v, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A body with a strided access takes one register's.
// CHECK-LABEL: loop.kernel
// CHECK: loop.for vector %{{.*}} = 0 to 128 lanes 8
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 128 {
      %v = loop.load %x[%i * 2] : f32
      loop.store %v, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A short loop takes no more lanes than it can half fill.
// CHECK-LABEL: loop.kernel
// CHECK: loop.for vector %{{.*}} = 0 to 3 lanes 4
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 3 {
      %v = loop.load %x[%i] : f32
      loop.store %v, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// Lanes that are set are kept.
// CHECK-LABEL: loop.kernel
// CHECK: loop.for vector %{{.*}} = 0 to 256 lanes 6
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 256 lanes 6 {
      %v = loop.load %x[%i] : f32
      loop.store %v, %y[%i]
      loop.yield
    }
    loop.yield
  }
}

// -----

// A vector loop inside another becomes serial.
// CHECK-LABEL: loop.kernel
// CHECK: loop.for vector
// CHECK: loop.for serial %{{.*}} = 0 to 4 {
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      loop.for vector %j = 0 to 4 lanes 4 {
        %v = loop.load %x[%j] : f32
        loop.store %v, %y[%i]
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}

// -----

// A loop with a buffer of its own becomes serial, though it has lanes.
// CHECK-LABEL: loop.kernel
// CHECK: loop.for serial %{{.*}} = 0 to 8 {
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      %own = loop.alloc : memref<4xf32>
      loop.yield
    }
    loop.yield
  }
}

// -----

// So does one whose lanes disagree on an inner loop's bounds. The inner one is widened instead.
// CHECK-LABEL: loop.kernel
// CHECK: loop.for serial %{{.*}} = 0 to 8 {
// CHECK: loop.for vector %{{.*}} lanes 4
builtin.module attributes {hlo.stage = "buffers"} {
  func.func @main(%x: tensor<256xf32>, %y: memref<256xf32>) attributes {loop.arena = #hlo.setting<0>} {
    loop.launch %x, %y kernel = "k"
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<256xf32>, %y: memref<256xf32>) {
    loop.for vector %i = 0 to 8 lanes 8 {
      loop.for vector %j = 0 to %i lanes 4 {
        %v = loop.load %x[%j] : f32
        loop.store %v, %y[%i * 8 + %j]
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}
