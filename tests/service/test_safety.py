import errno
import os
import re
import shutil
from pathlib import Path

import httpx
import pytest
from sqlalchemy import event

from tests.support.samples import KINDS, MATMUL, normal, onnx_model, signature_of, write
from tests.support.servers import wait_for
from tiletune.models.errors import BadInput
from tiletune.tuner.api import model_file
from tiletune.tuner.client import Client

JOB = {"signatures": [MATMUL], "threads": 1}


def refusal(response):
    return response.status_code, response.json()["error"]["field"]


def upload(http, content=KINDS["matmul"], name="model.mlir"):
    return http.post("/v1/models", files={"file": (name, content)})


def test_a_public_address_needs_a_token(tiletune):
    assert "token create" in tiletune("serve", "--host", "0.0.0.0", code=2).err


def test_with_no_sandbox_a_model_needs_the_token_of_the_printed_link(start, tmp_path):
    without_bubblewrap = os.environ | {"PATH": str(tmp_path)}
    with Path("said").open("w") as said:
        url = start.service(stderr=said, env=without_bubblewrap).url
    link = wait_for(lambda: re.search(r"sign in at (\S+)\n", Path("said").read_text()))[1]
    [file] = Path("data/serving").iterdir()
    assert file.stat().st_mode & 0o077 == 0
    model = Client(url).upload(write(KINDS["matmul"])).id  # The user's own client finds the token.

    with httpx.Client(base_url=url, headers={"Origin": url}, timeout=60) as other:
        files = {"file": ("m.mlir", KINDS["matmul"])}
        for headers in ({}, {"Authorization": "Bearer guess"}):
            for path, body in (
                ("/v1/models", {"files": files}),
                ("/v1/jobs", {"json": {"model": model}}),
                ("/jobs/model", {"files": files}),
                ("/jobs", {"files": files}),
                ("/jobs", {"data": {"model": model}}),
            ):
                refused = other.post(path, headers=headers, **body)
                assert refused.status_code == 401 and "only with a token" in refused.text
        assert other.get("/v1/jobs").json()["total"] == 0
        assert other.post("/v1/tiles/query", json={"dispatch": MATMUL}).status_code == 200
        assert other.get(f"{link}x").status_code == 401 and not other.cookies
        assert other.get(link).status_code == 303
        assert upload(other).status_code == 201
        assert other.post("/v1/jobs", json={"model": model}).status_code == 202


def test_tokens_read_write_and_are_revoked(http, tiletune):
    reader, writer = (
        {"Authorization": f"Bearer {tiletune('token', 'create', *words).out.strip()}"}
        for words in (["reader", "--read-only"], ["writer"])
    )
    assert refusal(http.get("/v1/jobs")) == (401, "Authorization")
    assert http.get("/healthz").status_code == 200
    assert (
        http.post("/v1/tiles/query", json={"dispatch": MATMUL}, headers=reader).status_code == 200
    )
    queueing = {"dispatch": MATMUL, "tune_misses": True}
    assert refusal(http.post("/v1/tiles/query", json=queueing, headers=reader)) == (
        403,
        "tune_misses",
    )
    assert http.post("/v1/jobs", json=JOB, headers=reader).status_code == 403
    assert http.get(f"/v1/batches/{'0' * 32}/modules/{'0' * 32}", headers=reader).status_code == 403
    assert http.post("/v1/jobs", json=JOB, headers=writer).status_code == 202
    tiletune("token", "revoke", "writer")
    assert http.get("/v1/jobs", headers=writer).status_code == 401
    assert "revoked" in tiletune("token", "list").out


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("Host", "rebound.example:8000"),
        ("Host", "["),
        ("Origin", "http://127.0.0.1:9000"),
        ("Origin", "null"),
    ],
)
def test_a_web_page_cannot_drive_the_service(header, value, http):
    assert refusal(http.post("/v1/jobs", json=JOB, headers={header: value})) == (403, header)
    assert http.get("/v1/jobs").json()["total"] == 0


