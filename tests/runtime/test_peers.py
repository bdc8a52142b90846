import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.support.onnx_graphs import parsed
from tiletune.tuner.measuring import open_vino

RUN = """
import sys, numpy
from tiletune.tuner.measuring.open_vino import compiled
print(*compiled("model.onnx", [], 1)({"x": numpy.float32([1, -2])}))
print([name for name, module in sys.modules.items() if module and "telemetry" in name])
"""


@pytest.mark.skipif(not open_vino.is_installed(), reason="needs openvino")
def test_openvino_runs_without_loading_its_telemetry():
    onnx.save(parsed("(float[n] x) => (float[n] y) { y = Neg(x) }"), Path("model.onnx"))
    output = subprocess.check_output([sys.executable, "-c", RUN], text=True)
    assert output.splitlines() == ["[-1.  2.]", "[]"]
