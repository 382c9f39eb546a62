// RUN: hlo-opt %s --split-input-file | filecheck %s

// A channel and global ids change what a reduction's groups count.
func.func @main(%x: tensor<4xbf16>) -> tensor<2xf32> {
  %0 = "stablehlo.all_reduce"(%x) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) : (tensor<4xbf16>) -> tensor<4xf32>
  %1 = "stablehlo.reduce_scatter"(%0) <{channel_handle = #stablehlo.channel_handle<handle = 2, type = 1>, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, scatter_dimension = 0 : i64}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) : (tensor<4xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
// CHECK: hlo.convert %x
// CHECK: hlo.all_reduce {{.*}} mode = "device"
// CHECK: hlo.reduce_scatter {{.*}} mode = "replica_and_partition"

// -----
// With a channel, the collectives that only move data count partitions.
func.func @main(%x: tensor<2x2xf32>) -> (tensor<2x4xf32>, tensor<ui32>) {
  %0 = "stablehlo.all_gather"(%x) <{all_gather_dim = 0 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<2x2xf32>) -> tensor<4x2xf32>
  %1 = "stablehlo.all_to_all"(%0) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, concat_dimension = 1 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, split_count = 2 : i64, split_dimension = 0 : i64}> : (tensor<4x2xf32>) -> tensor<2x4xf32>
  %2 = "stablehlo.collective_permute"(%1) <{channel_handle = #stablehlo.channel_handle<handle = 2, type = 1>, source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %3 = "stablehlo.collective_broadcast"(%2) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %4 = stablehlo.partition_id : tensor<ui32>
  return %3, %4 : tensor<2x4xf32>, tensor<ui32>
}
// CHECK: hlo.all_gather %x replica_groups
// CHECK: hlo.all_to_all {{.*}} mode = "partition"
// CHECK: hlo.transpose
// CHECK: hlo.collective_permute {{.*}} mode = "partition"

// -----
// Pairs of devices are an attribute of a transfer, or among its frontend attributes.
func.func @main(%t: !stablehlo.token) -> !stablehlo.token {
  %0:2 = "stablehlo.infeed"(%t) <{infeed_config = ""}> : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
  %1 = "stablehlo.send"(%0#0, %0#1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  %2:2 = "stablehlo.recv"(%1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}> {mhlo.frontend_attributes = {_xla_send_recv_source_target_pairs = "{{0,1}}"}} : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
  %3 = "stablehlo.outfeed"(%2#0, %2#1) <{outfeed_config = ""}> : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  return %3 : !stablehlo.token
}
// CHECK: hlo.send {{.*}} source_target_pairs = {{\[\[}}0, 1]]
// CHECK: hlo.recv {{.*}} source_target_pairs = {{\[\[}}0, 1]]

// -----
// A shard_map takes a slice on the way in, and sums and gathers on the way out.
module attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2], device_ids=[3, 2, 1, 0]>
  func.func @main(%x: tensor<4xf32>) -> tensor<2xf32> {
    %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"a", "b"}]>] out_shardings=[<@mesh, [{"a"}], unreduced={"b"}>] manual_axes={"a", "b"} (%y: tensor<1xf32>) {
      sdy.return %y : tensor<1xf32>
    } : (tensor<4xf32>) -> tensor<2xf32>
    return %0 : tensor<2xf32>
  }
}
// CHECK: hlo.dynamic_slice %x
// CHECK: hlo.all_reduce %y mode = "device" replica_groups = {{\[\[}}3, 2], [1, 0]]
// CHECK: hlo.all_gather {{.*}} replica_groups = {{\[\[}}3, 1], [2, 0]]

// -----
// An array with no defined value is zeros.
func.func @main() -> tensor<2xf32> {
  %x = stablehlo.custom_call @AllocateBuffer() : () -> tensor<2xf32>
  return %x : tensor<2xf32>
}
// CHECK: %x = hlo.constant