def altered(**changes):
    return signature_of(KINDS["matmul"]).to_json() | changes


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: {"flags": ["--x"]}, "flags"),
        (lambda: {"signatures": None, "model": "../../etc/passwd"}, "model"),
        (lambda: {"signatures": None, "model": "0" * 32}, "model"),
        (lambda: {"signatures": None}, "signatures"),
        (lambda: {"signatures": [MATMUL] * 1001}, "signatures"),
        (lambda: {"signatures": ["softmax"]}, "signatures.0"),
        (lambda: {"signatures": ["matmul_65536x65536x4_f32"]}, "signatures.0"),
        (lambda: {"signatures": [altered(loops=[{"size": 2}] * 13)]}, "signatures.0.loops"),
        (
            lambda: {"signatures": [altered(body=[{"op": 'a.b"() }', "type": "f32"}])]},
            "signatures.0.body.0.op",
        ),
        (lambda: {"budget_s": 1e9}, "budget_s"),
        (lambda: {"recipe": ["magic"]}, "recipe"),
        (lambda: {"platform": {"device": "x --flag"}}, "platform.device"),
        (lambda: {"target": "tpu"}, "target"),
    ],
)
def test_an_error_names_its_field(make, field, http):
    assert refusal(http.post("/v1/jobs", json=JOB | make())) == (422, field)


def test_limits_on_uploads_and_the_queue(http, service):
    service.limits.max_upload_bytes, service.limits.max_open_jobs = 2000, 1
    assert upload(http).status_code == 201
    assert refusal(upload(http, " " * 2001)) == (413, "body")
    endless = {
        "content": iter([b" " * 1500] * 2),
        "headers": {"Content-Type": "multipart/form-data; boundary=x"},
    }
    assert http.post("/v1/models", **endless).status_code in (400, 413)
    first, equal, other = (http.post("/v1/jobs", json=JOB | {"seed": seed}) for seed in (0, 0, 1))
    assert first.json()["id"] == equal.json()["id"] and other.status_code == 429


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "hal.executable private @linked {}",
            "hal.executable",
        ),
        ("module attributes {hal.device.targets = []} {}", "hal.device.targets"),
        (
            'util.global private @w = #flow.parameter.named<"a"::"b"> : tensor<4xf32>',
            "#flow.parameter",
        ),
        ("func.func private @outside()", "without a body"),
        ("util.global private @w = dense<3> : tensor<50000x30000xi16>", "more than 2 GiB"),
        (
            "func.func @f() { %c = arith.constant dense<0.5> : tensor<30000x20000xf32> return }",
            "more than 2 GiB",
        ),
    ],
)
def test_an_upload_cannot_hold_what_could_harm_the_server(text, cause, tuner):
    with pytest.raises(BadInput, match=f"may not hold .*{cause}"):
        tuner.inspect(model_file(write(text)).model_copy(update={"untrusted": True}))


def test_an_upload_cannot_have_a_file_quoted_or_loaded(tuner):
    secret = write("the secret line", "secret.txt").absolute()
    located = f"""func.func @main(%x: f32) -> f32 {{
      %y = "tosa.abs"(%x) : (f32) -> f32 loc("{secret}":1:1)
      return %y : f32 }}"""
    external = onnx_model(
        [("MatMul", "x w", "y")],
        [4, 48],
        [4, 96],
        {"w": normal(48, 96)},
        save_as_external_data=True,
    )
    for path in (write(located), external):
        with pytest.raises(BadInput) as refused:
            tuner.inspect(model_file(path).model_copy(update={"untrusted": True}))
        assert "the secret line" not in str(refused.value)
    assert "its own weights" in str(refused.value)


def test_a_full_disk_refuses_an_upload_and_leaves_nothing(http, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", full)
        assert upload(http).status_code == 507
    assert not list(Path("data/models").iterdir())
    assert upload(http).status_code == 201


def test_a_full_database_refuses_jobs_and_still_answers_queries(http, store):
    def cap(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")

    event.listen(store.database.engine, "checkout", cap)
    assert http.post("/v1/jobs", json={"signatures": [MATMUL] * 200}).status_code == 507
    assert http.post("/v1/tiles/query", json={"dispatch": MATMUL}).status_code == 200
