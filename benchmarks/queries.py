"""Queries over loopback against 100,000 stored schemes, alone, with a job, and with streams."""

import json
import os
import random
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import numpy as np

from benchmarks.populate import add_winners, signature_number
from benchmarks.tables import print_machine, print_table
from benchmarks.zoo.catalog import MODELS
from tests.support.servers import Starter, wait_for
from tiletune.models.named import matmul_signature
from tiletune.tuner.api import Tuner, model_file

STORED, CONNECTIONS, QUERIES = 100_000, 3, 9000
STREAMS = 300


def request_for(signature, token):
    return _post("/v1/tiles/query", {"signature": signature.to_json(), "threads": 1}, token)


def request_for_model(tuner, token):
    """What a session asks about RapidOCR's detector, of whose kernels none is stored."""
    dispatches = tuner.inspect(model_file(MODELS["ocr-detector"].path()), ["kernels"])
    recipe = {
        "recipe": ["kernels"],
        "signatures": [x.signature.to_json() for x in dispatches],
        "default_schemes": [x.default_scheme for x in dispatches],
    }
    return len(dispatches), _post(
        "/v1/tiles/query/batch", {"recipes": [recipe], "threads": 1}, token
    )


def _post(route, query, token):
    """Bytes made beforehand, since the client shares the machine's cores with the service."""
    body = json.dumps(query)
    headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"
    head = f"POST {route} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


@contextmanager
def open_streams(port, job, token):
    """Nothing reads them after their first line: the kernel's buffers hold what is sent."""
    head = f"GET /v1/jobs/{job}/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}"
    with ExitStack() as stack:
        for _ in range(STREAMS):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            stream.sendall(f"{head}\r\n\r\n".encode())
            assert stream.recv(12) == b"HTTP/1.1 200"
        yield


def latencies(port, requests, stored):
    found = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for request in requests:
            start = time.perf_counter()
            connection.sendall(request)
            response = HTTPResponse(connection)
            response.begin()
            source = json.loads(response.read()).get("source")
            assert response.status == 200 and (source == "measured") == stored
            found.append(time.perf_counter() - start)
    return found


def load(label, port, requests, connections, stored=True):
    start = time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        shares = pool.map(
            lambda i: latencies(port, requests[i::connections], stored), range(connections)
        )
        milliseconds = np.concatenate(list(shares)) * 1e3
    rate = len(requests) / (time.perf_counter() - start)
    return (
        label,
        connections,
        f"{rate:.0f}",
        *(f"{x:.1f}" for x in np.percentile(milliseconds, [50, 99])),
    )


def main():
    with tempfile.TemporaryDirectory() as folder, Starter() as start:
        os.environ["TILETUNE_DATA"] = folder
        tuner, chooser = Tuner(threads=1), random.Random(0)
        add_winners(tuner, STORED)
        token, server = tuner.store.tokens.create("benchmark", can_write=True), start.service()
        server.http.headers["Authorization"] = f"Bearer {token}"
        port = server.http.base_url.port
        hits = [
            request_for(signature_number(chooser.randrange(STORED)), token) for _ in range(QUERIES)
        ]
        unseen = ([chooser.randrange(64, 2048) for _ in range(3)] for _ in range(200))
        misses = [
            request_for(matmul_signature(sizes, "f32", "f32", False), token) for sizes in unseen
        ]
        load("warm-up", port, hits[:500], CONNECTIONS)
        rows = [
            load("stored", port, hits, CONNECTIONS),
            load("predicted", port, misses, 1, stored=False),
        ]
        count, batch = request_for_model(tuner, token)
        rows.append(load(f"a model of {count} kernels", port, [batch] * 30, 1, stored=False))
        job = server.http.post(
            "/v1/jobs", json={"signatures": ["matmul_512x512x512_f32"], "threads": 1}
        ).json()
        wait_for(lambda: server.http.get(f"/v1/jobs/{job['id']}").json()["trials"])
        rows.append(load("stored, during a job", port, hits, CONNECTIONS))
        with open_streams(port, job["id"], token):
            busy = f"during a job, with {STREAMS} event streams"
            health = [b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"] * 2000
            rows.append(load(f"stored, {busy}", port, hits, CONNECTIONS))
            rows.append(load(f"/healthz, {busy}", port, health, 1, stored=False))
            assert server.http.get(f"/v1/jobs/{job['id']}").json()["state"] == "running"
    print_machine()
    print_table(["queries", "connections", "a second", "median ms", "p99 ms"], rows)


if __name__ == "__main__":
    main()
