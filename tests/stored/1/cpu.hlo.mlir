builtin.module {
  func.func private @clip.1(%Arg_0.2: tensor<8x16xf32>, %Arg_1.2: tensor<i32>, %Arg_2.1: tensor<i32>) -> tensor<8x16xf32> {
    %convert_element_type.3 = hlo.convert %Arg_2.1 : tensor<f32>
    %min.2 = hlo.broadcast %convert_element_type.3 : tensor<8x16xf32>
    %convert_element_type.2 = hlo.convert %Arg_1.2 : tensor<f32>
    %max.2 = hlo.broadcast %convert_element_type.2 : tensor<8x16xf32>
    %max.3 = hlo.maximum %max.2, %Arg_0.2 : tensor<8x16xf32>
    %min.3 = hlo.minimum %min.2, %max.3 : tensor<8x16xf32>
    func.return %min.3 : tensor<8x16xf32>
  }
  func.func private @closed_call.2(%Arg_0.3: tensor<16x16xf32>, %Arg_1.3: tensor<8x16xf32>) -> tensor<8x16xf32> {
    %dot_general.1 = hlo.dot %Arg_1.3, %Arg_0.3 lhs_contracting_dims = [1] rhs_contracting_dims = [0] : tensor<8x16xf32>
    %constant.10 = hlo.constant s32<-2> : tensor<i32>
    %constant.9 = hlo.constant s32<2> : tensor<i32>
    %jit_clip_.1 = hlo.call %dot_general.1, %constant.10, %constant.9 callee = "clip.1" : tensor<8x16xf32>
    func.return %jit_clip_.1 : tensor<8x16xf32>
  }
  func.func private @cumsum_0.7(%Arg_0.6: tensor<8x16xf32>) -> tensor<8x16xf32> {
    %constant.15 = hlo.constant f32<0.0> : tensor<f32>
    %reduce_window_sum.7 = hlo.reduce_window %Arg_0.6, %constant.15 strides = [1, 1] low = [0, 15] high = [0, 0] base_dilations = [1, 1] window_dilations = [1, 1] window = [1, 16] : tensor<8x16xf32> (%reduce_window_sum.3: tensor<f32>, %reduce_window_sum.4: tensor<f32>) {
      %reduce_window_sum.5 = hlo.add %reduce_window_sum.3, %reduce_window_sum.4 : tensor<f32>
      hlo.return %reduce_window_sum.5
    }
    func.return %reduce_window_sum.7 : tensor<8x16xf32>
  }
  func.func private @cumsum.8(%Arg_0.7: tensor<8x16xf32>) -> tensor<8x16xf32> {
    %call.1 = hlo.call %Arg_0.7 callee = "cumsum_0.7" : tensor<8x16xf32>
    func.return %call.1 : tensor<8x16xf32>
  }
  func.func private @sort.11(%Arg_0.9: tensor<8xi32>) -> tensor<8xi32> {
    %sort.5 = hlo.sort %Arg_0.9 dimension = 0 : tensor<8xi32> (%sort.2: tensor<i32>, %sort.3: tensor<i32>) {
      %lt_to.1 = hlo.compare %sort.2, %sort.3 direction = "LT" : tensor<i1>
      hlo.return %lt_to.1
    }
    func.return %sort.5 : tensor<8xi32>
  }
  func.func @main(%x.1: tensor<8x16xf32>, %w.1: tensor<16x16xf32>, %i.1: tensor<8xi32>) -> (tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>) {
    %constant.21 = hlo.constant s32<0> : tensor<i32>
    %while.6, %while.7, %0 = hlo.while %constant.21, %x.1, %w.1 : tensor<i32>, tensor<8x16xf32>, tensor<16x16xf32> (%get-tuple-element.9: tensor<i32>, %get-tuple-element.10: tensor<8x16xf32>, %get-tuple-element.11: tensor<16x16xf32>) {
      %constant.13 = hlo.constant s32<3> : tensor<i32>
      %lt.1 = hlo.compare %get-tuple-element.9, %constant.13 direction = "LT" : tensor<i1>
      hlo.return %lt.1
    }, (%get-tuple-element.3: tensor<i32>, %get-tuple-element.4: tensor<8x16xf32>, %get-tuple-element.5: tensor<16x16xf32>) {
      %constant.11 = hlo.constant s32<1> : tensor<i32>
      %add.2 = hlo.add %get-tuple-element.3, %constant.11 : tensor<i32>
      %closed_call.1 = hlo.call %get-tuple-element.5, %get-tuple-element.4 callee = "closed_call.2" : tensor<8x16xf32>
      hlo.return %add.2, %closed_call.1, %get-tuple-element.5
    }
    %top_k.4, %top_k.5 = hlo.topk %x.1 k = 2 : tensor<8x2xf32>, tensor<8x2xi32>
    %constant.20 = hlo.constant f32<-inf> : tensor<f32>
    %reduce_max.7 = hlo.reduce %while.7, %constant.20 dimensions = [1] : tensor<8xf32> (%reduce_max.3: tensor<f32>, %reduce_max.4: tensor<f32>) {
      %reduce_max.5 = hlo.maximum %reduce_max.3, %reduce_max.4 : tensor<f32>
      hlo.return %reduce_max.5
    }
    %broadcast_in_dim.2 = hlo.reshape %reduce_max.7 : tensor<8x1xf32>
    %sub.4 = hlo.broadcast %broadcast_in_dim.2 dimensions = [0, 1] : tensor<8x1xf32>
    %sub.5 = hlo.reshape %sub.4 : tensor<8xf32>
    %sub.6 = hlo.broadcast %sub.5 dimensions = [0] : tensor<8x16xf32>
    %sub.7 = hlo.subtract %while.7, %sub.6 : tensor<8x16xf32>
    %jit_cumsum_.1 = hlo.call %x.1 callee = "cumsum.8" : tensor<8x16xf32>
    %constant.18 = hlo.constant s32<0> : tensor<i32>
    %broadcast.3 = hlo.broadcast %constant.18 : tensor<8xi32>
    %lt.3 = hlo.compare %i.1, %broadcast.3 direction = "LT" : tensor<8xi1>
    %constant.17 = hlo.constant s32<16> : tensor<i32>
    %broadcast.2 = hlo.broadcast %constant.17 : tensor<8xi32>
    %add.8 = hlo.add %i.1, %broadcast.2 : tensor<8xi32>
    %select_n.1 = hlo.select %lt.3, %add.8, %i.1 : tensor<8xi32>
    %broadcast_in_dim.3 = hlo.reshape %select_n.1 : tensor<8x1xi32>
    %scatter-add.5 = hlo.scatter %w.1, %broadcast_in_dim.3, %x.1 update_window_dims = [1] inserted_window_dims = [0] scatter_dims_to_operand_dims = [0] index_vector_dim = 1 : tensor<16x16xf32> (%scatter-add.2: tensor<f32>, %scatter-add.3: tensor<f32>) {
      %add.5 = hlo.add %scatter-add.2, %scatter-add.3 : tensor<f32>
      hlo.return %add.5
    }
    %jit_sort_.1 = hlo.call %i.1 callee = "sort.11" : tensor<8xi32>
    %constant.19 = hlo.constant f32<0.0> : tensor<f32>
    %reduce_sum.7 = hlo.reduce %w.1, %constant.19 dimensions = [0] : tensor<16xf32> (%reduce_sum.3: tensor<f32>, %reduce_sum.4: tensor<f32>) {
      %reduce_sum.5 = hlo.add %reduce_sum.3, %reduce_sum.4 : tensor<f32>
      hlo.return %reduce_sum.5
    }
    %transpose.1 = hlo.transpose %w.1 dimensions = [1, 0] : tensor<16x16xf32>
    %constant.16 = hlo.constant f32<1.0> : tensor<f32>
    %add.7 = hlo.broadcast %constant.16 : tensor<16x16xf32>
    %add.9 = hlo.add %transpose.1, %add.7 : tensor<16x16xf32>
    func.return %sub.7, %jit_cumsum_.1, %scatter-add.5, %jit_sort_.1, %top_k.4, %reduce_sum.7, %add.9 : tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>
  }
}
