"""A child that stays alive gives each task a process and limits of its own."""

import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tiletune.system.children import GIB, Limits
from tiletune.system.forking import ForkingChild

SERVING = """
import os, signal, time
from tiletune.system.forking import serve
marks = []
serve(lambda folder: exec((folder / "task").read_text()))
"""
NOTING = "marks.append(1); print(os.getppid(), len(marks), flush=True)"


@pytest.fixture
def run():
    def running(task, seconds=60):
        Path("task").write_text(task)
        return child.run(Path.cwd(), Limits(seconds, GIB / 4), lambda: False)

    with closing(ForkingChild([sys.executable, "-c", SERVING], {})) as child:
        yield running


def test_tasks_share_a_child_and_nothing_that_they_change(run):
    first, second = run(NOTING), run(NOTING)
    assert first == second and first.status == "ok" and first.output.split()[1] == "1"


@pytest.mark.parametrize(
    ("task", "seconds", "status", "cause"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", 60, "failed", "SIGSEGV"),
        ("raise ValueError('no good')", 60, "failed", "no good"),
        ("time.sleep(600)", 0.3, "timeout", "time limit"),
        ("x = b'x' * 2**29; time.sleep(600)", 60, "out-of-memory", "memory limit"),
        ("os.kill(os.getppid(), signal.SIGTERM); time.sleep(600)", 60, "failed", "SIGTERM"),
    ],
)
def test_a_task_that_fails_is_named_and_the_next_gets_a_new_child(
    run, task, seconds, status, cause
):
    before = run(NOTING).output.split()[0]
    ending = run(task, seconds)
    assert ending.status == status and cause in ending.cause
    assert not psutil.pid_exists(int(before)) and run(NOTING).status == "ok"


def test_a_child_that_cannot_start_says_why():
    with closing(ForkingChild([sys.executable, "-c", "import no_such_module"], {})) as child:
        ending = child.run(Path.cwd(), Limits(60), lambda: False)
    assert ending.status == "failed" and "no_such_module" in ending.cause
