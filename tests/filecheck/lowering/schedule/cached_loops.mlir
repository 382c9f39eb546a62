// RUN: hlo-opt %s --cpu=x86-64-v3 --passes=hlo-fuse,hlo-schedule-loops | filecheck %s
// RUN: hlo-opt %s --cpu=x86-64-v3 --passes=hlo-fuse,hlo-choose-schedules | filecheck %s --check-prefix=ALONE
// An update that alone would use threads stays in the cache of the dot product that reads it.

func.func @main(%x: tensor<50000xf32>, %limit: tensor<f32>) -> tensor<50000xf32> {
  %result, %last = hlo.while %x, %limit : tensor<50000xf32>, tensor<f32> (%unused: tensor<50000xf32>, %error: tensor<f32>) {
    %more = hlo.compare %error, %limit direction = "GE" : tensor<i1>
    hlo.return %more
  }, (%v: tensor<50000xf32>, %old: tensor<f32>) {
    %next = hlo.multiply %v, %x : tensor<50000xf32>
    %norm = hlo.dot %next, %next lhs_contracting_dims = [0] rhs_contracting_dims = [0] : tensor<f32>
    hlo.return %next, %norm
  }
  func.return %result : tensor<50000xf32>
}
// CHECK: %next = hlo.fusion {{.*}} threads = false
// ALONE: %next = hlo.fusion {{.*}} threads = true
