import csv
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import quidditch_stand_in as stand_in
from tests.support.samples import write
from tests.support.servers import wait_for
from tiletune.models.snitch.scheme import SnitchScheme
from tiletune.tuner.targets.snitch.quidditch import NSNET2, QuidditchCommands

NAME = "main$async_dispatch_3_matmul_transpose_b_1x200x40_f64"
SWEEP = ("sweep", "--target", "snitch", "--quidditch", "Quidditch")


@pytest.fixture(autouse=True)
def checkout(isolated, monkeypatch):
    for name, command in stand_in.create(Path("Quidditch")).items():
        monkeypatch.setenv(name, command)
    before = contents()
    yield
    wait_for(lambda: contents() == before, 10)


def contents():
    return {path: path.read_bytes() for path in Path("Quidditch").rglob("*") if path.is_file()}


def tiles(*columns):
    return [f"--tiles=1,{n},20" for n in columns]


def rows():
    with Path("sweep.csv").open() as file:
        return {int(row["tiles"].split("x")[1]): row for row in csv.DictReader(file)}


def simulations():
    log = Path("Quidditch.log")
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def test_every_kind_of_failure_is_recorded(tiletune, monkeypatch):
    assert QuidditchCommands().timeout_s >= 12 * 3600
    monkeypatch.setenv("TILETUNE_QUIDDITCH_TIMEOUT_S", "4")
    tiletune(*SWEEP, NAME, *tiles(*stand_in.FAILURES, stand_in.FLAKY, 40))
    found = rows()
    for n, cause in stand_in.FAILURES.items():
        assert cause in found[n]["detail"] and found[n]["status"] != "ok" and not found[n]["cycles"]
    assert [found[n]["cycles"] for n in (stand_in.FLAKY, 40)] == ["9820", "9420"]
    assert "cycles (measured)" in Path("sweep.html").read_text()
    [row] = tiletune("propose", NAME, "--target", "snitch", "--json").json["rows"]
    assert (row["pick"]["source"], row["pick"]["cycles"]) == ("measured", 9420)


def test_a_sweep_resumes_after_a_kill(start, tiletune, monkeypatch):
    words = [*SWEEP, NAME, *tiles(24, 40, 72, 88)]
    process = start.tiletune(*words)
    wait_for(lambda: any([0, 72, 20] in run.values() for run in simulations()))
    process.kill()
    done = len(simulations())
    monkeypatch.setenv("TILETUNE_QUIDDITCH_TIMEOUT_S", "4")
    tiletune(*words)
    assert list(rows()) == [24, 40, 72, 88]
    assert [sizes[1] for run in simulations()[done:] for sizes in run.values()] == [72, 88]


def test_nsnet2_is_built_whole_while_one_dispatch_varies(tiletune):
    tiletune("propose", *NSNET2, "--target", "snitch")
    fixed = {
        name: [x[0] for x in s["tile-sizes"]]
        for name, s in json.loads(Path("tiles.json").read_text()).items()
    }
    tiletune(*SWEEP, "tiles.json", "--dispatch", 7, "--tiles", "1,24,50")
    assert simulations() == [fixed | {NSNET2[2]: [0, 24, 50]}]
    assert rows()[24]["cycles"] == "9290"


def test_a_kernel_that_xdsl_cannot_translate_fails_only_its_own_dispatch(tiletune):
    write({NSNET2[1]: SnitchScheme.of((0, 16, 100)).to_json()}, "in.json")
    tiletune("propose", *NSNET2, "--target", "snitch", "--import-tiles", "in.json")
    tiletune(*SWEEP, "tiles.json", "--dispatch", 7, "--tiles", "1,24,50", "--tiles", "1,16,50")
    assert rows()[24]["status"] == "ok"
    assert rows()[16]["status"] == "compile-error" and "xDSL" in rows()[16]["detail"]


@pytest.mark.parametrize("has_venv", [True, False])
def test_cmake_never_installs_into_our_environment(has_venv, tiletune, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    shutil.copytree("Quidditch", "copy")
    if not has_venv:
        shutil.rmtree("copy/venv")
    tiletune("sweep", NAME, "--target", "snitch", "--checkout", "copy", *tiles(40))
    venv, first_on_path = map(Path, json.loads(Path("copy.pip").read_text()))
    assert venv.is_relative_to(Path("copy" if has_venv else "data").absolute())
    assert (venv / "pyvenv.cfg").is_file() and first_on_path == venv / "bin"
    assert rows()[40]["status"] == "ok"


def test_a_folder_that_is_no_checkout(tiletune):
    assert (
        "no Quidditch checkout"
        in tiletune("tune", NAME, "--target", "snitch", "--quidditch", ".", code=2).err
    )
