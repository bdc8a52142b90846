"""Reports speak of the model's layers, add up, and say how much is left to win."""

import json
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from playwright.sync_api import expect

from tests.support.samples import KINDS, write
from tiletune.cli.reports import print_report
from tiletune.models.breakdown import breakdown
from tiletune.models.dispatch import Dispatch
from tiletune.models.job import Report, Row, SizeResult, TuningStep
from tiletune.models.roofline import Demand, Rates
from tiletune.models.runtime_options import RuntimeOptions
from tiletune.models.tiles import Pick
from tiletune.models.values import digest
from tiletune.models.work import Outcome, Timing, scaled
from tiletune.tuner.advice.advisor import Advisor
from tiletune.tuner.analysis.estimates import estimates
from tiletune.tuner.api import model_file
from tiletune.tuner.jobs.request import JobRequest, submit
from tiletune.tuner.measuring.profiles import TimedEvent, profiles_of, usual_profile
from tiletune.tuner.tuning.explaining import steps_of
from tiletune.tuner.tuning.final_check import Checked

RATES = Rates(multiply_adds=1e10, cache_bytes=1e11, weight_bytes=1e10, byte_products=4)
TILES = {"tile-sizes": {"vector": [4, 16, 1]}}


def timing(before, after):
    return Timing(seconds=after, baseline_seconds=before, speedup=before / after)


def two_layers(batch=1):
    values = np.random.default_rng(0).standard_normal
    shapes = {"a": (16, 16, 3, 3), "b": (32, 16, 1, 1)}
    weights = [numpy_helper.from_array(values(x, np.float32), name) for name, x in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "a"], ["c"], "stem/conv", pads=[1] * 4),
        helper.make_node("Conv", ["c", "b"], ["y"], "head/conv"),
    ]
    x, y = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, channels, 12, 12])]
        for name, channels in (("x", 16), ("y", 32))
    )
    graph, opsets = helper.make_graph(nodes, "g", x, y, weights), [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "net.onnx")
    return "net.onnx"


def test_rows_add_up_and_fit_the_terminal_whatever_their_names(tuner, capsys):
    chance = random.Random(0)
    for _ in range(40):
        rows = [
            Row(
                name=f"d{i}",
                calls=chance.randint(1, 9),
                layers=("\x1b[2J" + "block." * chance.randint(1, 40),),
                pick=Pick(scheme=TILES, source="measured", speedup=1.5),
                demand=Demand(operations=1e6, element="f32", weight_bytes=1e5, other_bytes=1e4),
                seconds_after=chance.uniform(1e-5, 1e-2),
            )
            for i in range(chance.randint(1, 30))
        ]
        total = sum(row.seconds_after for row in rows) * chance.uniform(0.4, 2)
        figures = {"timing": timing(1, total), "rates": RATES, "timed_in_model": True}
        report = Report(platform=tuner.platform, check="ok", rows=rows, **figures)
        parts = breakdown(report)
        assert sum(x.after for x in parts.lines) + parts.outside == pytest.approx(total)
        assert sum(x.share for x in parts.lines) + parts.outside / total == pytest.approx(1)
        print_report(report, every_row=chance.random() < 0.5)
        text = capsys.readouterr().out
        assert text.startswith("before 1.00 s") and "\x1b" not in text
        assert max(map(len, text.splitlines())) <= 100


def test_a_profile_adds_up_to_the_total_however_the_machine_drifts():
    """Two dispatches run side by side, the first run is cold, and a gap comes before the last."""
    events = [
        TimedEvent(start + 100 * run, start + 100 * run + length * (1 + (run == 0) / 10), name)
        for run in range(4)
        for start, length, name in ((0, 40, "a"), (10, 50, "b"), (62, 30, "a"))
    ]
    profile = usual_profile(profiles_of(events, 4))
    assert profile.seconds == {"a": 70, "b": 20}
    assert (profile.run.least_seconds, profile.run.most_seconds) == (92, 100)
    assert scaled(profile.seconds, profile.run, 95) == profile.seconds
    for total in (20, 60, 130, 400):
        assert 0.9 <= sum(scaled(profile.seconds, profile.run, total).values()) / total <= 1


def test_a_limit_follows_the_variant_the_type_and_the_weights():
    demand = Demand(operations=4e7, element="f32", weight_bytes=1e5, other_bytes=0)
    assert RATES.least_seconds(demand) == (4e-3, "arithmetic")
    assert RATES.least_seconds(demand.under({"variant": "winograd-4"})) == (1e-3, "arithmetic")
    assert RATES.least_seconds(demand.model_copy(update={"element": "i8"}))[0] == 1e-3
    assert RATES.least_seconds(demand.model_copy(update={"weight_bytes": 1e8})) == (1e-2, "memory")


def test_no_limit_lies_below_what_a_layer_reached():
    demand = Demand(operations=4e7, element="f32", weight_bytes=1e5, other_bytes=0)
    assert RATES.at_least(demand, 1) == RATES
    assert RATES.at_least(demand, 2e-3).least_seconds(demand)[0] == pytest.approx(2e-3)


