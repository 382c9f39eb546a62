// RUN: hlo-opt %s --split-input-file --passes=loop-share-math | filecheck %s

// Nine sines call one copy, and a lone exponential stays.
builtin.module {
  loop.kernel symbol = "k" (%x: tensor<1xf32>, %y: memref<1xf32>) {
    %s0 = loop.load %x[0] : f32
    %s1 = math.sin %s0 : f32
    %s2 = math.sin %s1 : f32
    %s3 = math.sin %s2 : f32
    %s4 = math.sin %s3 : f32
    %s5 = math.sin %s4 : f32
    %s6 = math.sin %s5 : f32
    %s7 = math.sin %s6 : f32
    %s8 = math.sin %s7 : f32
    %s9 = math.sin %s8 : f32
    %r = math.exp %s9 : f32
    loop.store %r, %y[0]
    loop.yield
  }
}
// CHECK-COUNT-9: func.call @xhlo.math.sin.f32
// CHECK-NEXT:    math.exp %s9
// CHECK:         func.func private @xhlo.math.sin.f32
// CHECK-NEXT:      math.sin

// -----

// Eight stay as they are.
builtin.module {
  loop.kernel symbol = "k" (%x: tensor<1xf32>, %y: memref<1xf32>) {
    %s0 = loop.load %x[0] : f32
    %s1 = math.sin %s0 : f32
    %s2 = math.sin %s1 : f32
    %s3 = math.sin %s2 : f32
    %s4 = math.sin %s3 : f32
    %s5 = math.sin %s4 : f32
    %s6 = math.sin %s5 : f32
    %s7 = math.sin %s6 : f32
    %s8 = math.sin %s7 : f32
    %r = math.exp %s8 : f32
    loop.store %r, %y[0]
    loop.yield
  }
}
// CHECK:     loop.kernel
// CHECK-NOT: func.call
