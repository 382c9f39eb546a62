// RUN: hlo-opt %s --split-input-file --passes=hlo-split-fft | filecheck %s
// Each dimension gets a transform. An inverse one takes the real dimension last.

func.func @main(%x: tensor<6x5xcomplex<f32>>) -> tensor<6x8xf32> {
  %y = hlo.fft %x fft_type = "IRFFT" fft_length = [6, 8] : tensor<6x8xf32>
  func.return %y : tensor<6x8xf32>
}
// CHECK:      %[[Z:.*]] = hlo.dft %x fft_type = "IFFT" length = 6 dimension = 0
// CHECK-NEXT: hlo.dft %[[Z]] fft_type = "IRFFT" length = 8 dimension = 1

// -----
// A long transform becomes two.

func.func @main(%x: tensor<4096xcomplex<f32>>) -> tensor<4096xcomplex<f32>> {
  %y = hlo.fft %x fft_type = "FFT" fft_length = [4096] : tensor<4096xcomplex<f32>>
  func.return %y : tensor<4096xcomplex<f32>>
}
// CHECK: hlo.dft {{.*}} length = 64 dimension = 1 : tensor<1x64x64xcomplex<f32>>
// CHECK: hlo.transpose
// CHECK: hlo.dft {{.*}} length = 64 dimension = 1 : tensor<1x64x64xcomplex<f32>>

// -----
// A large prime factor takes a convolution.

func.func @main(%x: tensor<8x17xcomplex<f32>>) -> tensor<8x17xcomplex<f32>> {
  %y = hlo.fft %x fft_type = "FFT" fft_length = [17] : tensor<8x17xcomplex<f32>>
  func.return %y : tensor<8x17xcomplex<f32>>
}
// CHECK: hlo.pad
// CHECK: hlo.dft {{.*}} length = 40
// CHECK: hlo.dft {{.*}} length = 40
