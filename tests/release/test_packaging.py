import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.support.programs import ROOT, program
from tests.support.samples import SMALL_NET, SNITCH, write
from tiletune.models.errors import TiletuneError
from tiletune.system import children, operating_system

FOLDERS = ("cli", "service", "session", "tuner", "compiler", "db", "system", "runtime", "models")


def run(*command, **variables):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_the_wheel_misses_no_package_or_data_file(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    expected = {
        f"tiletune/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    built = run(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", ".", source)
    assert built.returncode == 0, built.stderr
    packed = zipfile.ZipFile(next(Path().glob("*.whl"))).namelist()
    assert {name for name in packed if ".dist-info/" not in name} == expected


def test_help_imports_nothing_heavy():
    imports = run(sys.executable, "-X", "importtime", "-m", "tiletune.cli", "--help")
    assert "tune" in imports.stdout and not re.search(
        "numpy|iree|sqlalchemy|pydantic", imports.stderr
    )


def test_windows_is_refused_at_the_start(tiletune, monkeypatch):
    monkeypatch.setattr(operating_system, "sys", SimpleNamespace(platform="win32"))
    assert "WSL" in tiletune("compile", SMALL_NET, "-o", "m.vmfb", code=1).err
    with pytest.raises(TiletuneError, match="WSL"):
        children.spawn(["true"])


def test_shell_completion():
    variables = {
        "_TILETUNE_COMPLETE": "complete_bash",
        "COMP_WORDS": "tiletune pro",
        "COMP_CWORD": "1",
    }
    assert run(sys.executable, "-m", "tiletune.cli", **variables).stdout.split() == ["propose"]


@pytest.mark.parametrize(
    ("module", "extra", "words"),
    [
        ("onnx", "onnx", ["inspect", "model.onnx"]),
        ("xdsl", "snitch", ["tune", SNITCH, "--target", "snitch"]),
        (
            "celery",
            "fleet",
            ["worker", "--broker", "redis://127.0.0.1:1", "--server", "127.0.0.1:1"],
        ),
        ("psycopg", "fleet", ["token", "list", "--db", "postgresql://127.0.0.1:1/none"]),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(module, extra, words):
    write("anything", "model.onnx")
    write(f"import sys; sys.modules['{module}'] = None", "sitecustomize.py")
    ended = run(sys.executable, "-m", "tiletune.cli", *words, PYTHONPATH=str(Path.cwd()))
    assert ended.returncode == 1 and f"pip install '.[{extra}]'" in ended.stderr


def test_the_cmake_example_builds(tiletune, tmp_path):
    tiletune("propose", SMALL_NET, "-o", tmp_path / "tiles.json")
    options = [
        f"-DTILES={tmp_path}/tiles.json",
        f"-DCMAKE_PROGRAM_PATH={Path(sys.executable).parent}",
    ]
    subprocess.run(
        [program("cmake"), "-S", ROOT / "examples/cmake", "-B", tmp_path / "build", *options],
        check=True,
    )
    subprocess.run([program("cmake"), "--build", tmp_path / "build"], check=True)
    assert (tmp_path / "build/model.vmfb").stat().st_size


def test_the_workflows_pass_actionlint():
    linted = run(program("actionlint"), *(ROOT / ".github/workflows").glob("*.yml"))
    assert linted.returncode == 0, linted.stdout


def test_the_compose_file_is_valid_and_has_no_default_password():
    command = [
        program("docker-compose"),
        "--file",
        ROOT / "docker-compose.yml",
        "--env-file",
        os.devnull,
        "config",
    ]
    secrets = dict.fromkeys(("POSTGRES_PASSWORD", "REDIS_PASSWORD", "TILETUNE_TOKEN"), "x" * 32)
    services = yaml.safe_load(run(*command, **secrets).stdout)["services"]
    assert all("healthcheck" in service for service in services.values())
    for name in secrets:
        assert name in run(*command, **secrets | {name: ""}).stderr


def test_revalidation_is_healthy_only_with_a_recent_report():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    _, check = services["revalidate"]["healthcheck"]["test"]

    def healthy():
        return run("sh", "-c", check, HOME=str(Path.cwd())).returncode == 0

    assert not healthy() and write("", "revalidation.json") and not healthy()
    assert write("[]", "revalidation.json") and healthy()
    os.utime("revalidation.json", (0, 0))
    assert not healthy()


@pytest.mark.parametrize(("virtual", "output"), [(0, "present=true\n"), (1, "")])
def test_a_virtual_machines_metal_device_is_not_taken_for_a_gpu(virtual, output):
    workflow = yaml.safe_load((ROOT / ".github/workflows/apple.yml").read_text())
    [step] = [step for step in workflow["jobs"]["apple"]["steps"] if step.get("id") == "metal"]
    Path(".venv/bin").mkdir(parents=True)
    for name, answer in (("sysctl", virtual), ("iree-run-module", "metal://0")):
        write(f"#!/bin/sh\necho {answer}", f".venv/bin/{name}").chmod(0o755)
    files = {"GITHUB_OUTPUT": str(write("", "output")), "GITHUB_STEP_SUMMARY": "summary"}
    run("bash", "-e", "-c", step["run"], PATH=f".venv/bin:{os.environ['PATH']}", **files)
    assert Path("output").read_text() == output
