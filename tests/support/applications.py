"""A model on which ONNX Runtime is slow, and programs that use it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests.support.onnx_graphs import normal, parsed

PRELUDE = """import os, sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions(); options.intra_op_num_threads = 1
def session(): return ort.InferenceSession("net.onnx", options)
x = np.random.default_rng(0).standard_normal((512, 64), dtype="f")
"""


def save_slow_model(path="net.onnx", seed=0):
    """ONNX Runtime goes through memory for each of 60 steps, and one kernel does them all."""
    steps = " ".join(f"a{i} = Abs(t{i}) t{i + 1} = Sub(half, a{i})" for i in range(30))
    model = parsed(
        f"""(float[n, 64] x, int64[1] row) => (float[n, 64] y, float[1, 64] picked) {{
            t0 = Mul(x, scale) {steps} y = Add(t30, x) picked = Gather(x, row) }}""",
        scale=normal(64, scale=10, seed=seed),
        half=np.float32(0.5),
    )
    onnx.helper.set_model_props(model, {"alphabet": "abc"})
    Path("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=64)
    return path


def feed(rows=512, row=0):
    return {"x": normal(rows, 64), "row": np.array([row])}


def one_thread():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def start_program(text, *flags, arguments=(), **options):
    """Under `tiletune exec`. The program has `session()` and an input `x`."""
    Path("app.py").write_text(PRELUDE + textwrap.dedent(text))
    command = [sys.executable, "-m", "tiletune.cli", "exec", *flags, "app.py", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, env=os.environ | options)


def run_program(text, *flags, code=0, **options):
    program = start_program(text, *flags, **options)
    try:
        out, err = program.communicate(timeout=240)
    finally:
        program.kill()
    assert program.returncode == code, err
    return out, err
