"""What a wrapped command can reach, tried on the test's own files and listener."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.programs import require
from tests.support.samples import KINDS, write
from tests.support.servers import ended, is_alive, wait_for
from tiletune.system import children, sandbox
from tiletune.system.settings import Settings

PROBE = """
import glob, json, os, socket, sys
marker, upload, port = sys.argv[1:]
def works(action):
    try:
        return action() is not False
    except OSError:
        return False
def has_secret():
    return any(b"marker-secret" in open(x, "rb").read() for x in glob.glob("/proc/*/environ"))
print(json.dumps([name for name, action in {
    "read its upload": lambda: open(upload).read(),
    "write its folder": lambda: open("result", "w").close(),
    "write its upload": lambda: open(upload, "a").close(),
    "read the marker": lambda: open(marker).read(),
    "link to the marker": lambda: os.symlink(marker, "link"),
    "make a pipe": lambda: os.mkfifo("pipe"),
    "connect": lambda: socket.create_connection(("127.0.0.1", port)).close(),
    "see the secret": lambda: "TILETUNE_TOKEN" in os.environ or has_secret(),
    "see other processes": lambda: len(glob.glob("/proc/[0-9]*")) > 2,
}.items() if works(action)]))
"""


@pytest.fixture
def box():
    require(not sandbox.obstacle(), f"a sandbox ({sandbox.obstacle()})")
    Path("job").mkdir()
    return sandbox.Sandbox(Path("job"), (write("weights", "upload"),))


def test_a_command_reaches_its_upload_and_its_folder_and_nothing_else(box, monkeypatch):
    monkeypatch.setenv("TILETUNE_TOKEN", "marker-secret")
    files = [write("marker", "other-upload").absolute(), Path("upload").absolute()]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", PROBE, *files, str(listener.getsockname()[1])]
        inside = json.loads(subprocess.check_output(box.wrap(command)))
        assert inside == ["read its upload", "write its folder"]
        assert Path("job/result").exists()
        assert len(json.loads(subprocess.check_output(command))) == 9


def test_a_command_keeps_its_cores_and_its_way_of_ending(box):
    def run(code):
        return subprocess.run(
            box.wrap([sys.executable, "-c", code]), capture_output=True, text=True
        )

    assert run("import os; print(os.sched_getaffinity(0))").stdout == f"{os.sched_getaffinity(0)}\n"
    limit = run("import resource as r; print(r.getrlimit(r.RLIMIT_NPROC)[1])").stdout
    assert int(limit) == sandbox.MOST_THREADS
    assert run("exit(3)").returncode == 3
    assert run("import os; os.abort()").returncode == -signal.SIGABRT


def inside_bubblewrap(options, code):
    """Runs Python on a machine that differs by these mounts, in namespaces of the test's own."""
    outer = ["bwrap", "--unshare-user", "--dev-bind", "/", "/", *options, "--"]
    start = "import subprocess, pathlib; from tiletune.system import sandbox; "
    return subprocess.check_output([*outer, sys.executable, "-c", start + code], text=True)


def test_a_command_sees_which_cores_are_fast(box):
    listed = "/sys/devices/cpu_core/cpus"
    hybrid = ["--tmpfs", "/sys/devices", "--ro-bind", write("0-7", "cpus").absolute(), listed]
    code = f"subprocess.run(sandbox.Sandbox(pathlib.Path('job')).wrap(['cat', '{listed}']))"
    assert inside_bubblewrap(hybrid, code) == "0-7"


def test_a_masked_proc_is_named_as_the_obstacle(box):
    masked = ["--ro-bind", os.devnull, "/proc/uptime"]
    assert "/proc must be unmasked" in inside_bubblewrap(masked, "print(sandbox.obstacle())")


def test_a_bubblewrap_before_0_7_works(box, monkeypatch):
    older = f"""#!/bin/sh
    case " $* " in *" --size "*) echo "bwrap: Unknown option --size" >&2; exit 1;; esac
    [ "$1" = --help ] || exec {shutil.which("bwrap")} "$@" """
    write(older, "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    assert sandbox.obstacle.__wrapped__() is None
    subprocess.run(box.wrap(["touch", "/tmp/scratch", "result"]), check=True)
    assert Path("job/result").exists()


def test_nothing_inside_outlives_its_command(box):
    child = children.spawn(box.wrap(["sh", "-c", "setsid sleep 600 & touch started; sleep 600"]))
    wait_for(Path("job/started").exists)
    inside = psutil.Process(child.pid).children(recursive=True)
    children.end(child)
    wait_for(lambda: not any(map(is_alive, inside)))


def test_confining_leaves_the_machine_lock_where_it_was(box, monkeypatch):
    monkeypatch.delenv("TILETUNE_LOCK")
    lock = Settings().lock
    with sandbox.confining(box):
        assert sandbox.current() is box and Settings().lock == lock
    assert sandbox.current() is None


def test_children_start_inside_and_keep_their_limits(box):
    def run(code, **limits):
        return children.run([sys.executable, "-c", code], children.Limits(120, **limits))

    read = f"open({str(write('marker', 'other-upload').absolute())!r})"
    hoard = "import time; x = b'x' * 2**28; time.sleep(600)"
    assert run(read).status == "ok"
    with sandbox.confining(box):
        assert "FileNotFoundError" in run(read).cause
        assert run(hoard, memory_bytes=2**27).status == "out-of-memory"


def test_a_timing_inside_still_sees_the_services_load(box):
    code = "from tiletune.tuner.measuring.disturbance import _service_seconds as s; exit(not s())"
    watching = sandbox.Sandbox(box.folder, observed=os.getpid())
    subprocess.run(watching.wrap([sys.executable, "-c", code]), check=True)


@pytest.mark.parametrize("fleet", [False, True])
def test_an_upload_is_compiled_and_run_only_inside(fleet, box, start):
    broker = ["--broker", start.redis().url] if fleet else []
    server = start.service(*broker)
    owners = (
        [server, start.tiletune("worker", *broker, "--server", server.url)] if fleet else [server]
    )
    model = server.http.post("/v1/models", files={"file": ("m.mlir", KINDS["matmul"])}).json()["id"]
    request = {"model": model, "threads": 1, "trials": 2, "recipe": []}
    job, inside = server.http.post("/v1/jobs", json=request).json()["id"], set()

    def has_ended():
        for process in (p for owner in owners for p in owner.child.children(recursive=True)):
            with suppress(psutil.Error):
                # An exiting process has no command. A question about the device has no upload.
                command = process.cmdline() if process.name() == "iree-compile" else []
                if command and "/in.mlir" not in str(command):
                    inside.add("bwrap" in {parent.name() for parent in process.parents()})
        return server.http.get(f"/v1/jobs/{job}").json()["state"] not in ("queued", "running")

    wait_for(has_ended, 600)
    status = ended(server.http, job)
    assert status["error"] is None
    assert (status["report"]["check"], status["trials"]) == ("ok", 2)
    assert inside == {True}
