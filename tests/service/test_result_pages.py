"""In Chromium: what the pages say of stored results."""

import json
import time

import pytest
from playwright.sync_api import expect

from tests.support.samples import KINDS, MATMUL, SCHEME, TIMING, plant_winner, write
from tiletune.models.job import Report, Row
from tiletune.models.tiles import Pick
from tiletune.models.values import digest
from tiletune.models.work import Outcome, Timing
from tiletune.tuner.api import model_file
from tiletune.tuner.jobs.request import JobRequest, submit

SEARCHED = "tiletune_8_dispatch_4_matmul_like_64x96x48_f32"
PREDICTED = "tiletune_8_dispatch_5_matmul_like_32x96x48_f32"


def scheme(rows):
    return SCHEME | {"tile-sizes": {"distribution": [32, 0, 0], "vector": [rows, 16, 1]}}


def finish(store, tuner, name, rows, timing=TIMING):
    file = model_file(write(KINDS["matmul"] + f"// {name}", name))
    job = submit(store, JobRequest(platform=tuner.platform, model=file), for_service=False)
    store.jobs.end(job.id, "done", report=Report(platform=tuner.platform, rows=rows, timing=timing))
    return job.id


@pytest.fixture
def result(store, tuner):
    """A model with a predicted dispatch, and a searched one whose best trial lost its final."""
    other = store.studies.open(tuner.platform, tuner.target.signature_of("matmul_32x96x48_f32"))
    study = plant_winner(store, tuner.platform, tuner.target.signature_of(MATMUL))
    trials = [(1, 1.1, 3), (2, 1.9, 1), (4, 2.4, 2), (8, 0.7, 5)]
    for stage, timed in (("search", trials), ("final", [(2, 2, 1), (4, 1.5, 1.3)])):
        for rows, speedup, ms in timed:
            timing = Timing(seconds=ms / 1e3, baseline_seconds=ms * speedup / 1e3, speedup=speedup)
            outcome = Outcome(trial=digest(stage, rows), status="ok", timing=timing)
            store.studies.record(study.id, scheme(rows), outcome, stage=stage)
    won = Pick(scheme=SCHEME, source="measured", speedup=2)
    guess = Pick(scheme=scheme(8), source="predicted", speedup=1.4)
    times = {"calls": 1, "seconds_before": 2e-3, "seconds_after": 1e-3}
    rows = [
        Row(name=SEARCHED, study=study.id, pick=won, trials=4, **times),
        Row(name=PREDICTED, study=other.id, pick=guess, **times),
    ]
    return finish(store, tuner, "net.mlir", rows)


def cells(page, table, title):
    return page.locator(f'#{table} td[data-title="{title}"]').all_inner_texts()


def test_charts_agree_with_tables_and_pages_with_each_other(page, result):
    page.goto(f"/models/{result}")
    page.get_by_role("link", name=SEARCHED).click()
    expect(page.locator(".js-plotly-plot")).to_have_count(5)
    course, heat, _, analytic, _ = (
        json.loads(chart.get_attribute("data-chart"))["data"]
        for chart in page.locator("[data-chart]").all()
    )
    table = dict(
        zip(cells(page, "trials", "Trial"), cells(page, "trials", "Speed-up"), strict=True)
    )
    assert table == {"1": "1.10x", "2": "1.90x", "3": "2.40x", "4": "0.70x"}
    assert {
        str(x): f"{y:.2f}x" for x, y in zip(course[1]["x"], course[1]["y"], strict=True)
    } == table
    assert course[2]["x"] == [2] and max(max(row) for row in heat[0]["z"]) == 2.4
    assert cells(page, "trials", "Status") == ["ok", "winner", "ok", "ok"]
    assert cells(page, "finals", "Status") == ["winner", "ok"]
    assert cells(page, "predictions", "Measured") == [f"{ms:.2f} ms" for ms in analytic[0]["y"]]
    assert analytic[1]["x"] == analytic[1]["y"]
    text = page.locator("main").inner_text()
    assert "trial 3, is not the winner" in text and "Median error" in text and "4 trials" in text

    page.get_by_role("link", name="net.mlir").click()
    page.get_by_role("link", name=PREDICTED).click()
    expect(page.get_by_role("heading", name="Scheme in use")).to_contain_text("predicted")
    expect(page.get_by_text("vector 8x16x1")).to_be_visible()
    page.goto("/dispatches?dispatches.sort=Trials")
    assert cells(page, "dispatches", "Trials") == ["0", "4"]
    assert cells(page, "dispatches", "Source") == ["predicted", "measured"]


