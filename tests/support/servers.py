"""Real servers as plain processes on loopback. Benchmarks use them too."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil

from tests.support.programs import ROOT, program
from tiletune.system import launch_token

TILETUNE = [sys.executable, "-m", "tiletune.cli"]


def wait_for(condition, seconds=120):
    """Returns what the condition gave. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def certificate():
    """Writes a self-signed certificate for 127.0.0.1, and returns its file and its key's."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    command = [program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    return "cert.pem", "key.pem"


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    """One that can be killed and started again."""

    def __init__(self, command, ready=lambda: True, url=None, stop_signal=9, **options):
        self.command, self.ready, self.url, self.options = command, ready, url, options
        self.stop_signal = stop_signal
        self.start()

    def start(self):
        self.child = psutil.Popen([str(word) for word in self.command], **self.options)
        wait_for(lambda: self.ready() or self.child.poll() is not None)
        assert self.child.poll() is None, f"{self.command} ended at once"

    def kill(self):
        if self.child.poll() is None:
            self.child.send_signal(self.stop_signal)
        self.child.wait()


class Starter(ExitStack):
    @staticmethod
    def listens(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def process(self, command, *arguments, **options):
        started = Process(command, *arguments, **options)
        self.callback(started.kill)
        return started

    def tiletune(self, *words, **options):
        return self.process([*TILETUNE, *words], **options)

    def service(self, *words, **options):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        started = self.tiletune(
            "serve", "--port", port, *words, ready=lambda: self.listens(port), url=url, **options
        )

        def sign(request):
            """Where no sandbox works, a service wants the token of its latest start."""
            if token := launch_token.find("127.0.0.1", port):
                request.headers.setdefault("Authorization", f"Bearer {token}")

        client = httpx.Client(base_url=url, timeout=60, event_hooks={"request": [sign]})
        started.http = self.enter_context(client)
        return started

    def redis(self):
        port = free_port()
        command = [program("redis-server"), "--port", port, "--bind", "127.0.0.1", "--save", ""]
        url = f"redis://127.0.0.1:{port}/0"
        return self.process(command, lambda: self.listens(port), url, stdout=subprocess.DEVNULL)

    def tls_proxy(self, url):
        """Takes TLS in front of a service, and passes each request on as it is."""
        port = free_port()
        ends = [port, url.rpartition(":")[2], *certificate()]
        command = [sys.executable, ROOT / "tests/support/tls_proxy.py", *ends]
        return self.process(command, lambda: self.listens(port), f"https://127.0.0.1:{port}")

    def postgres(self):
        folder, port = Path(self.enter_context(tempfile.TemporaryDirectory())), free_port()
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "postgres")
            options["user"] = "postgres"
        setup = [program("initdb"), "data", "--username=tiletune", "--auth=trust", "--no-sync"]
        subprocess.run([*setup, "--encoding=UTF8"], check=True, **options)
        command = [program("postgres"), "-D", "data", "-p", port, "-h", "127.0.0.1", "-k", folder]
        ask = [program("pg_isready"), "--quiet", "--host=127.0.0.1", f"--port={port}"]
        url = f"postgresql://tiletune@127.0.0.1:{port}/postgres"
        # SIGQUIT ends it and its children as a crash would, with recovery at the next start.
        return self.process(command, lambda: subprocess.call(ask) == 0, url, 3, **options)


def ended(http, job):
    def status():
        found = http.get(f"/v1/jobs/{job}").json()
        return found if found.get("state") in ("done", "failed", "cancelled") else None

    return wait_for(status, 240)
