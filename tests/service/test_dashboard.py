"""In Chromium, against `tiletune serve`."""

import csv
import io
import re
import shlex
from pathlib import Path

from playwright.sync_api import expect

from tests.support.samples import (
    KINDS,
    MATMUL,
    SCHEME,
    SMALL_NET,
    SNITCH,
    TIMING,
    plant_winner,
    write,
)
from tiletune.db.studies import lineage
from tiletune.models.job import Report
from tiletune.tuner.api import model_file
from tiletune.tuner.jobs.request import JobRequest, submit

TAG, FORMULA = "<img src=x onerror=alert(1)>.mlir", "=HYPERLINK(A1).mlir"


def finished_job(store, tuner, name):
    file = model_file(write(KINDS["matmul"] + f"// {name}", name))
    job = submit(store, JobRequest(platform=tuner.platform, model=file), for_service=False)
    store.jobs.end(job.id, "done", report=Report(platform=tuner.platform, rows=(), timing=TIMING))


def test_from_an_upload_to_tiles_that_compile(page, tiletune):
    page.goto("/")
    page.get_by_role("link", name="Upload a model").click()
    page.get_by_label("Model").first.set_input_files(
        write(KINDS["channels-first convolution"], "my net.mlir")
    )
    page.get_by_label("Trials a dispatch").fill("4")
    page.get_by_label("Threads").fill("1")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="See the result").click(timeout=300_000)
    expect(page.get_by_text(re.compile("95% interval|^unchanged")).first).to_be_visible()

    with page.expect_download() as download:
        page.get_by_role("link", name="Download tiles.json").click()
    download.value.save_as(download.value.suggested_filename)
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    tiletune(*shlex.split(page.evaluate("navigator.clipboard.readText()"))[1:], "--strict")
    assert Path("model.vmfb").exists()

    page.locator("#layers tbody tr", has_text="conv").get_by_role("link").first.click()
    # Either recipe may win the race, and a generated kernel has one cost model fewer.
    expect(page.locator(".js-plotly-plot").nth(3)).to_be_visible()
    expect(page.get_by_text("Of the hardware's limit")).to_be_visible()
    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_a_pasted_snitch_job_is_marked_simulated_and_another_is_cancelled(page):
    def begin(text, target, trials):
        page.goto("/jobs")
        page.get_by_label("Or signatures").fill(text)
        page.get_by_label("Target").select_option(target)
        page.get_by_label("Trials a dispatch").fill(trials)
        page.get_by_role("button", name="Start tuning").click()

    begin("{broken", "cpu", "1")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(page.get_by_label("Or signatures")).to_have_value("{broken")
    begin(MATMUL, "cpu", "5000")
    expect(page.locator("#count")).not_to_have_text("0")
    page.get_by_role("button", name="Cancel the job").click()
    expect(page.locator("#state")).to_have_text("cancelled")
    assert page.get_by_role("link", name="See the best so far").is_visible()

    begin(SNITCH, "snitch", "3")
    page.get_by_role("link", name="See the result").click(timeout=300_000)
    page.get_by_role("link", name=SNITCH).click()
    expect(page.get_by_text("L1 budget")).to_be_visible()
    expect(page.get_by_text("DMA and compute")).to_contain_text("simulated")
    assert "measured" not in page.locator("main").inner_text().lower()


def test_names_stay_text_and_tables_keep_their_state_in_the_url(page, store, tuner):
    for name in (TAG, FORMULA, *(f"net {number:02}.mlir" for number in range(30))):
        finished_job(store, tuner, name)
    page.goto("/")
    page.get_by_role("link", name="Model", exact=True).click()
    page.get_by_role("link", name=TAG).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(TAG)
    page.go_back()
    saved = page.request.get("/" + page.get_by_role("link", name="CSV").get_attribute("href"))
    names = [row["Model"] for row in csv.DictReader(io.StringIO(saved.body().decode("utf-8-sig")))]
    assert names[:2] == [TAG, f"'{FORMULA}"] and len(names) == 32

    page.get_by_label("Filter models").fill("NET")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Next").click()
    page.goto(page.url)
    expect(page.locator("#models td a")).to_have_text([f"net {n}.mlir" for n in range(25, 30)])


def test_history_marks_a_regression_and_the_api_docs_work_offline(page, store, tuner):
    study = plant_winner(store, tuner.platform, tuner.target.signature_of(MATMUL))
    store.studies.retire(study, SCHEME, None, "it no longer compiles")
    page.goto(f"/history/{lineage(study)}")
    expect(page.locator(".legend")).to_contain_text("regression")
    expect(page.get_by_role("cell", name="it no longer compiles")).to_be_visible()
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/tiles/query/batch")).to_be_visible()


def test_the_sign_in_and_cross_site_posts(page, store):
    secret = store.tokens.create("engineer", can_write=True)
    page.goto("/sign-in")
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto("/jobs?jobs.filter=a+b")
    for typed in ("guess", secret):
        page.get_by_label("Token").fill(typed)
        page.keyboard.press("Enter")
        page.wait_for_load_state()
        expect(
            page.get_by_text("unknown or revoked" if typed != secret else "Start a job")
        ).to_be_visible()
    assert page.url.endswith("/jobs?jobs.filter=a+b")
    for origin in ({"Origin": "http://127.0.0.1:1"}, {}):
        assert page.request.post("/jobs", form={"signatures": MATMUL}, headers=origin).status == 403
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_with_no_sandbox_the_form_takes_a_model_after_the_sign_in_link(start, browse):
    page = browse(start.service("--no-sandbox").url)
    [cookie] = page.context.cookies()
    page.context.clear_cookies()
    for link, said in (
        ("/", "only with a token"),
        (f"/sign-in?token={cookie['value']}", "has none"),
    ):
        page.goto(link)
        page.goto("/jobs")
        page.locator("[type=file]").set_input_files(SMALL_NET)
        expect(page.locator("form:has([type=file])")).to_contain_text(said)
