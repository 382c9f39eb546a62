// RUN: hlo-opt %s --passes=hlo-choose-schedules,hlo-lower-fusions --split-input-file | filecheck %s

// The loops are those of the schedule, which the chooser leaves alone.
func.func @main(%x: tensor<60x40xf32>) -> tensor<60x40xf32> {
  %y = hlo.fusion %x kind = "loop" schedule = #hlo.nest<loops = [60, 40], order = [1, 0], lanes = 4, tiles = [60, 10], threads = true> : tensor<60x40xf32> (%a: tensor<60x40xf32>) {
    %b = hlo.negate %a : tensor<60x40xf32>
    hlo.return %b
  }
  func.return %y : tensor<60x40xf32>
}
// CHECK:      loop.for parallel %[[TILE:.*]] = 0 to 4 {
// CHECK-NEXT:   loop.for serial %[[J:.*]] = %[[TILE]] * 10 to %[[TILE]] * 10 + 10 {
// CHECK-NEXT:     loop.for vector %[[I:.*]] = 0 to 60 lanes 4 {
// CHECK-NEXT:       loop.element %{{.*}}[%[[I]], %[[J]]]

// -----
// So are the tile of a product, and the split of its reduction.
func.func @main(%x: tensor<6x90xf32>, %w: tensor<90x8xf32>) -> tensor<6x8xf32> {
  %y = hlo.fusion %x, %w kind = "dot" schedule = #hlo.tiled<lanes = 4, registers = [3, 1], block = [6, 8, 32], split = 3> : tensor<6x8xf32> (%a: tensor<6x90xf32>, %b: tensor<90x8xf32>) {
    %c = hlo.dot %a, %b lhs_contracting_dims = [1] rhs_contracting_dims = [0] : tensor<6x8xf32>
    hlo.return %c
  }
  func.return %y : tensor<6x8xf32>
}
// CHECK:      kernel = "dot_1" : tensor<3x48xf32>
// CHECK-NEXT: kernel = "combine_1"
// CHECK:      loop.for vector %{{.*}} = 0 to 4 lanes 4 {
// CHECK:        loop.for serial {{.*}} : f32, f32, f32 (
