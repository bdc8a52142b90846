import json
import os
import signal
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from tests.support import programs, servers
from tiletune.cli.main import main
from tiletune.db.store import Store
from tiletune.system.stopping import stopping
from tiletune.tuner.api import Tuner

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-programs", action="store_true", help="fail where one is missing")
    parser.addoption("--quick", action="store_true", help="leave out the tests in long.txt")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        starts = tuple((config.rootpath / "tests" / "long.txt").read_text().splitlines())
        config.hook.pytest_deselected(items=[x for x in items if x.nodeid.startswith(starts)])
        items[:] = [x for x in items if not x.nodeid.startswith(starts)]


def pytest_configure(config):
    programs.required = config.getoption("--require-programs")
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder, a store and a machine lock of its own, under an awkward path."""
    for name in [name for name in os.environ if name.startswith("TILETUNE_")]:
        if name not in ("TILETUNE_ARM_RUNTIME", "TILETUNE_SNITCH_DATA"):
            monkeypatch.delenv(name)
    folder = tmp_path / "café $HOME"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TILETUNE_DATA", str(folder / "data"))
    monkeypatch.setenv("TILETUNE_LOCK", str(tmp_path / "lock"))
    stopping.clear()


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def tiletune(capfd, monkeypatch):
    """Runs a command in this process, and expects its exit code."""

    def run(*words, code=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["tiletune", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        result = Result(ending.value.code, *capfd.readouterr())
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture
def tuner():
    return Tuner(threads=1)


@pytest.fixture
def store(tuner) -> Store:
    return tuner.store


@pytest.fixture
def start():
    """Starts servers and workers, and kills them when the test ends."""
    with servers.Starter() as starter:
        yield starter
