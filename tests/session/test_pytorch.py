import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

from tiletune.runtime import load
from tiletune.service.app import create_app
from tiletune.service.state import Service
from tiletune.system import sandbox

HAS_TORCH = bool(find_spec("torch") and find_spec("onnxscript"))
EXPORT = """import numpy, torch
net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU()).eval()
sizes = ({0: torch.export.Dim("batch")},)
torch.export.save(torch.export.export(net, (torch.ones(4, 8),), dynamic_shapes=sizes), "net.pt2")
x = torch.randn(7, 8)
numpy.savez("expected.npz", x=x, y=net(x).detach())"""


@pytest.mark.skipif(not HAS_TORCH, reason="it needs the torch extra")
def test_a_program_gives_pytorchs_answer(tiletune):
    subprocess.run([sys.executable, "-c", EXPORT], check=True)
    tiletune("compile", "net.pt2", "--auto-tiles", "--threads", 1, "-o", "net.vmfb")
    expected = np.load("expected.npz")
    np.testing.assert_allclose(load("net.vmfb")(expected["x"]), expected["y"], atol=1e-5)
    assert "ONNX export" in tiletune("prune", "--older-than", "0s").out
    Path("bad.pt2").write_text("text")
    assert "bad.pt2: not a file that" in tiletune("inspect", "bad.pt2", code=2).err


@pytest.mark.skipif(HAS_TORCH, reason="the torch extra is installed")
def test_the_missing_extra_is_named(tiletune):
    Path("net.pt2").write_text("anything")
    assert "pip install '.[torch]'" in tiletune("inspect", "net.pt2", code=1).err


def test_the_service_takes_no_program(store):
    service = Service(store)
    headers = {"Authorization": f"Bearer {service.launch_token}"} if sandbox.obstacle() else {}
    http = TestClient(create_app(service), base_url="http://127.0.0.1:8000", headers=headers)
    answer = http.post("/v1/models", files={"file": ("net.PT2", b"anything")})
    assert answer.status_code == 422 and "can hold code" in answer.text
