"""A fact has one value: on the terminal, in the API and on every page."""

import csv
import html
import io
import json
import re

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from tests.service.test_layer_reports import RATES, timing, two_layers
from tests.service.test_result_pages import finish, scheme
from tests.support.samples import MATMUL, SCHEME, SNITCH, TIMING, plant_winner
from tiletune.cli.reports import print_report
from tiletune.db.studies import lineage
from tiletune.db.tables import Job
from tiletune.models.job import Report, Row, SizeResult
from tiletune.models.roofline import Demand
from tiletune.models.tiles import Pick
from tiletune.models.values import digest
from tiletune.models.work import Outcome, Timing
from tiletune.service.dashboard.layer_charts import bar_labels
from tiletune.tuner.api import Tuner, model_file

WON = Pick(scheme=SCHEME, source="measured", evidence="model", speedup=2)
LONG = "/unet/down_blocks.{}/attentions.0/transformer_blocks.0/attn1/to_out.0/MatMul"


def text_of(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def rows_of(http, path, table):
    saved = http.get(path, params={"csv": table}).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(saved)))


def charts_of(response):
    return [json.loads(x) for x in re.findall(r"data-chart='([^']*)'", response.text)]


def with_report(store, job, **fields):
    report = Report.model_validate(store.jobs.get(job).report | fields)
    store.database.change(update(Job).where(Job.id == job).values(report=report.to_json()))
    return report


def record(store, study, stage, rows, figures):
    outcome = Outcome(trial=digest(stage, rows), status="ok", timing=figures)
    store.studies.record(study.id, rows and scheme(rows), outcome, stage=stage)


@pytest.fixture
def unet(store, tuner):
    """Two layers share a study. A million operations take 100 us at the machine's rate."""
    study = plant_winner(store, tuner.platform, tuner.target.signature_of(MATMUL))
    demand = Demand(operations=1e6, element="f32", weight_bytes=0, other_bytes=1e3)
    shared = {"calls": 1, "study": study.id, "pick": WON, "demand": demand}
    rows = [
        Row(name=f"d{i}", layers=[LONG.format(i)], seconds_after=seconds, **shared)
        for i, seconds in enumerate((400e-6, 80e-6))
    ]
    job = finish(store, tuner, "unet.mlir", rows, timing(1e-3, 500e-6))
    by_size = [SizeResult(sizes={"n": 3}, check="ok", timing=TIMING)]
    return job, with_report(store, job, rates=RATES, timed_in_model=True, by_size=by_size), study


def test_a_layer_has_one_share_of_the_limit(http, unet, capsys):
    job, report, _ = unet
    print_report(report, every_row=True)
    terminal, page = " ".join(capsys.readouterr().out.split()), http.get(f"/models/{job}")
    for words in ("25% arithmetic 300 us", "125% limit too low", "estimated too low"):
        assert words in terminal and words in text_of(page)
    served = http.get(f"/v1/jobs/{job}/layers").json()
    assert [x["of_limit"] for x in served] == pytest.approx([0.25, 1.25])
    links = re.findall(r'href="(/dispatches/[^"]*)"', page.text)
    slow, fast = (text_of(http.get(html.unescape(link))) for link in links)
    assert "25% bound by arithmetic; in unet.mlir Left to win estimated 300 us" in slow
    assert "125% limit too low; in unet.mlir Left to win estimated nothing" in fast


def test_units_intervals_and_labels(http, unet):
    path = f"/models/{unet[0]}"
    assert float(rows_of(http, path, "layers")[0]["After (s)"]) == 400e-6
    [size] = rows_of(http, path, "sizes")
    assert (size["95% low (x)"], size["95% high (x)"]) == ("1.9", "2.1")
    bars = charts_of(http.get(path))[0]
    assert bars["layout"]["xaxis"]["title"]["text"].startswith("us")
    assert bars["data"][0]["x"] == pytest.approx([80, 400])
    second, first = (x["text"] for x in bars["layout"]["annotations"])
    assert "down_blocks.0" in first and "down_blocks.1" in second
    ends = bar_labels(["x" * 90 + end + "y" * 90 for end in "AB"])
    assert "A" in ends[0] and "B" in ends[1] and len(ends[0]) < 44


