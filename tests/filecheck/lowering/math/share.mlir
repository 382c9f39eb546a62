// RUN: hlo-opt %s --split-input-file --passes=loop-share-math | filecheck %s

// Three scalar sines call one copy, and a lone exponential stays.
builtin.module {
  loop.kernel symbol = "k" (%x: tensor<1xf32>, %y: memref<1xf32>) {
    %v = loop.load %x[0] : f32
    %a = math.sin %v : f32
    %b = math.sin %a : f32
    %c = math.sin %b : f32
    %r = math.exp %c : f32
    loop.store %r, %y[0]
    loop.yield
  }
}
// CHECK:      %a = func.call @xhlo.math.sin.f32(%v)
// CHECK-NEXT: %b = func.call @xhlo.math.sin.f32(%a)
// CHECK-NEXT: %c = func.call @xhlo.math.sin.f32(%b)
// CHECK-NEXT: math.exp %c
// CHECK:      func.func private @xhlo.math.sin.f32
// CHECK-NEXT:   math.sin

// -----

// A vector loop may hold more copies.
builtin.module {
  loop.kernel symbol = "k" (%x: tensor<64xf32>, %y: memref<64xf32>) {
    loop.for vector %i = 0 to 64 {
      %v = loop.load %x[%i] : f32
      %a = math.sin %v : f32
      %b = math.sin %a : f32
      %c = math.sin %b : f32
      loop.store %c, %y[%i]
      loop.yield
    }
    loop.yield
  }
}
// CHECK:     loop.for vector
// CHECK-NOT: func.call
