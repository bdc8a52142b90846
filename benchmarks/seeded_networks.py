"""MobileNetV2 and a small U-Net as ONNX graphs, with seeded weights in place of trained ones."""

import numpy as np

from benchmarks.onnx_graph import Graph

# Each stage's expansion, features, blocks and first stride.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
UNET_FEATURES = (16, 32, 64, 128)


class _Network(Graph):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def weights(self, shape, variance):
        return self.random.normal(0, variance**0.5, shape).astype(np.float32)

    def conv(self, x, channels, features, window, stride=1, groups=1):
        """The weights' variance keeps the activations near one, layer after layer."""
        shape = (features, channels // groups, window, window)
        filters, bias = self.weights(shape, 1.5 / np.prod(shape[1:])), self.weights(features, 0.01)
        geometry = {"strides": [stride] * 2, "pads": [window // 2] * 4, "group": groups}
        return self.add("Conv", x, filters, bias, **geometry)

    def relu6(self, x):
        return self.add("Clip", x, np.array(0, np.float32), np.array(6, np.float32))

    def inverted_residual(self, x, channels, expansion, features, stride):
        wide = channels * expansion
        y = self.relu6(self.conv(x, channels, wide, 1)) if expansion > 1 else x
        y = self.conv(self.relu6(self.conv(y, wide, wide, 3, stride, wide)), wide, features, 1)
        return self.add("Add", x, y) if (channels, stride) == (features, 1) else y

    def two_convs(self, x, channels, features):
        x = self.add("Relu", self.conv(x, channels, features, 3))
        return self.add("Relu", self.conv(x, features, features, 3))


def mobilenetv2(path):
    net, channels = _Network(), 32
    x = net.relu6(net.conv("image", 3, channels, 3, stride=2))
    for expansion, features, blocks, stride in MOBILENET_STAGES:
        for step in [stride] + [1] * (blocks - 1):
            x, channels = net.inverted_residual(x, channels, expansion, features, step), features
    x = net.relu6(net.conv(x, channels, 1280, 1))
    x = net.add("Flatten", net.add("GlobalAveragePool", x))
    net.add("Gemm", x, net.weights((1000, 1280), 1 / 1280), net.weights(1000, 0.01), transB=1)
    net.save(path, [1, 3, 224, 224], [1, 1000])


def unet(path, side=128):
    net, x, channels, skips = _Network(), "image", 3, []
    for features in UNET_FEATURES[:-1]:
        skips.append(net.two_convs(x, channels, features))
        x, channels = net.add("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]), features
    x = net.two_convs(x, channels, UNET_FEATURES[-1])
    for features in reversed(UNET_FEATURES[:-1]):
        filters = net.weights((2 * features, features, 2, 2), 1 / (2 * features))
        x = net.add("ConvTranspose", x, filters, net.weights(features, 0.01), strides=[2, 2])
        x = net.two_convs(net.add("Concat", skips.pop(), x, axis=1), 2 * features, features)
    net.conv(x, UNET_FEATURES[0], 2, 1)
    net.save(path, [1, 3, side, side], [1, 2, side, side])
