// RUN: hlo-opt %s --passes=hlo-accumulate-windows --split-input-file | filecheck %s
// A sum that starts at +0 is updated only in the window.

func.func @main(%x: tensor<1000xf32>, %u: tensor<2xf32>, %n: tensor<i32>) -> tensor<1000xf32> {
  %zero = hlo.constant s32<0> : tensor<i32>
  %one = hlo.constant s32<1> : tensor<i32>
  %zeros = hlo.constant f32<0.0> : tensor<1000xf32>
  %end, %result = hlo.while %zero, %zeros : tensor<i32>, tensor<1000xf32> (%m: tensor<i32>, %unused: tensor<1000xf32>) {
    %more = hlo.compare %m, %n direction = "LT" : tensor<i1>
    hlo.return %more
  }, (%i: tensor<i32>, %sum: tensor<1000xf32>) {
    %next = hlo.add %i, %one : tensor<i32>
    %sparse = hlo.dynamic_update_slice %zeros, %u, %i : tensor<1000xf32>
    %total = hlo.add %sum, %sparse : tensor<1000xf32>
    hlo.return %next, %total
  }
  func.return %result : tensor<1000xf32>
}
// CHECK:      %[[OLD:.*]] = hlo.dynamic_slice %sum, %[[AT:.*]] sizes = [2]
// CHECK-NEXT: %[[NEW:.*]] = hlo.add %[[OLD]], %u : tensor<2xf32>
// CHECK-NEXT: %[[SUM:.*]] = hlo.dynamic_update_slice %sum, %[[NEW]], %[[AT]]
// CHECK-NEXT: hlo.return %next, %[[SUM]]

// -----
// An argument may hold -0, which the zeros turn into +0. They are added until it holds none.

func.func @main(%x: tensor<1000xf32>, %u: tensor<2xf32>, %n: tensor<i32>) -> tensor<1000xf32> {
  %zero = hlo.constant s32<0> : tensor<i32>
  %one = hlo.constant s32<1> : tensor<i32>
  %zeros = hlo.constant f32<0.0> : tensor<1000xf32>
  %end, %result = hlo.while %zero, %x : tensor<i32>, tensor<1000xf32> (%m: tensor<i32>, %unused: tensor<1000xf32>) {
    %more = hlo.compare %m, %n direction = "LT" : tensor<i1>
    hlo.return %more
  }, (%i: tensor<i32>, %sum: tensor<1000xf32>) {
    %next = hlo.add %i, %one : tensor<i32>
    %sparse = hlo.dynamic_update_slice %zeros, %u, %i : tensor<1000xf32>
    %total = hlo.add %sum, %sparse : tensor<1000xf32>
    hlo.return %next, %total
  }
  func.return %result : tensor<1000xf32>
}
// CHECK:      hlo.conditional
// CHECK-NEXT: %sparse = hlo.dynamic_update_slice %zeros
// CHECK-NEXT: hlo.add %sum, %sparse
// CHECK:      hlo.reduce
// CHECK:      hlo.dynamic_slice %sum
// CHECK:      hlo.dynamic_update_slice %sum

// -----
// Windows that may overlap are summed first, while the old values there are set aside.

func.func @main(%x: tensor<1000xf32>, %u: tensor<2xf32>, %n: tensor<i32>) -> tensor<1000xf32> {
  %zero = hlo.constant s32<0> : tensor<i32>
  %one = hlo.constant s32<1> : tensor<i32>
  %zeros = hlo.constant f32<0.0> : tensor<1000xf32>
  %end, %result = hlo.while %zero, %zeros : tensor<i32>, tensor<1000xf32> (%m: tensor<i32>, %unused: tensor<1000xf32>) {
    %more = hlo.compare %m, %n direction = "LT" : tensor<i1>
    hlo.return %more
  }, (%i: tensor<i32>, %sum: tensor<1000xf32>) {
    %next = hlo.add %i, %one : tensor<i32>
    %a = hlo.dynamic_update_slice %zeros, %u, %i : tensor<1000xf32>
    %b = hlo.dynamic_update_slice %zeros, %u, %next : tensor<1000xf32>
    %sparse = hlo.add %a, %b : tensor<1000xf32>
    %total = hlo.add %sum, %sparse : tensor<1000xf32>
    hlo.return %next, %total
  }
  func.return %result : tensor<1000xf32>
}
// CHECK:      %[[FIRST:.*]] = hlo.dynamic_slice %sum
// CHECK-NEXT: %[[SECOND:.*]] = hlo.dynamic_slice %sum
// CHECK-NOT:  hlo.add {{.*}} : tensor<1000xf32>
// CHECK:      hlo.add %[[FIRST]],
// CHECK:      hlo.add %[[SECOND]],
// CHECK-NOT:  hlo.add {{.*}} : tensor<1000xf32>