def test_filters_find_all_that_rows_show(page, result, store, tuner):
    namesake = tuner.target.signature_of("matmul_transpose_b_64x96x48_f32")
    assert namesake.summary == tuner.target.signature_of(MATMUL).summary
    store.studies.open(tuner.platform, namesake)
    today = time.strftime("%Y-%m-%d", time.gmtime())
    wanted = {"predicted": 1, "1  THREAD": 3, today: 3, SEARCHED: 1, "1.40x": 1, "nothing": 0}
    for text, count in wanted.items():
        page.goto(f"/dispatches?dispatches.filter={text}")
        assert len(set(cells(page, "dispatches", "Dispatch"))) == count, text
    page.goto("/dispatches?dispatches.page=9&dispatches.sort=-Speed-up")
    assert len(cells(page, "dispatches", "Dispatch")) == 3
    page.locator("td a").first.click()
    page.get_by_label("Filter trials").fill("4x16x1")
    page.keyboard.press("Enter")
    expect(page.locator('#trials td[data-title="Trial"]')).to_have_text(["3"])


def test_a_phone_shows_names_with_figures_and_scrolls_over_charts(start, browse, result):
    page = browse(start.service().url, viewport={"width": 390, "height": 700}, has_touch=True)
    page.goto(f"/models/{result}")
    chart = page.locator(".js-plotly-plot")
    chart.scroll_into_view_if_needed()
    for part in page.locator(".js-plotly-plot, .annotation, td:visible").all():
        box = part.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 390

    before, box = page.evaluate("scrollY"), chart.bounding_box()
    touch = page.context.new_cdp_session(page)
    for step in range(8):
        point = {"x": 200, "y": box["y"] + 70 + 15 * step}
        kind = "touchMove" if step else "touchStart"
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY < {before}")


def test_a_job_that_kept_every_default_is_unchanged_and_says_why(page, store, tuner):
    noise = Timing(seconds=1, baseline_seconds=0.81, speedup=0.81)
    rows = [Row(name="one", calls=1, pick=Pick(reason="it has a dynamic size; pass --dim"))]
    job = finish(store, tuner, "plain.mlir", rows, noise)
    for path in ("/", f"/models/{job}", f"/jobs/{job}"):
        page.goto(path)
        text = page.locator("main").inner_text()
        assert "unchanged" in text and "0.81x" not in text and "--dim" not in text
    assert "Nothing was tuned" in text and "it has a dynamic size" in text
    expect(page.locator("#state")).to_have_text("nothing tuned")


def test_history_shows_what_a_real_revalidation_found(page, store, tuner, tiletune):
    """The scheme names a loop too many, so it is retired whatever the machine's speed."""
    broken = SCHEME | {"tile-sizes": {"distribution": [32, 0, 0, 0], "vector": [2, 16, 1, 1]}}
    plant_winner(store, tuner.platform, tuner.target.signature_of(MATMUL), broken)
    tiletune("revalidate", code=1)
    page.goto("/history")
    page.locator("td a").first.click()
    expect(page.locator(".legend")).to_contain_text("regression")
    assert sorted(cells(page, "events", "Event")) == ["retired", "won"]
    page.get_by_role("link", name="the latest search").click()
    expect(page.get_by_role("heading", name="Scheme in use")).to_contain_text("default")
