builtin.module attributes {hlo.target = #hlo.setting<[["platform", "cpu"], ["triple", ""], ["cpu", ""], ["vector_bits", 256], ["vector_registers", 16], ["has_fma", true], ["gpu_arch", "sm_80"], ["has_cublas", false], ["fast_math", false], ["ranks", 0]]>, hlo.stage = "fused"} {
  func.func @main(%x.1: tensor<8x16xf32>, %w.1: tensor<16x16xf32>, %i.1: tensor<8xi32>) -> (tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>) attributes {hlo.signature = (tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>) -> (tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>)} {
    %constant.21 = hlo.constant s32<0> : tensor<i32>
    %while.6, %while.7 = hlo.while %constant.21, %x.1 trip_count = 3 : tensor<i32>, tensor<8x16xf32> (%get-tuple-element.9: tensor<i32>, %get-tuple-element.10: tensor<8x16xf32>) {
      %lt.1 = hlo.fusion %get-tuple-element.9 kind = "loop" : tensor<i1> (%0: tensor<i32>) {
        %constant.13 = hlo.constant s32<3> : tensor<i32>
        %lt.1_1 = hlo.compare %0, %constant.13 direction = "LT" : tensor<i1>
        hlo.return %lt.1_1
      }
      hlo.return %lt.1
    }, (%get-tuple-element.3: tensor<i32>, %get-tuple-element.4: tensor<8x16xf32>) {
      %add.2 = hlo.fusion %get-tuple-element.3 kind = "loop" : tensor<i32> (%1: tensor<i32>) {
        %constant.11 = hlo.constant s32<1> : tensor<i32>
        %add.2_1 = hlo.add %1, %constant.11 : tensor<i32>
        hlo.return %add.2_1
      }
      %min.3 = hlo.fusion %get-tuple-element.4, %w.1 kind = "dot" : tensor<8x16xf32> (%2: tensor<8x16xf32>, %3: tensor<16x16xf32>) {
        %dot_general.1 = hlo.dot %2, %3 lhs_contracting_dims = [1] rhs_contracting_dims = [0] : tensor<8x16xf32>
        %min.2 = hlo.constant f32<2.0> : tensor<8x16xf32>
        %max.2 = hlo.constant f32<-2.0> : tensor<8x16xf32>
        %max.3 = hlo.maximum %max.2, %dot_general.1 : tensor<8x16xf32>
        %min.3_1 = hlo.minimum %min.2, %max.3 : tensor<8x16xf32>
        hlo.return %min.3_1
      }
      hlo.return %add.2, %min.3
    }
    %top_k.4 = hlo.fusion %x.1 kind = "topk" : tensor<8x2xf32> (%4: tensor<8x16xf32>) {
      %top_k.4_1, %top_k.5 = hlo.topk %4 k = 2 : tensor<8x2xf32>, tensor<8x2xi32>
      hlo.return %top_k.4_1
    }
    %sub.7 = hlo.fusion %while.7 kind = "row" rows = 8 : tensor<8x16xf32> (%5: tensor<8x16xf32>) {
      %reduce_max.7 = hlo.fusion %5 kind = "reduce" : tensor<8xf32> (%6: tensor<8x16xf32>) {
        %constant.20 = hlo.constant f32<-inf> : tensor<f32>
        %reduce_max.7_1 = hlo.reduce %6, %constant.20 dimensions = [1] : tensor<8xf32> (%reduce_max.3: tensor<f32>, %reduce_max.4: tensor<f32>) {
          %reduce_max.5 = hlo.maximum %reduce_max.3, %reduce_max.4 : tensor<f32>
          hlo.return %reduce_max.5
        }
        hlo.return %reduce_max.7_1
      }
      %sub.7_1 = hlo.fusion %reduce_max.7, %5 kind = "loop" : tensor<8x16xf32> (%7: tensor<8xf32>, %8: tensor<8x16xf32>) {
        %sub.6 = hlo.broadcast %7 dimensions = [0] : tensor<8x16xf32>
        %sub.7_2 = hlo.subtract %8, %sub.6 : tensor<8x16xf32>
        hlo.return %sub.7_2
      }
      hlo.return %sub.7_1
    }
    %reduce_window_sum.7 = hlo.fusion %x.1 kind = "scan" : tensor<8x16xf32> (%9: tensor<8x16xf32>) {
      %constant.15 = hlo.constant f32<0.0> : tensor<f32>
      %reduce_window_sum.7_1 = hlo.reduce_window %9, %constant.15 strides = [1, 1] low = [0, 15] high = [0, 0] base_dilations = [1, 1] window_dilations = [1, 1] window = [1, 16] : tensor<8x16xf32> (%reduce_window_sum.3: tensor<f32>, %reduce_window_sum.4: tensor<f32>) {
        %reduce_window_sum.5 = hlo.add %reduce_window_sum.3, %reduce_window_sum.4 : tensor<f32>
        hlo.return %reduce_window_sum.5
      }
      hlo.return %reduce_window_sum.7_1
    }
    %sort.5 = hlo.fusion %i.1 kind = "sort" : tensor<8xi32> (%10: tensor<8xi32>) {
      %sort.5_1 = hlo.sort %10 dimension = 0 : tensor<8xi32> (%sort.2: tensor<i32>, %sort.3: tensor<i32>) {
        %lt_to.1 = hlo.compare %sort.2, %sort.3 direction = "LT" : tensor<i1>
        hlo.return %lt_to.1
      }
      hlo.return %sort.5_1
    }
    %reduce_sum.7 = hlo.fusion %w.1 kind = "reduce" : tensor<16xf32> (%11: tensor<16x16xf32>) {
      %constant.15_1 = hlo.constant f32<0.0> : tensor<f32>
      %reduce_sum.7_1 = hlo.reduce %11, %constant.15_1 dimensions = [0] : tensor<16xf32> (%reduce_sum.3: tensor<f32>, %reduce_sum.4: tensor<f32>) {
        %reduce_sum.5 = hlo.add %reduce_sum.3, %reduce_sum.4 : tensor<f32>
        hlo.return %reduce_sum.5
      }
      hlo.return %reduce_sum.7_1
    }
    %add.9 = hlo.fusion %w.1 kind = "loop" : tensor<16x16xf32> (%12: tensor<16x16xf32>) {
      %transpose.1 = hlo.transpose %12 dimensions = [1, 0] : tensor<16x16xf32>
      %add.7 = hlo.constant f32<1.0> : tensor<16x16xf32>
      %add.9_1 = hlo.add %transpose.1, %add.7 : tensor<16x16xf32>
      hlo.return %add.9_1
    }
    %scatter-add.5 = hlo.fusion %i.1, %w.1, %x.1 kind = "scatter" : tensor<16x16xf32> (%13: tensor<8xi32>, %14: tensor<16x16xf32>, %15: tensor<8x16xf32>) {
      %broadcast.3 = hlo.constant s32<0> : tensor<8xi32>
      %lt.3 = hlo.compare %13, %broadcast.3 direction = "LT" : tensor<8xi1>
      %broadcast.2 = hlo.constant s32<16> : tensor<8xi32>
      %add.8 = hlo.add %13, %broadcast.2 : tensor<8xi32>
      %select_n.1 = hlo.select %lt.3, %add.8, %13 : tensor<8xi32>
      %broadcast_in_dim.3 = hlo.reshape %select_n.1 : tensor<8x1xi32>
      %scatter-add.5_1 = hlo.scatter %14, %broadcast_in_dim.3, %15 update_window_dims = [1] inserted_window_dims = [0] scatter_dims_to_operand_dims = [0] index_vector_dim = 1 : tensor<16x16xf32> (%scatter-add.2: tensor<f32>, %scatter-add.3: tensor<f32>) {
        %add.5 = hlo.add %scatter-add.2, %scatter-add.3 : tensor<f32>
        hlo.return %add.5
      }
      hlo.return %scatter-add.5_1
    }
    func.return %sub.7, %reduce_window_sum.7, %scatter-add.5, %sort.5, %top_k.4, %reduce_sum.7, %add.9 : tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>
  }
}
