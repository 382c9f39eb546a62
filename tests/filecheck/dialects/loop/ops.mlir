// RUN: grep -v -e '^//' -e '^$' %s > %t
// RUN: hlo-opt %s | grep -v '^$' | diff %t -
// Every op prints as it is written.

builtin.module {
  func.func @main(%x: tensor<8xf32>, %y: memref<8xf32>) {
    %t = loop.alloc space = "arena" offset = 256 : memref<8xf32>
    %part = loop.borrow %y offset = 16 : memref<4xf32>
    loop.copy %x, %t
    %r = loop.launch %x, %x kernel = "k" updates = [0] : tensor<8xf32>
    loop.extern %t, %y target = "f" result_count = 1 operand_shapes = [[8], [2, 4]]
    func.return
  }
  loop.kernel symbol = "k" (%x: tensor<8xf32>, %y: memref<8xf32>) {
    %zero = arith.constant 0.000000e+00 : f32
    %yes = arith.constant true
    %places = hlo.iota iota_dimension = 0 : tensor<8xi32>
    %s = loop.splat %zero : tensor<f32>
    %f = loop.fill : tensor<8xf32> (%n: index) {
      %e = loop.element %s[] : f32
      loop.yield %e
    }
    %row = loop.alloc : memref<16xf32>
    loop.for parallel %i = 0 to 2 {
      loop.cache %f, %row[%i * 4]
      %at = loop.lookup %places[%i] low = 0 high = 7 : index
      %k = loop.index [-%i * 3 + ((%at + 1) floordiv 2) + (%at mod 3) - 1] : i32
      %b = loop.bound %k low = -4 high = 5 : index
      loop.prefetch %x[%b]
      %sum = loop.reduce vector %j = %i * 4 to 7, %i * 4 + 4 lanes 4 from %zero, %zero : f32 {
        %v = loop.load %x[%j] : f32
        loop.yield %v
      } with (%p: f32, %q: f32) {
        %both = arith.addf %p, %q : f32
        loop.yield %both
      }
      %last = loop.for serial %m = 0 to 3 from %sum : f32 (%so_far: f32) {
        %next = loop.math %so_far function = "erfc" : f32
        loop.yield %next
      }
      %chosen = loop.if %yes : f32 {
        loop.yield %last
      }, {
        loop.yield %zero
      }
      loop.store %chosen, %y[%i]
      loop.yield
    }
    %total = loop.scan serial %l = 0 to 8 from %zero : f32 {
      loop.yield %zero
    } with (%c: f32, %d: f32) {
      loop.yield %d
    } with (%o: index, %prefix: f32) {
      loop.store %prefix, %row[%o]
      loop.yield
    }
    %word = arith.constant 65537 : i32
    %products = loop.dot %word, %word, %word fields = 2 : i32
    loop.butterflies %row, %y, %row[0, 4, 0, 1, 1] lanes = 1 radix = 2
    loop.odd_butterflies %row, %y, %row[0, 4, 0, 1, 1, 3] lanes = 1
    %order = loop.alloc : memref<2xi32>
    loop.mix %row, %y, %row, %order[0, 4, 0, 0, 1] lanes = 1
    loop.tangle %row, %y, %row[0, 4, 0, 1] lanes = 1
    loop.poll
    loop.outline {
      loop.transpose %row, %y[0, 4] side = 2 pitches = [8, 2]
      loop.yield
    }
    loop.yield
  }
}
