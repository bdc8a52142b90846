func.func @main(%a: tensor<?x256xf32>, %b: tensor<256x192xf32>) -> tensor<?x192xf32> {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %a, %first : tensor<?x256xf32>
  %empty = tensor.empty(%rows) : tensor<?x192xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x192xf32>) -> tensor<?x192xf32>
  %y = linalg.matmul ins(%a, %b : tensor<?x256xf32>, tensor<256x192xf32>)
    outs(%init : tensor<?x192xf32>) -> tensor<?x192xf32>
  return %y : tensor<?x192xf32>
}
