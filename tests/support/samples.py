"""Small models and signatures."""

import json
import uuid
from functools import cache
from pathlib import Path

import iree.runtime
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks import kernels as k
from benchmarks.lone import as_model
from tests.support.programs import ROOT
from tiletune.models.work import Candidate, DispatchWork, Timing
from tiletune.tuner.api import Tuner, model_file

SMALL_NET = ROOT / "examples" / "small_net.mlir"
MATMUL = "main_dispatch_0_matmul_64x96x48_f32"
SNITCH = "main$async_dispatch_0_matmul_transpose_b_1x120x40_f64"
SCHEME = {"tile-sizes": {"distribution": [32, 0, 0], "vector": [2, 16, 1]}, "remainder": "peel"}
TIMING = Timing(seconds=1e-3, baseline_seconds=2e-3, speedup=2, low=1.9, high=2.1)
KINDS = {
    "matmul": k.matmul(64, 96, 48),
    "prime matmul": k.matmul(37, 53, 29),
    "half matmul": k.matmul(32, 64, 32, "f16"),
    "integer matmul": k.matmul(32, 48, 64, "i8", "i32"),
    "rescaled matmul": k.rescaled_matmul(32, 64, 64),
    "transposed matmul": k.matmul_transpose_b(32, 48, 64),
    "batch matmul": k.batch_matmul(3, 16, 32, 24),
    "matvec": k.matvec(96, 128),
    "convolution": k.conv(12, 8, 16),
    "channels-first convolution": k.conv_nchw(12, 8, 16),
    "depthwise": k.depthwise(12, 32),
    "pooling": k.pool(12, 32),
    "row sum": k.reduce(64, 256),
    "column sum": k.reduce(64, 96, axis=0),
    "softmax": k.softmax(48, 128),
    "norm": k.rms_norm(48, 128),
    "elementwise": k.elementwise(48, 128),
    "transpose": k.transpose((64, 96), (1, 0)),
}


def write(text, name="model.mlir"):
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text))
    return Path(name)


def model(text=KINDS["matmul"], **options):
    return model_file(write(text), **options)


def tiles(scheme=SCHEME, name=MATMUL, **fields):
    return write({"version": 1, "dispatches": {name: {"scheme": scheme}}, **fields}, "tiles.json")


@cache
def signature_of(text, target="cpu", recipe=()):
    with as_model(text) as file:
        return Tuner(target, threads=1).inspect(file, recipe)[-1].signature


def work_for(target, signature, schemes, **fields):
    candidates = [Candidate(trial=uuid.uuid4().hex, scheme=scheme) for scheme in schemes]
    return DispatchWork(
        platform=target.platform, signature=signature, candidates=candidates, **fields
    )


def plant_winner(store, platform, signature, scheme=SCHEME):
    study = store.studies.open(platform, signature)
    store.studies.settle(study, scheme, "measured", "dispatch", TIMING)
    return study


def output_of(module, *inputs, function="main"):
    """The first result, by IREE's own runtime."""
    config = iree.runtime.Config("local-sync")
    context = iree.runtime.SystemContext(config=config)
    context.add_vm_module(program := iree.runtime.VmModule.mmap(context.instance, str(module)))
    arguments = [iree.runtime.asdevicearray(config.device, array) for array in inputs]
    result = context.modules[program.name][function](*arguments)
    return np.asarray(result[0] if isinstance(result, list | tuple) else result)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def onnx_model(nodes, shape, result, weights, name="model.onnx", **saving):
    """A graph from `x` to `y`. A node is its kind, inputs, output and perhaps attributes."""
    graph = helper.make_graph(
        [
            helper.make_node(kind, ins.split(), out.split(), **dict(*more))
            for kind, ins, out, *more in nodes
        ],
        "main",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, result)],
        [numpy_helper.from_array(np.asarray(array), key) for key, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), name, **saving)
    return Path(name)