def test_steps_lead_from_the_default_to_the_result(tuner):
    signatures = [tuner.target.signature_of(f"matmul_{n}x96x48_f32") for n in (32, 64)]
    direct = {"variant": "direct"}
    dispatches = [
        Dispatch(name=name, signature=x, default_scheme=direct)
        for name, x in zip("ab", signatures, strict=True)
    ]
    schemes = ({"variant": "winograd-2"}, direct | TILES)
    kept = {x.key: Pick(scheme=scheme) for x, scheme in zip(signatures, schemes, strict=True)}
    outcome = Outcome(trial=digest(), status="ok", timing=timing(100, 10))
    checked = Checked(("kernels",), kept, outcome, True, {}, {"a": 7, "b": 6}, {"a": 4, "b": 5})
    assert [tuple(x.to_json().values()) for x in steps_of(checked, dispatches, timing(100, 8))] == [
        ("IREE's default", 100, "measured"),
        ("recipe", 14, "derived"),
        ("variants", 11, "derived"),
        ("tiles", 10, "derived"),
        ("runtime", 8, "measured"),
    ]


def test_an_unchanged_model_shows_no_speed_up(tuner, capsys):
    rows = [Row(name="one", calls=1, pick=Pick())]
    print_report(Report(platform=tuner.platform, timing=timing(1.06, 1), rows=rows), False)
    text = capsys.readouterr().out
    assert text.startswith("unchanged") and "1.06x" not in text


def test_tune_names_layers(tiletune, tuner):
    pytest.importorskip("onnxruntime")
    words = ["tune", two_layers(), "--threads", 1, "--trials", 1, "--recipe", "kernels"]
    report = Report(**tiletune(*words, "--json").json)
    assert report.onnx_runtime.relative < 1e-4 and report.rates
    text = tiletune(*words, "-o", "my tiles.json").out
    assert "stem/conv" in text and "convolution 3x3" in text and "outside any dispatch" in text
    assert text.endswith("compile net.onnx --import-tiles 'my tiles.json' -o model.vmfb\n")


def test_compare_races_each_typical_size(tiletune):
    words = ["compare", two_layers("n"), "--typical", "n=1,3", "--threads", 1, "--time", "0.1s"]
    result = tiletune(*words, "--json").json
    assert [race["sizes"] for race in result["by_size"]] == [{"n": 1}, {"n": 3}]
    assert ["stem/conv"] in [row.get("layers") for row in result["report"]["rows"]]


def test_pages_link_layers_and_kernels_both_ways(page, store, tuner):
    dispatches = tuner.inspect(model_file(two_layers()), ["kernels"])
    [estimate] = estimates(Advisor(tuner.target, store), dispatches, "Stem/Conv", [], {})
    [stem] = [x for x in dispatches if x.signature.family == "convolution"]
    assert estimate.fits and estimate.scheme == stem.default_scheme
    study = store.studies.open(tuner.platform, stem.signature)
    for i, scheme in enumerate(tuner.target.space.schemes(stem.signature)[:4]):
        outcome = Outcome(trial=digest(i), status="ok", timing=timing(1e-3, 1e-3 * (1 + i)))
        store.studies.record(study.id, scheme.to_json(), outcome, stage="search")
    found = {"study": study.id, "seconds_before": 2e-3, "seconds_after": 1e-3}
    report = Report(
        platform=tuner.platform,
        recipe=("kernels",),
        runtime=RuntimeOptions(threads=1),
        timing=timing(5e-3, 1.25e-3),
        by_size=[SizeResult(sizes={"n": 3}, check="ok", timing=timing(3, 1))],
        rows=[Row.of(stem, 0, Pick()).model_copy(update=found)],
        timed_in_model=True,
        steps=[TuningStep(name="recipe", seconds=1.25e-3, source="measured")],
        rates=RATES,
    )
    request = JobRequest(platform=tuner.platform, model=model_file(write(KINDS["matmul"])))
    job = submit(store, request, for_service=False)
    store.jobs.end(job.id, "done", report=report)

    page.goto(f"/models/{job.id}")
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    dots = json.loads(page.get_by_label("Roofline").get_attribute("data-chart"))["data"][0]
    assert dots["text"][0].startswith("stem/conv")
    text = page.locator("main").inner_text()
    for part in ("80.0%", "250 us outside", "16 to 16 channels", "n=3", "3.00x", "caching"):
        assert part in text
    page.get_by_role("link", name="stem/conv").click()
    expect(page.get_by_text("A generated kernel: convolution 3x3")).to_be_visible()
    expect(page.locator(".js-plotly-plot").nth(3)).to_be_visible()
    page.get_by_role("link", name="stem/conv").click()
    expect(page.locator('#layers td[data-title="Layer"]')).to_contain_text("stem/conv")
