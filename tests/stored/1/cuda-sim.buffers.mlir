builtin.module attributes {hlo.target = #hlo.setting<[["platform", "cuda-sim"], ["triple", ""], ["cpu", ""], ["vector_bits", 256], ["vector_registers", 16], ["has_fma", true], ["gpu_arch", "sm_80"], ["has_cublas", false], ["fast_math", false], ["ranks", 0]]>, hlo.stage = "buffers"} {
  func.func @main(%0: tensor<8x16xf32>, %1: tensor<16x16xf32>, %2: tensor<8xi32>, %3: memref<8x16xf32>, %4: memref<8x16xf32>, %5: memref<16x16xf32>, %6: memref<8xi32>, %7: memref<8x2xf32>, %8: memref<16xf32>, %9: memref<16x16xf32>) attributes {hlo.signature = (tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>) -> (tensor<8x16xf32>, tensor<8x16xf32>, tensor<16x16xf32>, tensor<8xi32>, tensor<8x2xf32>, tensor<16xf32>, tensor<16x16xf32>), loop.arena = #hlo.setting<1280>} {
    %constant.21 = hlo.constant s32<0> : tensor<i32>
    %while.6 = loop.alloc space = "arena" offset = 0 : memref<i32>
    loop.copy %constant.21, %while.6
    %while.7 = loop.alloc space = "arena" offset = 256 : memref<8x16xf32>
    loop.copy %0, %while.7
    loop.for serial %10 = 0 to 3 {
      loop.launch %while.6, %while.6 kernel = "tiny_2"
      %min.3 = loop.alloc space = "arena" offset = 768 : memref<8x16xf32>
      loop.launch %while.7, %1, %min.3 kernel = "loop_1"
      loop.copy %min.3, %while.7
      loop.yield
    }
    loop.launch %0, %7 kernel = "sort_1"
    loop.launch %while.7, %3 kernel = "row_1"
    loop.launch %0, %4 kernel = "scan_1"
    loop.launch %2, %6 kernel = "sort_2"
    loop.launch %1, %8, %9 kernel = "row_2"
    loop.copy %1, %5
    loop.launch %2, %0, %5 kernel = "scatter_1"
    func.return
  }
  loop.kernel symbol = "sort_1" (%0: tensor<8x16xf32>, %1: memref<8x2xf32>) {
    %2 = arith.constant 7 : i32
    %3 = arith.constant 1 : i32
    %4 = arith.constant 2 : i32
    %5 = arith.constant -1 : i32
    %6 = arith.constant 2147483647 : i32
    %7 = arith.constant 31 : i32
    %8 = arith.constant 15 : i32
    %9 = arith.constant 7 : i32
    %10 = arith.constant 8 : i32
    %11 = arith.constant 0 : i32
    %12 = arith.constant 17 : i32
    %13 = arith.constant 16 : i32
    loop.for block %14 = 0 to 1 {
      loop.for thread %15 = 0 to 32 {
        %16 = arith.minsi %13, %12 : i32
        %17 = loop.alloc space = "shared" : memref<544xi32>
        %18 = loop.alloc space = "shared" : memref<544xi32>
        %19 = loop.alloc : memref<17xi32>
        %20 = loop.alloc : memref<17xi32>
        loop.for unrolled %21 = 0 to 17 {
          %22 = loop.index [((%21 * 32 + %15) floordiv 17)] : i32
          %23 = arith.cmpi slt, %22, %10 : i32
          %24 = arith.select %23, %22, %9 : i32
          %25 = loop.bound %24 low = 0 high = 7 : index
          %26 = loop.index [((%21 * 32 + %15) mod 17)] : i32
          %27 = arith.cmpi slt, %26, %13 : i32
          %28 = arith.select %27, %26, %8 : i32
          %29 = loop.bound %28 low = 0 high = 15 : index
          %30 = loop.load %0[%25 * 16 + %29] : f32
          %31 = arith.bitcast %30 : f32 to i32
          %32 = arith.shrsi %31, %7 : i32
          %33 = arith.andi %32, %6 : i32
          %34 = arith.xori %31, %33 : i32
          %35 = arith.xori %34, %5 : i32
          %36 = loop.index [%29] : i32
          loop.store %35, %17[((%21 * 32 + %15) floordiv 17) * 17 + ((%21 * 32 + %15) mod 17)]
          loop.store %36, %18[((%21 * 32 + %15) floordiv 17) * 17 + ((%21 * 32 + %15) mod 17)]
          loop.yield
        }
        loop.barrier
        loop.for unrolled %37 = 0 to 17 {
          %38 = loop.load %17[%15 * 17 + %37] : i32
          %39 = loop.load %18[%15 * 17 + %37] : i32
          loop.store %38, %19[%37]
          loop.store %39, %20[%37]
          loop.yield
        }
        %40 = arith.subi %16, %11 : i32
        loop.for serial %41 = 0 to 9 {
          loop.for unrolled %42 = 0 to 8 {
            %43 = loop.load %19[%42 * 2] : i32
            %44 = loop.load %20[%42 * 2] : i32
            %45 = loop.load %19[%42 * 2 + 1] : i32
            %46 = loop.load %20[%42 * 2 + 1] : i32
            %47 = loop.index [%42 * 2 + 1] : i32
            %48 = arith.cmpi slt, %47, %40 : i32
            %49 = arith.cmpi slt, %46, %44 : i32
            %50 = arith.cmpi slt, %45, %43 : i32
            %51 = arith.cmpi eq, %45, %43 : i32
            %52 = arith.andi %51, %49 : i1
            %53 = arith.ori %50, %52 : i1
            %54 = arith.andi %48, %53 : i1
            %55 = arith.select %54, %45, %43 : i32
            %56 = arith.select %54, %46, %44 : i32
            %57 = arith.select %54, %43, %45 : i32
            %58 = arith.select %54, %44, %46 : i32
            loop.store %55, %19[%42 * 2]
            loop.store %56, %20[%42 * 2]
            loop.store %57, %19[%42 * 2 + 1]
            loop.store %58, %20[%42 * 2 + 1]
            loop.yield
          }
          loop.for unrolled %59 = 0 to 8 {
            %60 = loop.load %19[%59 * 2 + 1] : i32
            %61 = loop.load %20[%59 * 2 + 1] : i32
            %62 = loop.load %19[%59 * 2 + 2] : i32
            %63 = loop.load %20[%59 * 2 + 2] : i32
            %64 = loop.index [%59 * 2 + 2] : i32
            %65 = arith.cmpi slt, %64, %40 : i32
            %66 = arith.cmpi slt, %63, %61 : i32
            %67 = arith.cmpi slt, %62, %60 : i32
            %68 = arith.cmpi eq, %62, %60 : i32
            %69 = arith.andi %68, %66 : i1
            %70 = arith.ori %67, %69 : i1
            %71 = arith.andi %65, %70 : i1
            %72 = arith.select %71, %62, %60 : i32
            %73 = arith.select %71, %63, %61 : i32
            %74 = arith.select %71, %60, %62 : i32
            %75 = arith.select %71, %61, %63 : i32
            loop.store %72, %19[%59 * 2 + 1]
            loop.store %73, %20[%59 * 2 + 1]
            loop.store %74, %19[%59 * 2 + 2]
            loop.store %75, %20[%59 * 2 + 2]
            loop.yield
          }
          loop.yield
        }
        loop.for unrolled %76 = 0 to 17 {
          %77 = loop.load %19[%76] : i32
          %78 = loop.load %20[%76] : i32
          loop.store %77, %17[%15 * 17 + %76]
          loop.store %78, %18[%15 * 17 + %76]
          loop.yield
        }
        loop.barrier
        loop.for serial %79 = 0 to 0 {
          %80 = arith.shli %12, %11 : i32
          %81 = arith.addi %80, %80 : i32
          %82 = arith.remsi %11, %81 : i32
          %83 = arith.subi %11, %82 : i32
          %84 = arith.addi %83, %80 : i32
          %85 = arith.muli %4, %80 : i32
          %86 = arith.addi %83, %85 : i32
          %87 = arith.minsi %83, %16 : i32
          %88 = arith.minsi %84, %16 : i32
          %89 = arith.minsi %86, %16 : i32
          %90 = arith.minsi %11, %89 : i32
          %91 = arith.addi %88, %90 : i32
          %92 = arith.subi %91, %89 : i32
          %93 = arith.maxsi %87, %92 : i32
          %94 = arith.subi %91, %88 : i32
          %95 = arith.minsi %88, %94 : i32
          %96, %97 = scf.while (%98 = %93, %99 = %95) : (i32, i32) -> (i32, i32) {
            %100 = arith.cmpi slt, %98, %99 : i32
            scf.condition(%100) %98, %99 : i32, i32
          } do {
          ^bb0(%101: i32, %102: i32):
            %103 = arith.addi %101, %102 : i32
            %104 = arith.shrsi %103, %3 : i32
            %105 = arith.subi %91, %3 : i32
            %106 = arith.subi %105, %104 : i32
            %107 = arith.maxsi %106, %11 : i32
            %108 = arith.minsi %107, %13 : i32
            %109 = loop.bound %108 low = 0 high = 16 : index
            %110 = loop.load %17[%15 * 17 + %109] : i32
            %111 = loop.load %18[%15 * 17 + %109] : i32
            %112 = arith.maxsi %104, %11 : i32
            %113 = arith.minsi %112, %13 : i32
            %114 = loop.bound %113 low = 0 high = 16 : index
            %115 = loop.load %17[%15 * 17 + %114] : i32
            %116 = loop.load %18[%15 * 17 + %114] : i32
            %117 = arith.cmpi slt, %111, %116 : i32
            %118 = arith.cmpi slt, %110, %115 : i32
            %119 = arith.cmpi eq, %110, %115 : i32
            %120 = arith.andi %119, %117 : i1
            %121 = arith.ori %118, %120 : i1
            %122 = arith.addi %104, %3 : i32
            %123 = arith.select %121, %101, %122 : i32
            %124 = arith.select %121, %104, %102 : i32
            scf.yield %123, %124 : i32, i32
          }
          %125 = arith.addi %88, %11 : i32
          %126 = arith.subi %125, %96 : i32
          %127 = arith.maxsi %96, %11 : i32
          %128 = arith.minsi %127, %13 : i32
          %129 = loop.bound %128 low = 0 high = 16 : index
          %130 = loop.load %17[%15 * 17 + %129] : i32
          %131 = loop.load %18[%15 * 17 + %129] : i32
          %132 = arith.maxsi %126, %11 : i32
          %133 = arith.minsi %132, %13 : i32
          %134 = loop.bound %133 low = 0 high = 16 : index
          %135 = loop.load %17[%15 * 17 + %134] : i32
          %136 = loop.load %18[%15 * 17 + %134] : i32
          %137, %138, %139, %140, %141, %142 = loop.for unrolled %143 = 0 to 17 from %96, %126, %130, %131, %135, %136 : i32, i32, i32, i32, i32, i32 (%144: i32, %145: i32, %146: i32, %147: i32, %148: i32, %149: i32) {
            %150 = arith.cmpi slt, %145, %89 : i32
            %151 = arith.cmpi sge, %144, %88 : i32
            %152 = arith.cmpi slt, %149, %147 : i32
            %153 = arith.cmpi slt, %148, %146 : i32
            %154 = arith.cmpi eq, %148, %146 : i32
            %155 = arith.andi %154, %152 : i1
            %156 = arith.ori %153, %155 : i1
            %157 = arith.ori %151, %156 : i1
            %158 = arith.andi %150, %157 : i1
            %159 = arith.select %158, %148, %146 : i32
            %160 = arith.select %158, %149, %147 : i32
            loop.store %159, %19[%143]
            loop.store %160, %20[%143]
            %161 = arith.addi %145, %3 : i32
            %162 = arith.addi %144, %3 : i32
            %163 = arith.select %158, %144, %162 : i32
            %164 = arith.select %158, %161, %145 : i32
            %165 = arith.select %158, %164, %163 : i32
            %166 = arith.maxsi %165, %11 : i32
            %167 = arith.minsi %166, %13 : i32
            %168 = loop.bound %167 low = 0 high = 16 : index
            %169 = loop.load %17[%15 * 17 + %168] : i32
            %170 = loop.load %18[%15 * 17 + %168] : i32
            %171 = arith.select %158, %146, %169 : i32
            %172 = arith.select %158, %147, %170 : i32
            %173 = arith.select %158, %169, %148 : i32
            %174 = arith.select %158, %170, %149 : i32
            loop.yield %163, %164, %171, %172, %173, %174
          }
          loop.barrier
          loop.for unrolled %175 = 0 to 17 {
            %176 = loop.load %19[%175] : i32
            %177 = loop.load %20[%175] : i32
            loop.store %176, %17[%15 * 17 + %175]
            loop.store %177, %18[%15 * 17 + %175]
            loop.yield
          }
          loop.barrier
          loop.yield
        }
        loop.for unrolled %178 = 0 to 2 {
          %179 = loop.index [%178 * 16 + (%15 floordiv 2)] : i32
          %180 = arith.cmpi ule, %179, %2 : i32
          loop.if %180 {
            %181 = loop.index [%178 * 16 + (%15 floordiv 2)] : i32
            %182 = loop.bound %181 low = 0 high = 7 : index
            %183 = loop.load %18[%178 * 272 + (%15 floordiv 2) * 17 + (%15 mod 2)] : i32
            %184 = arith.maxsi %183, %11 : i32
            %185 = arith.minsi %184, %8 : i32
            %186 = loop.bound %185 low = 0 high = 15 : index
            %187 = loop.load %0[%182 * 16 + %186] : f32
            loop.store %187, %1[%182 * 2 + (%15 mod 2)]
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
    loop.yield
  }
  loop.kernel symbol = "row_1" (%0: tensor<8x16xf32>, %1: memref<8x16xf32>) {
    %2 = arith.constant 0xff800000 : f32
    %3 = arith.constant 1 : i32
    %4 = arith.constant 0xff800000 : f32
    loop.for block %5 = 0 to 1 {
      loop.for thread %6 = 0 to 32 {
        %7 = loop.alloc : memref<1xf32>
        %8 = loop.reduce vector %9 = 0 to 4 lanes 4 from %4, %4 : f32 {
          %10 = loop.load %0[%9 + %6 * 4] : f32
          loop.yield %10
        } with (%11: f32, %12: f32) {
          %13 = arith.maximumf %11, %12 : f32
          loop.yield %13
        }
        %14 = arith.maximumf %4, %8 : f32
        %15 = loop.for unrolled %16 = 0 to 2 from %14 : f32 (%17: f32) {
          %18 = loop.index [%16] : i32
          %19 = arith.shli %3, %18 : i32
          %20 = loop.bound %19 low = 1 high = 2 : index
          %21 = loop.index [%20] : i32
          %22 = loop.shuffle %17, %21 mode = "bfly" : f32
          %23 = arith.maximumf %17, %22 : f32
          loop.yield %23
        }
        %24 = arith.maximumf %2, %15 : f32
        loop.store %24, %7[0]
        loop.for vector %25 = 0 to 4 lanes 4 {
          %26 = loop.load %0[%25 + %6 * 4] : f32
          %27 = arith.subf %26, %24 : f32
          loop.store %27, %1[(%6 floordiv 4) * 16 + (%6 mod 4) * 4 + %25]
          loop.yield
        }
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "scan_1" (%0: tensor<8x16xf32>, %1: memref<8x16xf32>) {
    %2 = arith.constant 0.000000e+00 : f32
    %3 = arith.constant 7 : i32
    %4 = arith.constant 0 : i32
    %5 = arith.constant false
    %6 = arith.constant 2 : i32
    %7 = arith.constant 1 : i32
    %8 = arith.constant 0.000000e+00 : f32
    %9 = arith.constant 7 : i32
    %10 = arith.constant 8 : i32
    loop.for block %11 = 0 to 1 {
      loop.for thread %12 = 0 to 128 {
        %13 = loop.index [(%12 floordiv 4)] : i32
        %14 = arith.cmpi slt, %13, %10 : i32
        %15 = arith.select %14, %13, %9 : i32
        %16 = loop.bound %15 low = 0 high = 7 : index
        %17 = loop.alloc : memref<4xf32>
        loop.for vector %18 = 0 to 4 lanes 4 {
          %19 = loop.load %0[%16 * 16 + (%12 mod 4) * 4 + %18] : f32
          loop.store %19, %17[%18]
          loop.yield
        }
        %20 = loop.load %17[0] : f32
        %21 = loop.for unrolled %22 = 1 to 4 from %20 : f32 (%23: f32) {
          %24 = loop.load %17[%22] : f32
          %25 = arith.addf %23, %24 fastmath<contract> : f32
          loop.store %25, %17[%22]
          loop.yield %25
        }
        %26 = loop.for unrolled %27 = 0 to 2 from %21 : f32 (%28: f32) {
          %29 = loop.index [%27] : i32
          %30 = arith.shli %7, %29 : i32
          %31 = loop.bound %30 low = 1 high = 2 : index
          %32 = loop.index [%31] : i32
          %33 = loop.shuffle %28, %32 mode = "up" : f32
          %34 = arith.addf %33, %28 fastmath<contract> : f32
          %35 = loop.index [(%12 mod 4) - %31] : i32
          %36 = arith.cmpi ule, %35, %6 : i32
          %37 = arith.select %36, %34, %28 : f32
          loop.yield %37
        }
        %38 = arith.addf %8, %26 fastmath<contract> : f32
        %39 = arith.select %5, %38, %26 : f32
        %40 = loop.shuffle %39, %7 mode = "up" : f32
        %41 = loop.index [(%12 mod 4)] : i32
        %42 = arith.cmpi ule, %41, %4 : i32
        %43 = arith.select %42, %8, %40 : f32
        loop.for vector %44 = 0 to 4 lanes 4 {
          %45 = loop.load %17[%44] : f32
          %46 = arith.addf %43, %45 fastmath<contract> : f32
          %47 = loop.index [(%12 mod 4) - 1] : i32
          %48 = arith.cmpi ule, %47, %6 : i32
          %49 = arith.select %48, %46, %45 : f32
          %50 = loop.index [(%12 floordiv 4)] : i32
          %51 = arith.cmpi ule, %50, %3 : i32
          loop.if %51 {
            %52 = arith.addf %2, %49 fastmath<contract> : f32
            loop.store %52, %1[%16 * 16 + (%12 mod 4) * 4 + %44]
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
    loop.yield
  }
  loop.kernel symbol = "sort_2" (%0: tensor<8xi32>, %1: memref<8xi32>) {
    %2 = arith.constant 0 : i32
    %3 = arith.constant 2 : i32
    %4 = arith.constant 7 : i32
    %5 = arith.constant 1 : i32
    %6 = arith.constant 0 : i32
    %7 = arith.constant 9 : i32
    %8 = arith.constant 8 : i32
    loop.for block %9 = 0 to 1 {
      loop.for thread %10 = 0 to 32 {
        %11 = arith.minsi %8, %7 : i32
        %12 = loop.alloc space = "shared" : memref<288xi32>
        %13 = loop.alloc space = "shared" : memref<288xi32>
        %14 = loop.alloc : memref<9xi32>
        %15 = loop.alloc : memref<9xi32>
        loop.for unrolled %16 = 0 to 9 {
          %17 = loop.index [((%16 * 32 + %10) mod 9)] : i32
          %18 = arith.cmpi slt, %17, %8 : i32
          %19 = arith.select %18, %17, %4 : i32
          %20 = loop.bound %19 low = 0 high = 7 : index
          %21 = loop.load %0[%20] : i32
          %22 = loop.index [%20] : i32
          loop.store %21, %12[((%16 * 32 + %10) floordiv 9) * 9 + ((%16 * 32 + %10) mod 9)]
          loop.store %22, %13[((%16 * 32 + %10) floordiv 9) * 9 + ((%16 * 32 + %10) mod 9)]
          loop.yield
        }
        loop.barrier
        loop.for unrolled %23 = 0 to 9 {
          %24 = loop.load %12[%10 * 9 + %23] : i32
          %25 = loop.load %13[%10 * 9 + %23] : i32
          loop.store %24, %14[%23]
          loop.store %25, %15[%23]
          loop.yield
        }
        %26 = arith.subi %11, %6 : i32
        loop.for serial %27 = 0 to 5 {
          loop.for unrolled %28 = 0 to 4 {
            %29 = loop.load %14[%28 * 2] : i32
            %30 = loop.load %15[%28 * 2] : i32
            %31 = loop.load %14[%28 * 2 + 1] : i32
            %32 = loop.load %15[%28 * 2 + 1] : i32
            %33 = loop.index [%28 * 2 + 1] : i32
            %34 = arith.cmpi slt, %33, %26 : i32
            %35 = arith.cmpi slt, %31, %29 : i32
            %36 = arith.andi %34, %35 : i1
            %37 = arith.select %36, %31, %29 : i32
            %38 = arith.select %36, %32, %30 : i32
            %39 = arith.select %36, %29, %31 : i32
            %40 = arith.select %36, %30, %32 : i32
            loop.store %37, %14[%28 * 2]
            loop.store %38, %15[%28 * 2]
            loop.store %39, %14[%28 * 2 + 1]
            loop.store %40, %15[%28 * 2 + 1]
            loop.yield
          }
          loop.for unrolled %41 = 0 to 4 {
            %42 = loop.load %14[%41 * 2 + 1] : i32
            %43 = loop.load %15[%41 * 2 + 1] : i32
            %44 = loop.load %14[%41 * 2 + 2] : i32
            %45 = loop.load %15[%41 * 2 + 2] : i32
            %46 = loop.index [%41 * 2 + 2] : i32
            %47 = arith.cmpi slt, %46, %26 : i32
            %48 = arith.cmpi slt, %44, %42 : i32
            %49 = arith.andi %47, %48 : i1
            %50 = arith.select %49, %44, %42 : i32
            %51 = arith.select %49, %45, %43 : i32
            %52 = arith.select %49, %42, %44 : i32
            %53 = arith.select %49, %43, %45 : i32
            loop.store %50, %14[%41 * 2 + 1]
            loop.store %51, %15[%41 * 2 + 1]
            loop.store %52, %14[%41 * 2 + 2]
            loop.store %53, %15[%41 * 2 + 2]
            loop.yield
          }
          loop.yield
        }
        loop.for unrolled %54 = 0 to 9 {
          %55 = loop.load %14[%54] : i32
          %56 = loop.load %15[%54] : i32
          loop.store %55, %12[%10 * 9 + %54]
          loop.store %56, %13[%10 * 9 + %54]
          loop.yield
        }
        loop.barrier
        loop.for serial %57 = 0 to 0 {
          %58 = arith.shli %7, %6 : i32
          %59 = arith.addi %58, %58 : i32
          %60 = arith.remsi %6, %59 : i32
          %61 = arith.subi %6, %60 : i32
          %62 = arith.addi %61, %58 : i32
          %63 = arith.muli %3, %58 : i32
          %64 = arith.addi %61, %63 : i32
          %65 = arith.minsi %61, %11 : i32
          %66 = arith.minsi %62, %11 : i32
          %67 = arith.minsi %64, %11 : i32
          %68 = arith.minsi %6, %67 : i32
          %69 = arith.addi %66, %68 : i32
          %70 = arith.subi %69, %67 : i32
          %71 = arith.maxsi %65, %70 : i32
          %72 = arith.subi %69, %66 : i32
          %73 = arith.minsi %66, %72 : i32
          %74, %75 = scf.while (%76 = %71, %77 = %73) : (i32, i32) -> (i32, i32) {
            %78 = arith.cmpi slt, %76, %77 : i32
            scf.condition(%78) %76, %77 : i32, i32
          } do {
          ^bb0(%79: i32, %80: i32):
            %81 = arith.addi %79, %80 : i32
            %82 = arith.shrsi %81, %5 : i32
            %83 = arith.subi %69, %5 : i32
            %84 = arith.subi %83, %82 : i32
            %85 = arith.maxsi %84, %6 : i32
            %86 = arith.minsi %85, %8 : i32
            %87 = loop.bound %86 low = 0 high = 8 : index
            %88 = loop.load %12[%10 * 9 + %87] : i32
            %89 = arith.maxsi %82, %6 : i32
            %90 = arith.minsi %89, %8 : i32
            %91 = loop.bound %90 low = 0 high = 8 : index
            %92 = loop.load %12[%10 * 9 + %91] : i32
            %93 = arith.cmpi slt, %88, %92 : i32
            %94 = arith.addi %82, %5 : i32
            %95 = arith.select %93, %79, %94 : i32
            %96 = arith.select %93, %82, %80 : i32
            scf.yield %95, %96 : i32, i32
          }
          %97 = arith.addi %66, %6 : i32
          %98 = arith.subi %97, %74 : i32
          %99 = arith.maxsi %74, %6 : i32
          %100 = arith.minsi %99, %8 : i32
          %101 = loop.bound %100 low = 0 high = 8 : index
          %102 = loop.load %12[%10 * 9 + %101] : i32
          %103 = loop.load %13[%10 * 9 + %101] : i32
          %104 = arith.maxsi %98, %6 : i32
          %105 = arith.minsi %104, %8 : i32
          %106 = loop.bound %105 low = 0 high = 8 : index
          %107 = loop.load %12[%10 * 9 + %106] : i32
          %108 = loop.load %13[%10 * 9 + %106] : i32
          %109, %110, %111, %112, %113, %114 = loop.for unrolled %115 = 0 to 9 from %74, %98, %102, %103, %107, %108 : i32, i32, i32, i32, i32, i32 (%116: i32, %117: i32, %118: i32, %119: i32, %120: i32, %121: i32) {
            %122 = arith.cmpi slt, %117, %67 : i32
            %123 = arith.cmpi sge, %116, %66 : i32
            %124 = arith.cmpi slt, %120, %118 : i32
            %125 = arith.ori %123, %124 : i1
            %126 = arith.andi %122, %125 : i1
            %127 = arith.select %126, %120, %118 : i32
            %128 = arith.select %126, %121, %119 : i32
            loop.store %127, %14[%115]
            loop.store %128, %15[%115]
            %129 = arith.addi %117, %5 : i32
            %130 = arith.addi %116, %5 : i32
            %131 = arith.select %126, %116, %130 : i32
            %132 = arith.select %126, %129, %117 : i32
            %133 = arith.select %126, %132, %131 : i32
            %134 = arith.maxsi %133, %6 : i32
            %135 = arith.minsi %134, %8 : i32
            %136 = loop.bound %135 low = 0 high = 8 : index
            %137 = loop.load %12[%10 * 9 + %136] : i32
            %138 = loop.load %13[%10 * 9 + %136] : i32
            %139 = arith.select %126, %118, %137 : i32
            %140 = arith.select %126, %119, %138 : i32
            %141 = arith.select %126, %137, %120 : i32
            %142 = arith.select %126, %138, %121 : i32
            loop.yield %131, %132, %139, %140, %141, %142
          }
          loop.barrier
          loop.for unrolled %143 = 0 to 9 {
            %144 = loop.load %14[%143] : i32
            %145 = loop.load %15[%143] : i32
            loop.store %144, %12[%10 * 9 + %143]
            loop.store %145, %13[%10 * 9 + %143]
            loop.yield
          }
          loop.barrier
          loop.yield
        }
        loop.for unrolled %146 = 0 to 8 {
          %147 = loop.index [%146 * 4 + (%10 floordiv 8)] : i32
          %148 = arith.cmpi ule, %147, %2 : i32
          loop.if %148 {
            %149 = loop.load %13[%146 * 36 + (%10 floordiv 8) * 9 + (%10 mod 8)] : i32
            %150 = arith.maxsi %149, %6 : i32
            %151 = arith.minsi %150, %4 : i32
            %152 = loop.bound %151 low = 0 high = 7 : index
            %153 = loop.load %0[%152] : i32
            loop.store %153, %1[(%10 mod 8)]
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
    loop.yield
  }
  loop.kernel symbol = "row_2" (%0: tensor<16x16xf32>, %1: memref<16xf32>, %2: memref<16x16xf32>) {
    %3 = arith.constant 1.000000e+00 : f32
    %4 = arith.constant 0.000000e+00 : f32
    %5 = arith.constant 15 : i32
    %6 = arith.constant -0.000000e+00 : f32
    %7 = arith.constant 15 : i32
    %8 = arith.constant 16 : i32
    loop.for block %9 = 0 to 1 {
      loop.for thread %10 = 0 to 64 {
        %11 = loop.index [%10] : i32
        %12 = arith.cmpi slt, %11, %8 : i32
        %13 = arith.select %12, %11, %7 : i32
        %14 = loop.bound %13 low = 0 high = 15 : index
        %15 = loop.reduce unrolled %16 = 0 to 16 from %6, %6 : f32 {
          %17 = loop.load %0[%16 * 16 + %14] : f32
          %18 = arith.addf %6, %17 fastmath<contract> : f32
          loop.yield %18
        } with (%19: f32, %20: f32) {
          %21 = arith.addf %19, %20 fastmath<contract> : f32
          loop.yield %21
        }
        %22 = arith.addf %4, %15 fastmath<contract> : f32
        %23 = loop.index [%10] : i32
        %24 = arith.cmpi ule, %23, %5 : i32
        loop.if %24 {
          loop.store %22, %1[%14]
          loop.yield
        }, {
          loop.yield
        }
        loop.for vector %25 = 0 to 4 lanes 4 {
          %26 = loop.load %0[(%10 mod 4) * 64 + %25 * 16 + (%10 floordiv 4)] : f32
          %27 = arith.addf %26, %3 : f32
          loop.store %27, %2[%10 * 4 + %25]
          loop.yield
        }
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
  loop.kernel symbol = "scatter_1" (%0: tensor<8xi32>, %1: tensor<8x16xf32>, %2: memref<16x16xf32>) {
    %3 = arith.constant 0 : i32
    %4 = arith.constant 16 : i32
    %5 = arith.constant -16 : i32
    %6 = arith.constant 127 : i32
    %7 = arith.constant 15 : i32
    %8 = arith.constant 127 : i32
    %9 = arith.constant 128 : i32
    loop.for block %10 = 0 to 1 {
      loop.for thread %11 = 0 to 256 {
        %12 = loop.index [%11] : i32
        %13 = arith.cmpi slt, %12, %9 : i32
        %14 = arith.select %13, %12, %8 : i32
        %15 = loop.bound %14 low = 0 high = 127 : index
        %16 = loop.load %0[(%15 floordiv 16)] : i32
        %17 = arith.cmpi slt, %16, %3 : i32
        %18 = arith.addi %16, %4 : i32
        %19 = arith.select %17, %18, %16 : i32
        %20 = arith.maxsi %19, %5 : i32
        %21 = arith.minsi %20, %4 : i32
        %22 = loop.bound %21 low = -16 high = 16 : index
        %23 = loop.load %1[%15] : f32
        %24 = loop.index [%22] : i32
        %25 = arith.cmpi ule, %24, %7 : i32
        %26 = loop.index [%11] : i32
        %27 = arith.cmpi ule, %26, %6 : i32
        %28 = arith.andi %25, %27 : i1
        loop.if %28 {
          loop.atomic %23, %2[%22 * 16 + (%15 mod 16)] operator = "fadd"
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
  loop.kernel symbol = "tiny_2" (%0: tensor<i32>, %1: memref<i32>) {
    %2 = arith.constant 1 : i32
    %3 = loop.load %0[0] : i32
    %4 = arith.addi %3, %2 : i32
    loop.store %4, %1[0]
    loop.yield
  }
  loop.kernel symbol = "loop_1" (%0: tensor<8x16xf32>, %1: tensor<16x16xf32>, %2: memref<8x16xf32>) {
    %3 = arith.constant -0.000000e+00 : f32
    %4 = arith.constant 0.000000e+00 : f32
    %5 = arith.constant -2.000000e+00 : f32
    %6 = arith.constant 2.000000e+00 : f32
    loop.for block %7 = 0 to 1 {
      loop.for thread %8 = 0 to 128 {
        %9 = loop.reduce vector %10 = 0 to 16 from %4, %3 : f32 {
          %11 = loop.load %0[(%8 floordiv 16) * 16 + %10] : f32
          %12 = loop.load %1[%10 * 16 + (%8 mod 16)] : f32
          %13 = arith.mulf %11, %12 fastmath<contract> : f32
          loop.yield %13
        } with (%14: f32, %15: f32) {
          %16 = arith.addf %14, %15 fastmath<contract> : f32
          loop.yield %16
        }
        %17 = arith.maximumf %5, %9 : f32
        %18 = arith.minimumf %6, %17 : f32
        loop.store %18, %2[%8]
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}
