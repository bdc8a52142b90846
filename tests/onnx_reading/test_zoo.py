"""The zoo's small models, as their makers ship them."""

from pathlib import Path

import pytest

from benchmarks.zoo.origins import Unavailable


@pytest.mark.parametrize("name", ["silero-vad", "ocr-classifier"])
def test_it_matches_onnx_runtime_on_real_inputs(name, tiletune):
    pytest.importorskip("PIL")
    from benchmarks.zoo.catalog import MODELS
    from benchmarks.zoo.measuring import compared

    model = MODELS[name]
    try:
        samples = model.samples(model.path())
    except Unavailable as error:
        pytest.skip(str(error))
    tiletune("compile", model.path(), "--auto-tiles", "--threads", 1, "-o", "model.vmfb")
    rows = list(compared(model, Path("model.vmfb"), samples))
    assert [row["right"] for row in rows] == [True] * 3, rows
