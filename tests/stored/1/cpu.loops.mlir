builtin.module attributes {hlo.target = #hlo.setting<[["platform", "cpu"], ["triple", ""], ["cpu", ""], ["vector_bits", 256], ["vector_registers", 16], ["has_fma", true], ["gpu_arch", "sm_80"], ["has_cublas", false], ["fast_math", false], ["ranks", 0]]>, hlo.stage = "loops"} {
  func.func @main(%x.1: tensor<8x16xf32>, %w.1: tensor<16x16xf32>, %i.1: tensor<8xi32>) -> (tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>) attributes {hlo.signature = (tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>) -> (tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>)} {
    %constant.21 = hlo.constant s32<0> : tensor<i32>
    %0 = loop.launch %w.1 kernel = "pack_1" : tensor<272xf32>
    %while.6, %while.7 = hlo.while %constant.21, %x.1 trip_count = 3 : tensor<i32>, tensor<8x16xf32> (%get-tuple-element.9: tensor<i32>, %get-tuple-element.10: tensor<8x16xf32>) {
      %lt.1 = loop.launch %get-tuple-element.9 kernel = "loop_2" : tensor<i1>
      hlo.return %lt.1
    }, (%get-tuple-element.3: tensor<i32>, %get-tuple-element.4: tensor<8x16xf32>) {
      %add.2 = loop.launch %get-tuple-element.3 kernel = "loop_3" reuses = [[0, 0]] : tensor<i32>
      %min.3 = loop.launch %0, %get-tuple-element.4, %w.1 kernel = "dot_1" : tensor<8x16xf32>
      hlo.return %add.2, %min.3
    }
    %top_k.4, %1 = loop.launch %x.1 kernel = "topk_1" : tensor<8x2xf32>, tensor<8x2xi32>
    %sub.7 = loop.launch %while.7 kernel = "row_1" reuses = [[0, 0]] : tensor<8x16xf32>
    %reduce_window_sum.7 = loop.launch %x.1 kernel = "scan_1" reuses = [[0, 0]] : tensor<8x16xf32>
    %sort.5 = loop.launch %i.1 kernel = "sort_1" : tensor<8xi32>
    %reduce_sum.7 = loop.launch %w.1 kernel = "reduce_1" : tensor<16xf32>
    %add.9 = loop.launch %w.1 kernel = "loop_1" : tensor<16x16xf32>
    %scatter-add.5 = loop.launch %x.1, %i.1, %w.1 kernel = "scatter_1" updates = [0] : tensor<16x16xf32>
    func.return %sub.7, %reduce_window_sum.7, %scatter-add.5, %sort.5, %top_k.4, %reduce_sum.7, %add.9 : tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>
  }
  loop.kernel symbol = "topk_1" (%0: tensor<8x16xf32>, %1: memref<8x2xf32>, %2: memref<8x2xi32>) {
    %3 = arith.constant 1 : i32
    %4 = arith.constant false
    %5 = arith.constant -1 : i32
    %6 = arith.constant 2147483647 : i32
    %7 = arith.constant 31 : i32
    %8 = arith.constant 0 : i32
    %9 = arith.constant 0.000000e+00 : f32
    loop.for vector %10 = 0 to 8 {
      %11, %12, %13, %14, %15, %16 = loop.for serial %17 = 0 to 16 from %9, %8, %8, %9, %8, %8 : f32, i32, i32, f32, i32, i32 (%18: f32, %19: i32, %20: i32, %21: f32, %22: i32, %23: i32) {
        %24 = loop.load %0[%10 * 16 + %17] : f32
        %25 = loop.index [%17] : i32
        %26 = arith.bitcast %24 : f32 to i32
        %27 = arith.shrsi %26, %7 : i32
        %28 = arith.andi %27, %6 : i32
        %29 = arith.xori %26, %28 : i32
        %30 = arith.xori %29, %5 : i32
        %31 = loop.index [%17] : i32
        %32 = arith.cmpi eq, %31, %8 : i32
        %33 = arith.cmpi slt, %30, %20 : i32
        %34 = arith.ori %32, %33 : i1
        %35 = arith.ori %4, %34 : i1
        %36 = arith.select %35, %24, %18 : f32
        %37 = arith.select %35, %25, %19 : i32
        %38 = arith.select %35, %30, %20 : i32
        %39 = arith.select %35, %18, %24 : f32
        %40 = arith.select %35, %19, %25 : i32
        %41 = arith.select %35, %20, %30 : i32
        %42 = loop.index [%17] : i32
        %43 = arith.cmpi eq, %42, %3 : i32
        %44 = arith.cmpi slt, %30, %23 : i32
        %45 = arith.ori %43, %44 : i1
        %46 = arith.ori %35, %45 : i1
        %47 = arith.select %46, %39, %21 : f32
        %48 = arith.select %46, %40, %22 : i32
        %49 = arith.select %46, %41, %23 : i32
        loop.yield %36, %37, %38, %47, %48, %49
      }
      loop.store %11, %1[%10 * 2]
      loop.store %12, %2[%10 * 2]
      loop.store %14, %1[%10 * 2 + 1]
      loop.store %15, %2[%10 * 2 + 1]
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "row_1" (%0: tensor<8x16xf32>, %1: memref<8x16xf32>) {
    %2 = arith.constant 0xff800000 : f32
    %3 = loop.alloc : memref<8xf32>
    loop.for vector %4 = 0 to 8 {
      %5 = loop.reduce vector %6 = 0 to 16 from %2, %2 : f32 {
        %7 = loop.load %0[%4 * 16 + %6] : f32
        loop.yield %7
      } with (%8: f32, %9: f32) {
        %10 = arith.maximumf %8, %9 : f32
        loop.yield %10
      }
      loop.store %5, %3[%4]
      loop.yield
    }
    loop.for serial %11 = 0 to 8 {
      %12 = loop.load %3[%11] : f32
      loop.for vector %13 = 0 to 16 {
        %14 = loop.load %0[%11 * 16 + %13] : f32
        %15 = arith.subf %14, %12 : f32
        loop.store %15, %1[%11 * 16 + %13]
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "scan_1" (%0: tensor<8x16xf32>, %1: memref<8x16xf32>) {
    %2 = arith.constant 0.000000e+00 : f32
    %3 = arith.constant -0.000000e+00 : f32
    loop.for serial %4 = 0 to 8 {
      %5 = loop.alloc : memref<1xf32>
      loop.store %2, %5[0]
      %6 = loop.load %5[0] : f32
      %7 = loop.scan vector %8 = 0 to 16 from %3 : f32 {
        %9 = loop.load %0[%4 * 16 + %8] : f32
        loop.yield %9
      } with (%10: f32, %11: f32) {
        %12 = arith.addf %10, %11 fastmath<contract> : f32
        loop.yield %12
      } with (%13: index, %14: f32) {
        %15 = arith.addf %6, %14 fastmath<contract> : f32
        loop.store %15, %1[%4 * 16 + %13]
        loop.yield
      }
      %16 = arith.addf %6, %7 fastmath<contract> : f32
      loop.store %16, %5[0]
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "sort_1" (%0: tensor<8xi32>, %1: memref<8xi32>) {
    %2 = arith.constant 1 : i32
    %3 = arith.constant 0 : i32
    %4 = loop.alloc : memref<16xi32>
    loop.for vector %5 = 0 to 8 {
      %6 = loop.load %0[%5] : i32
      loop.store %6, %4[%5]
      loop.yield
    }
    %7 = loop.alloc : memref<8xi32>
    loop.for vector %8 = 0 to 8 {
      loop.store %3, %7[%8]
      loop.yield
    }
    loop.for vector %9 = 0 to 8 {
      %10 = loop.load %4[%9] : i32
      loop.store %10, %7[%9]
      loop.yield
    }
    %11 = loop.alloc : memref<8xui16>
    %12 = loop.alloc : memref<8xi32>
    loop.for vector %13 = 0 to 8 {
      %14 = loop.load %7[%13] : i32
      %15 = loop.for serial %16 = 0 to 8 from %3 : i32 (%17: i32) {
        %18 = loop.load %7[%16] : i32
        %19 = arith.cmpi slt, %18, %14 : i32
        %20 = arith.extui %19 : i1 to i32
        %21 = arith.addi %17, %20 : i32
        loop.yield %21
      }
      %22 = arith.trunci %15 : i32 to i16
      loop.store %22, %11[%13]
      loop.yield
    }
    loop.for vector %23 = 0 to 8 {
      %24 = loop.index [%23] : i32
      loop.store %24, %12[%23]
      loop.yield
    }
    loop.for serial %25 = 0 to 8 {
      %26 = loop.load %11[%25] : i16
      %27 = arith.extui %26 : i16 to i32
      %28 = loop.bound %27 low = 0 high = 7 : index
      %29 = loop.load %4[%25] : i32
      %30 = loop.load %12[%28] : i32
      %31 = arith.addi %30, %2 : i32
      loop.store %31, %12[%28]
      %32 = loop.bound %30 low = 0 high = 7 : index
      loop.store %29, %4[%32 + 8]
      loop.yield
    }
    loop.for vector %33 = 0 to 8 {
      %34 = loop.load %4[%33 + 8] : i32
      loop.store %34, %1[%33]
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "reduce_1" (%0: tensor<16x16xf32>, %1: memref<16xf32>) {
    %2 = arith.constant 0.000000e+00 : f32
    %3 = arith.constant -0.000000e+00 : f32
    loop.for vector %4 = 0 to 16 {
      %5 = loop.reduce vector %6 = 0 to 16 from %2, %3 : f32 {
        %7 = loop.load %0[%6 * 16 + %4] : f32
        loop.yield %7
      } with (%8: f32, %9: f32) {
        %10 = arith.addf %8, %9 fastmath<contract> : f32
        loop.yield %10
      }
      loop.store %5, %1[%4]
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "loop_1" (%0: tensor<16x16xf32>, %1: memref<16x16xf32>) {
    %2 = arith.constant 1.000000e+00 : f32
    loop.for vector %3 = 0 to 16 {
      %4 = loop.load %0[%3 * 16] : f32
      %5 = arith.addf %4, %2 : f32
      loop.store %5, %1[%3]
      %6 = loop.load %0[%3 * 16 + 1] : f32
      %7 = arith.addf %6, %2 : f32
      loop.store %7, %1[%3 + 16]
      %8 = loop.load %0[%3 * 16 + 2] : f32
      %9 = arith.addf %8, %2 : f32
      loop.store %9, %1[%3 + 32]
      %10 = loop.load %0[%3 * 16 + 3] : f32
      %11 = arith.addf %10, %2 : f32
      loop.store %11, %1[%3 + 48]
      %12 = loop.load %0[%3 * 16 + 4] : f32
      %13 = arith.addf %12, %2 : f32
      loop.store %13, %1[%3 + 64]
      %14 = loop.load %0[%3 * 16 + 5] : f32
      %15 = arith.addf %14, %2 : f32
      loop.store %15, %1[%3 + 80]
      %16 = loop.load %0[%3 * 16 + 6] : f32
      %17 = arith.addf %16, %2 : f32
      loop.store %17, %1[%3 + 96]
      %18 = loop.load %0[%3 * 16 + 7] : f32
      %19 = arith.addf %18, %2 : f32
      loop.store %19, %1[%3 + 112]
      %20 = loop.load %0[%3 * 16 + 8] : f32
      %21 = arith.addf %20, %2 : f32
      loop.store %21, %1[%3 + 128]
      %22 = loop.load %0[%3 * 16 + 9] : f32
      %23 = arith.addf %22, %2 : f32
      loop.store %23, %1[%3 + 144]
      %24 = loop.load %0[%3 * 16 + 10] : f32
      %25 = arith.addf %24, %2 : f32
      loop.store %25, %1[%3 + 160]
      %26 = loop.load %0[%3 * 16 + 11] : f32
      %27 = arith.addf %26, %2 : f32
      loop.store %27, %1[%3 + 176]
      %28 = loop.load %0[%3 * 16 + 12] : f32
      %29 = arith.addf %28, %2 : f32
      loop.store %29, %1[%3 + 192]
      %30 = loop.load %0[%3 * 16 + 13] : f32
      %31 = arith.addf %30, %2 : f32
      loop.store %31, %1[%3 + 208]
      %32 = loop.load %0[%3 * 16 + 14] : f32
      %33 = arith.addf %32, %2 : f32
      loop.store %33, %1[%3 + 224]
      %34 = loop.load %0[%3 * 16 + 15] : f32
      %35 = arith.addf %34, %2 : f32
      loop.store %35, %1[%3 + 240]
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "scatter_1" (%0: tensor<8x16xf32>, %1: tensor<8xi32>, %2: memref<16x16xf32>) {
    %3 = arith.constant 0 : i32
    %4 = arith.constant 16 : i32
    %5 = arith.constant -16 : i32
    %6 = arith.constant 15 : i32
    loop.for serial %7 = 0 to 8 {
      %8 = loop.load %1[%7] : i32
      %9 = arith.cmpi slt, %8, %3 : i32
      %10 = arith.addi %8, %4 : i32
      %11 = arith.select %9, %10, %8 : i32
      %12 = arith.maxsi %11, %5 : i32
      %13 = arith.minsi %12, %4 : i32
      %14 = loop.bound %13 low = -16 high = 16 : index
      loop.for vector %15 = 0 to 16 {
        %16 = loop.load %0[%7 * 16 + %15] : f32
        %17 = loop.index [%14] : i32
        %18 = arith.cmpi ule, %17, %6 : i32
        loop.if %18 {
          %19 = loop.load %2[%14 * 16 + %15] : f32
          %20 = arith.addf %19, %16 : f32
          loop.store %20, %2[%14 * 16 + %15]
          loop.yield
        }, {
          loop.yield
        }
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "loop_2" (%0: tensor<i32>, %1: memref<i1>) {
    %2 = arith.constant 3 : i32
    %3 = loop.load %0[0] : i32
    %4 = arith.cmpi slt, %3, %2 : i32
    loop.store %4, %1[0]
    loop.yield
  }
  loop.kernel symbol = "loop_3" (%0: tensor<i32>, %1: memref<i32>) {
    %2 = arith.constant 1 : i32
    %3 = loop.load %0[0] : i32
    %4 = arith.addi %3, %2 : i32
    loop.store %4, %1[0]
    loop.yield
  }
  loop.kernel symbol = "pack_1" (%0: tensor<16x16xf32>, %1: memref<272xf32>) {
    loop.for serial %2 = 0 to 16 {
      loop.for vector %3 = 0 to 16 lanes 16 {
        %4 = loop.load %0[%2 * 16 + %3] : f32
        loop.store %4, %1[%3 + %2 * 16]
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "dot_1" (%0: tensor<272xf32>, %1: tensor<8x16xf32>, %2: tensor<16x16xf32>, %3: memref<8x16xf32>) {
    %4 = arith.constant -2.000000e+00 : f32
    %5 = arith.constant 2.000000e+00 : f32
    %6 = arith.constant 0.000000e+00 : f32
    %7 = loop.alloc : memref<128xf32>
    loop.for serial %8 = 0 to 2 {
      loop.for vector %9 = 0 to 8 lanes 8 {
        %10, %11, %12, %13, %14, %15, %16, %17 = loop.for serial %18 = 0 to 16 from %6, %6, %6, %6, %6, %6, %6, %6 : f32, f32, f32, f32, f32, f32, f32, f32 (%19: f32, %20: f32, %21: f32, %22: f32, %23: f32, %24: f32, %25: f32, %26: f32) {
          %27 = loop.load %0[%9 + %18 * 16] : f32
          %28 = loop.load %0[%9 + %18 * 16 + 8] : f32
          %29 = loop.load %1[%8 * 64 + %18] : f32
          %30 = arith.mulf %29, %27 fastmath<contract> : f32
          %31 = arith.addf %30, %19 fastmath<contract> : f32
          %32 = arith.mulf %29, %28 fastmath<contract> : f32
          %33 = arith.addf %32, %20 fastmath<contract> : f32
          %34 = loop.load %1[%8 * 64 + %18 + 16] : f32
          %35 = arith.mulf %34, %27 fastmath<contract> : f32
          %36 = arith.addf %35, %21 fastmath<contract> : f32
          %37 = arith.mulf %34, %28 fastmath<contract> : f32
          %38 = arith.addf %37, %22 fastmath<contract> : f32
          %39 = loop.load %1[%8 * 64 + %18 + 32] : f32
          %40 = arith.mulf %39, %27 fastmath<contract> : f32
          %41 = arith.addf %40, %23 fastmath<contract> : f32
          %42 = arith.mulf %39, %28 fastmath<contract> : f32
          %43 = arith.addf %42, %24 fastmath<contract> : f32
          %44 = loop.load %1[%8 * 64 + %18 + 48] : f32
          %45 = arith.mulf %44, %27 fastmath<contract> : f32
          %46 = arith.addf %45, %25 fastmath<contract> : f32
          %47 = arith.mulf %44, %28 fastmath<contract> : f32
          %48 = arith.addf %47, %26 fastmath<contract> : f32
          loop.yield %31, %33, %36, %38, %41, %43, %46, %48
        }
        loop.store %10, %7[%8 * 64 + %9]
        loop.store %11, %7[%8 * 64 + %9 + 8]
        loop.store %12, %7[%8 * 64 + %9 + 16]
        loop.store %13, %7[%8 * 64 + %9 + 24]
        loop.store %14, %7[%8 * 64 + %9 + 32]
        loop.store %15, %7[%8 * 64 + %9 + 40]
        loop.store %16, %7[%8 * 64 + %9 + 48]
        loop.store %17, %7[%8 * 64 + %9 + 56]
        loop.yield
      }
      loop.yield
    }
    loop.for serial %49 = 0 to 8 {
      loop.for vector %50 = 0 to 16 lanes 8 {
        %51 = loop.load %7[%49 * 16 + %50] : f32
        %52 = arith.maximumf %4, %51 : f32
        %53 = arith.minimumf %5, %52 : f32
        loop.store %53, %3[%49 * 16 + %50]
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}
