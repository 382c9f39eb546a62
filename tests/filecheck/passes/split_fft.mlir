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
// A prime that is too long for a kernel takes a convolution.

func.func @main(%x: tensor<4099xcomplex<f32>>) -> tensor<4099xcomplex<f32>> {
  %y = hlo.fft %x fft_type = "FFT" fft_length = [4099] : tensor<4099xcomplex<f32>>
  func.return %y : tensor<4099xcomplex<f32>>
}
// CHECK: hlo.pad {{.*}} : tensor<1x10240x1xf32>
// CHECK: hlo.dft {{.*}} length = 128
// CHECK: hlo.dft {{.*}} length = 80

// -----
// Rows of zeros are not transformed.

func.func @main(%x: tensor<5x5xf32>) -> tensor<8x5xcomplex<f32>> {
  %zero = hlo.constant f32<0.0> : tensor<f32>
  %padded = hlo.pad %x, %zero low = [0, 0] high = [3, 3] interior = [0, 0] : tensor<8x8xf32>
  %y = hlo.fft %padded fft_type = "RFFT" fft_length = [8] : tensor<8x5xcomplex<f32>>
  func.return %y : tensor<8x5xcomplex<f32>>
}
// CHECK:      hlo.dft {{.*}} : tensor<5x5xcomplex<f32>>
// CHECK:      hlo.pad {{.*}} high = [3, 0]