def test_a_finalist_keeps_its_number_and_shows_why_it_lost(http, store, tuner):
    study = store.studies.open(tuner.platform, tuner.target.signature_of(MATMUL))
    for rows, speedup in ((None, 2.25), (1, 1.1), (4, 3.28)):
        record(store, study, "search", rows, timing(speedup, 1))
    lucky = Pick(scheme=scheme(4), source="measured", speedup=3.28, reason="timed once")
    job = finish(store, tuner, "old.mlir", [Row(name="d", calls=1, study=study.id, pick=lucky)])
    text = text_of(http.get(f"/dispatches/{study.id}"))
    assert "Speed-up measured 3.28x" not in text and "2.25x against itself" in text

    lost = Timing(seconds=1, baseline_seconds=1.1, speedup=1.1, low=0.9, high=1.3)
    record(store, study, "final", 4, lost)
    store.studies.settle(study, None, "default", "dispatch", None)
    [final] = rows_of(http, f"/dispatches/{study.id}", "finals")
    assert (final["Trial"], final["95% low (x)"]) == ("3", "0.9")
    for path in (f"/models/{job}", f"/jobs/{job}"):
        assert "These tiles are out of date" in text_of(http.get(path))


def test_a_winograd_layer_is_drawn_in_squares_and_found_by_words(http, store, tuner):
    dispatches = tuner.inspect(model_file(two_layers()), ["kernels"])
    [stem] = [x for x in dispatches if x.signature.family == "convolution"]
    tiles = {"cache": [3, 0, 0], "vector": [3, 16, 1]}
    winograd = {"variant": "winograd-4", "tile-sizes": tiles, "workgroups": 1}
    study = plant_winner(store, tuner.platform, stem.signature, winograd)
    row = Row.of(stem, 0, Pick(scheme=winograd)).model_copy(update={"study": study.id})
    finish(store, tuner, "unet.mlir", [row])
    text = text_of(http.get(f"/dispatches/{study.id}"))
    assert "squares of 4x4 pixels 9 in 3 blocks" in text and "d0" not in text.split()

    for rows in range(1, 31):
        store.studies.open(tuner.platform, tuner.target.signature_of(f"matmul_{rows}x8x8_f32"))
    headers = set()
    for words in ("unet", "winograd", "3x3", "stem/conv", "measured UNET"):
        found = http.get("/dispatches", params={"dispatches.filter": words})
        assert found.text.count('data-title="Dispatch"') == 1 and "stem/conv" in found.text
    for page in (found, *(http.get(f"/dispatches?dispatches.page={n}") for n in (1, 2))):
        headers.add(tuple(re.findall(r">([^<>]+)</a></th>", page.text)))
    assert len(headers) == 1


def test_a_jobs_page_has_its_settings_its_overrun_and_its_notes(http, store, unet):
    job, note = unet[0], "recipe kernels was not shown to pay"
    with_report(store, job, notes=[note])
    request = store.jobs.get(job).request
    request["model"] |= {"function": "head", "dims": {"n": 2}, "typical": {"t": [8, 64]}}
    late = {"budget_s": 40, "spent_s": 274, "request": request}
    store.database.change(update(Job).where(Job.id == job).values(late))
    text = text_of(http.get(f"/jobs/{job}"))
    for words in (note, "274 s, over its budget of 40 s", "Function: head", "n=2", "t=8,64"):
        assert words in text
    assert "no value" not in text


def test_history_follows_cycles_across_two_compilers(http, store):
    snitch = Tuner("snitch")
    signature = snitch.target.signature_of(SNITCH)
    tiles = snitch.target.space.baseline(signature).to_json()
    for compiler, cycles in (("old", 9000), ("new", 8000)):
        platform = snitch.platform.model_copy(update={"compiler": compiler})
        study = store.studies.open(platform, signature)
        store.studies.settle(study, tiles, "simulated", "dispatch", None, cycles=cycles)
    page = http.get(f"/history/{lineage(study)}")
    course = charts_of(page)[0]["data"][0]
    assert (course["x"], course["y"]) == (["old", "new"], [9000, 8000])
    assert "9,000" in text_of(page)


def test_pages_fit_a_small_screen_and_many_tabs_share_a_browser(start, browse, store, unet):
    """The service has a broker and no worker, so its job stays open."""
    server = start.service("--broker", start.redis().url)
    waiting = server.http.post("/v1/jobs", json={"signatures": [MATMUL]}).json()["id"]
    first = browse(server.url, viewport={"width": 320, "height": 600})
    job, _, study = unet
    lists = ("/", "/jobs", "/dispatches", "/history")
    for path in (*lists, f"/jobs/{job}", f"/models/{job}", f"/dispatches/{study.id}"):
        first.goto(path)
        for size in ("100%", "200%"):
            first.add_style_tag(content=f"html {{ font-size: {size} }}")
            fits = "() => document.documentElement.scrollWidth <= 320"
            first.wait_for_function(fits, timeout=30_000)

    first.goto("/history")
    for _ in range(7):
        with first.context.expect_page() as opened:
            first.evaluate("url => { open(url, '', 'noopener') }", f"/jobs/{waiting}")
        expect(opened.value.locator("#phase")).to_contain_text("waiting for a worker")
    store.jobs.end(waiting, "cancelled")
    expect(opened.value.locator("#state")).to_have_text("cancelled")
