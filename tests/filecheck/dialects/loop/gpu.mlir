// RUN: grep -v -e '^//' -e '^$' %s > %t
// RUN: hlo-opt %s | diff %t -

// Every op of a GPU's threads prints as it is written.
builtin.module {
  func.func @main() {
    func.return
  }
  loop.kernel symbol = "together" (%x: tensor<64xf32>, %y: memref<64xf32>, %locks: memref<1xi32>) {
    %one = arith.constant 1 : i32
    loop.for block %b = 0 to 2 {
      loop.for thread %t = 0 to 32 {
        %v = loop.load %x[%b * 32 + %t] : f32
        %w = loop.shuffle %v, %one mode = "bfly" : f32
        %r = loop.routine %w : f32 (%a: f32) {
          %sum = arith.addf %a, %v : f32
          loop.yield %sum
        }
        loop.atomic %r, %y[%b] operator = "fadd"
        %tile = loop.alloc space = "shared" : memref<256xf16>
        %square = loop.alloc : memref<8xf16>
        %sums = loop.alloc : memref<4xf32>
        loop.load_matrices %tile, %square[%t * 8, 0] transposed = true
        loop.mma %square, %square, %sums[0, 4, 0]
        %true = arith.constant true
        %ring = loop.alloc space = "shared" offset = 1024 : memref<4096xf32>
        loop.copy_async %true, %x, %ring[%t * 2, %t * 2] count = 2
        loop.await_copies pending = 1
        loop.barrier for_groups = true
        %wide = loop.alloc : memref<8xf32>
        loop.products {
          loop.group_mma %ring, %ring, %wide[0, 2048, 0] columns = 16 adds = false
          loop.yield
        }
        loop.await_products %wide
        loop.barrier
        loop.warp_barrier
        %yes = arith.constant true
        %votes = loop.ballot %yes : i32
        loop.update %y[%t] (%old: f32) {
          %new = arith.mulf %old, %v : f32
          loop.yield %new
        }
        loop.locked %locks[0] {
          loop.store %v, %y[63]
          loop.yield
        }
        loop.yield
      }
      loop.yield
    }
    loop.yield
  }
}
