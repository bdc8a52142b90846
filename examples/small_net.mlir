// A small image classifier: two convolutions with ReLU, a pool, and a dense layer.
// Its weights are arguments, so that the file stays short.

!image = tensor<1x16x34x34xf32>
!first = tensor<1x32x32x32xf32>
!pooled = tensor<1x32x16x16xf32>
!second = tensor<1x64x14x14xf32>
!scores = tensor<64x100xf32>

func.func @main(%image: !image, %w1: tensor<32x16x3x3xf32>, %w2: tensor<64x32x3x3xf32>,
                %w3: tensor<196x100xf32>) -> !scores {
  %zeros1 = arith.constant dense<0.0> : !first
  %conv1 = linalg.conv_2d_nchw_fchw ins(%image, %w1 : !image, tensor<32x16x3x3xf32>)
      outs(%zeros1 : !first) -> !first
  %relu1 = arith.maximumf %conv1, %zeros1 : !first

  %window = tensor.empty() : tensor<2x2xf32>
  %least = arith.constant dense<0.0> : !pooled
  %pool = linalg.pooling_nchw_max {strides = dense<2> : tensor<2xi64>}
      ins(%relu1, %window : !first, tensor<2x2xf32>) outs(%least : !pooled) -> !pooled

  %zeros2 = arith.constant dense<0.0> : !second
  %conv2 = linalg.conv_2d_nchw_fchw ins(%pool, %w2 : !pooled, tensor<64x32x3x3xf32>)
      outs(%zeros2 : !second) -> !second
  %relu2 = arith.maximumf %conv2, %zeros2 : !second

  %rows = tensor.collapse_shape %relu2 [[0, 1], [2, 3]] : !second into tensor<64x196xf32>
  %zeros3 = arith.constant dense<0.0> : !scores
  %scores = linalg.matmul ins(%rows, %w3 : tensor<64x196xf32>, tensor<196x100xf32>)
      outs(%zeros3 : !scores) -> !scores
  return %scores : !scores
}
