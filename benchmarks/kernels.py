"""Single-dispatch models of every kind, as MLIR text. Tests use them too."""


def tensor(*shape, element="f32"):
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def _function(inputs, result, body):
    arguments = ", ".join(f"%{name}: {kind}" for name, kind in inputs.items())
    return f"func.func @main({arguments}) -> {result} {{\n{body}\n  return %y : {result}\n}}\n"


def _filled(result, element="f32", value=None):
    value = value or ("0" if element[0] == "i" else "0.0")
    return f"""
  %start = arith.constant {value} : {element}
  %empty = tensor.empty() : {result}
  %init = linalg.fill ins(%start : {element}) outs(%empty : {result}) -> {result}"""


def _named(op, a, b, result, element="f32", value=None):
    body = f"{_filled(result, element, value)}\n  %y = {op} ins(%a, %b : {a}, {b})"
    return _function({"a": a, "b": b}, result, f"{body} outs(%init : {result}) -> {result}")


def matmul(m, n, k, element="f32", accumulator=None):
    accumulator = accumulator or element
    a, b = tensor(m, k, element=element), tensor(k, n, element=element)
    return _named("linalg.matmul", a, b, tensor(m, n, element=accumulator), accumulator)


def matmul_transpose_b(m, n, k):
    maps = ", ".join(f"affine_map<(m, n, k) -> ({dims})>" for dims in ("m, k", "n, k", "m, n"))
    op = f"linalg.matmul indexing_maps = [{maps}]"
    return _named(op, tensor(m, k), tensor(n, k), tensor(m, n))


def batch_matmul(b, m, n, k):
    return _named("linalg.batch_matmul", tensor(b, m, k), tensor(b, k, n), tensor(b, m, n))


def matvec(m, k):
    return _named("linalg.matvec", tensor(m, k), tensor(k), tensor(m))


def _window(stride):
    return f"{{strides = dense<{stride}> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}}"


def conv(size, channels, features, window=3, stride=1):
    side = (size - 1) * stride + window
    image, kernel = tensor(1, side, side, channels), tensor(window, window, channels, features)
    op = f"linalg.conv_2d_nhwc_hwcf {_window(stride)}"
    return _named(op, image, kernel, tensor(1, size, size, features))


def conv_nchw(size, channels, features, window=3):
    side = size + window - 1
    image, kernel = tensor(1, channels, side, side), tensor(features, channels, window, window)
    op = f"linalg.conv_2d_nchw_fchw {_window(1)}"
    return _named(op, image, kernel, tensor(1, features, size, size))


def depthwise(size, channels, window=3, stride=1):
    side = (size - 1) * stride + window
    image, kernel = tensor(1, side, side, channels), tensor(window, window, channels)
    op = f"linalg.depthwise_conv_2d_nhwc_hwc {_window(stride)}"
    return _named(op, image, kernel, tensor(1, size, size, channels))


def pool(size, channels, window=3, stride=2, kind="max"):
    side = (size - 1) * stride + window
    image, op = tensor(1, side, side, channels), f"linalg.pooling_nhwc_{kind} {_window(stride)}"
    start = "0xFF800000" if kind == "max" else None
    return _named(op, image, tensor(window, window), tensor(1, size, size, channels), value=start)


def reduce(rows, columns, axis=1, op="arith.addf"):
    x, y = tensor(rows, columns), tensor(columns if axis == 0 else rows)
    body = f"{_filled(y)}\n  %y = linalg.reduce {{ {op} }} ins(%x : {x}) outs(%init : {y})"
    return _function({"x": x}, y, f"{body} dimensions = [{axis}]")


def softmax(rows, columns):
    x = tensor(rows, columns)
    body = f"""  %empty = tensor.empty() : {x}
  %y = linalg.softmax dimension(1) ins(%x : {x}) outs(%empty : {x}) -> {x}"""
    return _function({"x": x}, x, body)


def rms_norm(rows, columns):
    x, sums = tensor(rows, columns), tensor(rows)
    full, row = "affine_map<(i, j) -> (i, j)>", "affine_map<(i, j) -> (i)>"
    body = f"""{_filled(sums)}
  %sums = linalg.generic {{indexing_maps = [{full}, {row}],
      iterator_types = ["parallel", "reduction"]}} ins(%x : {x}) outs(%init : {sums}) {{
  ^bb0(%v: f32, %sum: f32):
    %square = arith.mulf %v, %v : f32
    %next = arith.addf %square, %sum : f32
    linalg.yield %next : f32
  }} -> {sums}
  %out = tensor.empty() : {x}
  %y = linalg.generic {{indexing_maps = [{full}, {row}, {full}],
      iterator_types = ["parallel", "parallel"]}} ins(%x, %sums : {x}, {sums}) outs(%out : {x}) {{
  ^bb0(%v: f32, %sum: f32, %unused: f32):
    %scale = math.rsqrt %sum : f32
    %scaled = arith.mulf %v, %scale : f32
    linalg.yield %scaled : f32
  }} -> {x}"""
    return _function({"x": x}, x, body)


def elementwise(rows, columns, op="math.tanh"):
    x = tensor(rows, columns)
    body = f"  %sum = arith.addf %a, %b : {x}\n  %y = {op} %sum : {x}"
    return _function({"a": x, "b": x}, x, body)


def transpose(shape, order):
    x, y = tensor(*shape), tensor(*(shape[axis] for axis in order))
    body = f"""  %empty = tensor.empty() : {y}
  %y = linalg.transpose ins(%x : {x}) outs(%empty : {y}) permutation = {list(order)}"""
    return _function({"x": x}, y, body)


def rescaled_matmul(m, n, k):
    """An i8 matmul and `tosa.rescale`: i8, i32 and i64 in one dispatch."""
    a, b, y = (tensor(1, *shape, element="i8") for shape in ((m, k), (k, n), (m, n)))
    sums, byte, word = tensor(1, m, n, element="i32"), "tensor<1xi8>", "tensor<1xi32>"

    def constant(name, value, kind):
        return f'  %{name} = "tosa.const"() <{{values = dense<{value}> : {kind}}}> : () -> {kind}'

    body = f"""{constant("zero", 0, byte)}
{constant("wide_zero", 0, word)}
{constant("multiplier", 1518500250, word)}
{constant("shift", 42, byte)}
  %sums = tosa.matmul %a, %b, %zero, %zero : ({a}, {b}, {byte}, {byte}) -> {sums}
  %y = "tosa.rescale"(%sums, %multiplier, %shift, %wide_zero, %zero)
    <{{input_unsigned = false, output_unsigned = false, per_channel = false, scale32 = true,
      rounding_mode = #tosa.rounding_mode<DOUBLE_ROUND>}}>
    : ({sums}, {word}, {byte}, {word}, {byte}) -> {y}"""
    return _function({"a": a, "b": b}, y, body)
