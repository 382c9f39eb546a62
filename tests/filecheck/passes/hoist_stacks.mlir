// RUN: hlo-opt %s --passes=hlo-hoist-stacks | filecheck %s
// The cosines depend on no other step, and leave the loop. The running sums stay.

func.func @main(%x: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
  %zero = hlo.constant s32<0> : tensor<i32>
  %one = hlo.constant s32<1> : tensor<i32>
  %last = hlo.constant s32<64> : tensor<i32>
  %start = hlo.constant f32<0.0> : tensor<1xf32>
  %r0, %r1, %r2, %r3 = hlo.while %zero, %start, %x, %x trip_count = 64 : tensor<i32>, tensor<1xf32>, tensor<64xf32>, tensor<64xf32> (%m: tensor<i32>, %a: tensor<1xf32>, %b: tensor<64xf32>, %c: tensor<64xf32>) {
    %more = hlo.compare %m, %last direction = "LT" : tensor<i1>
    hlo.return %more
  }, (%i: tensor<i32>, %sum: tensor<1xf32>, %cosines: tensor<64xf32>, %sums: tensor<64xf32>) {
    %e = hlo.dynamic_slice %x, %i sizes = [1] : tensor<1xf32>
    %cosine = hlo.cosine %e : tensor<1xf32>
    %total = hlo.add %sum, %e : tensor<1xf32>
    %more_cosines = hlo.dynamic_update_slice %cosines, %cosine, %i : tensor<64xf32>
    %more_sums = hlo.dynamic_update_slice %sums, %total, %i : tensor<64xf32>
    %next = hlo.add %i, %one : tensor<i32>
    hlo.return %next, %total, %more_cosines, %more_sums
  }
  func.return %r2, %r3 : tensor<64xf32>, tensor<64xf32>
}
// CHECK:     %[[ALL:.*]] = hlo.gather %x
// CHECK:     hlo.cosine %[[ALL]] : tensor<64xf32>
// CHECK:     hlo.while
// CHECK-NOT:   hlo.cosine
// CHECK:       %more_sums = hlo.dynamic_update_slice
