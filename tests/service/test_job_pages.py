"""In Chromium: the form, and pages that follow a job."""

import json
import re
import signal
import zipfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.samples import KINDS, MATMUL, SNITCH, normal, onnx_model, write
from tiletune.models.job import Report, Row
from tiletune.models.tiles import Pick
from tiletune.service.dashboard.form_words import in_form_words

DYNAMIC = """\ufefffunc.func @main(%x: tensor<4x?xf32>) -> tensor<4x?xf32> {\r
  %y = arith.negf %x : tensor<4x?xf32>\r
  return %y : tensor<4x?xf32> }"""


def choose(page, path):
    page.locator("[type=file]").set_input_files(path)


def begin(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Start tuning").click()


def test_the_form_lists_sizes_keeps_its_file_and_speaks_of_its_own_fields(start, browse, store):
    """The service has a broker and no worker, so its jobs only wait."""
    page = browse(start.service("--broker", start.redis().url).url)
    page.goto("/jobs")
    with zipfile.ZipFile("net.pt", "w") as archive:
        archive.writestr("data.pkl", b"\x80\x02")
    for path in (write("some notes", "notes.txt"), write({"a": 1}, "config.json"), Path("net.pt")):
        choose(page, path)
        expect(page.get_by_role("alert")).to_contain_text(f"{path} cannot be read as a model. The")
    choose(page, write(DYNAMIC))
    expect(page.locator("#sizes")).to_have_text("This model has arg0.1.")
    shapes = ["batch", "length", 8], ["batch", "length", 4]
    choose(page, onnx_model([("MatMul", "x w", "y")], *shapes, {"w": normal(8, 4)}))
    expect(page.locator("#sizes")).to_have_text("This model has batch, length.")

    for label, wrong, right in (
        ("Dynamic sizes", "batch=one", "batch=1, length=8"),
        ("Budget in seconds", "99999999", "2"),
    ):
        page.get_by_label(label).fill(wrong)
        begin(page)
        problem = page.get_by_role("alert").inner_text()
        assert problem.startswith(label) and not re.search("--|budget_s", problem)
        page.get_by_label(label).fill(right)
    begin(page)
    job = store.jobs.get(page.url.rpartition("/")[2])
    assert job.name == "model.onnx"

    store.jobs.end(job.id, "done", report=Report(platform=job.platform, rows=()))
    page.get_by_role("link", name="Start it again").click()
    expect(page.locator("#chosen")).to_have_text("Using model.onnx.")
    expect(page.get_by_label("Dynamic sizes")).to_have_value("batch=1, length=8")
    page.get_by_role("button", name="Remove the file").click()
    pasted = {"loops": [{"size": 2}], "body": [{"op": "no such op", "type": "f32"}]}
    page.get_by_label("Or signatures").fill(json.dumps(pasted))
    begin(page)
    assert re.fullmatch(r"Signatures, item 1[^\[^]*", page.get_by_role("alert").inner_text())


def test_a_model_that_is_tuned_already_can_be_searched_on(start, browse, store):
    server = start.service("--broker", start.redis().url)
    page = browse(server.url, java_script_enabled=False)

    def upload():
        page.goto("/jobs")
        choose(page, write(KINDS["matmul"]))
        begin(page)

    upload()
    job = store.jobs.get(page.url.rpartition("/")[2])
    rows = [Row(name="one", calls=1, pick=Pick(), trials=4)]
    store.jobs.end(job.id, "done", report=Report(platform=job.platform, rows=rows))
    upload()
    expect(page.get_by_text("is already tuned")).to_be_visible()
    page.get_by_role("button", name="Search on").click()
    expect(page.locator("#state")).to_have_text("queued")
    assert job.id not in page.url


def test_messages_name_fields_where_they_named_flags():
    message = "the model has several functions; pass --function with one of a, b"
    assert in_form_words(message).endswith("; fill in “Function” with one of a, b")


def test_open_pages_follow_a_fleet_and_notice_a_stopped_service(start, browse, store):
    broker = start.redis()
    with Path("log").open("w") as log:
        server = start.service("--broker", broker.url, stderr=log, stop_signal=signal.SIGTERM)
        overview, page = browse(server.url), browse(server.url)
        overview.goto("/")
        job = server.http.post("/v1/jobs", json={"signatures": [MATMUL]}).json()["id"]
        page.goto(f"/jobs/{job}")
        expect(page.locator("#phase")).to_contain_text("waiting for a worker")
        expect(overview.locator("#running")).to_contain_text(MATMUL)

        server.kill()
        expect(page.locator("#state")).to_have_text("unknown")
        expect(overview.get_by_text("does not answer")).to_be_visible()
        assert "Traceback" not in Path("log").read_text()
        server.start()
    expect(page.locator("#state")).to_have_text("queued")

    start.tiletune("worker", "--target", "snitch", "--broker", broker.url, "--server", server.url)
    expect(overview.locator("#workers")).to_contain_text("simulated")
    server.http.post("/v1/jobs", json={"target": "snitch", "signatures": [SNITCH], "trials": 1})
    expect(overview.locator("#models")).to_contain_text(SNITCH)
    expect(overview.get_by_text("does not answer")).to_be_hidden()


def test_signing_in_behind_a_tls_proxy_leads_to_the_job_until_it_is_revoked(start, browse, store):
    server = start.service("--broker", start.redis().url)
    job = server.http.post("/v1/jobs", json={"signatures": [MATMUL]}).json()["id"]
    secret = store.tokens.create("engineer", can_write=True)
    page = browse(start.tls_proxy(server.url).url, ignore_https_errors=True)
    page.goto(f"/jobs/{job}")
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")
    expect(page.locator("#phase")).to_contain_text("waiting for a worker")
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    store.tokens.revoke("engineer")
    expect(page.get_by_label("Token")).to_be_visible()


def test_signing_in_never_leads_to_another_site(http, store):
    form = {"token": store.tokens.create("engineer", can_write=True)}
    for destination in ("//127.0.0.1:1", "/\\127.0.0.1:1", "http://127.0.0.1:1", "/\t/127.0.0.1:1"):
        http.cookies.clear()
        fields = form | {"destination": destination}
        assert http.post("/sign-in", data=fields, follow_redirects=False).headers["location"] == "/"
