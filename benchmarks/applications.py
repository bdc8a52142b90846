"""Unchanged applications with and without `tiletune exec`: python -m benchmarks.applications

It installs them, with this checkout, in an environment under .cache/. Each application runs as
`application_runs.py NAME` in a new process for every run, and the two ways take turns.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from .application_runs import APPLICATIONS
from .tables import print_machine, print_table

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".cache" / "applications"
PYTHON = FOLDER / "environment" / "bin" / "python"
RUNS = Path(__file__).with_name("application_runs.py")
OPTIMUM = ["torch", "optimum-onnx", "piper-tts"]
PACKAGES = {
    "rapidocr": ["rapidocr"],
    "piper": ["piper-tts", "huggingface-hub"],
    "silero-vad": ["silero-vad", "piper-tts", "huggingface-hub"],
    "smollm2": OPTIMUM,
    "whisper": OPTIMUM,
    "skl2onnx": ["skl2onnx"],
}


def install(names):
    uv = [sys.executable, "-m", "uv"]
    if not PYTHON.exists():
        subprocess.run([*uv, "venv", "-q", "-p", sys.executable, PYTHON.parents[1]], check=True)
    packages = sorted({package for name in names for package in PACKAGES[name]})
    command = [*uv, "pip", "install", "-q", "-p", PYTHON, "-e", f"{ROOT}[onnx]", *packages]
    subprocess.run(command, check=True)


def run(name, step, data=None):
    """With `data`, the folder of its cache, it runs under `tiletune exec`."""
    way = ["-m", "tiletune.cli", "exec"] if data else []
    variables = {k: v for k, v in os.environ.items() if not k.startswith("TILETUNE_")}
    ended = subprocess.run(
        [PYTHON, *way, RUNS, name, step],
        cwd=FOLDER,
        env=variables | {"TILETUNE_DATA": str(data)},
        capture_output=True,
        text=True,
    )
    if ended.returncode:
        sys.exit(f"{name} failed:\n{ended.stderr}")
    lines = [line for line in ended.stderr.splitlines() if line.startswith("tiletune: ")]
    return json.loads(ended.stdout.splitlines()[-1]) | {"lines": lines}


def measure(name, rounds):
    """Runs by ONNX Runtime, first starts on an empty cache, and later starts on a full one."""
    empty, full = FOLDER / "empty", FOLDER / "full" / name
    shutil.rmtree(full, ignore_errors=True)
    run(name, "prepare")
    run(name, "warm", full)
    runs = {"plain": [], "first": [], "later": []}
    for turn in range(rounds):
        ways = [("plain", None), ("first", empty), ("later", full)]
        for way, data in ways[turn % 3 :] + ways[: turn % 3]:
            shutil.rmtree(empty, ignore_errors=True)
            runs[way].append(run(name, "time", data))
    print(*runs["later"][-1]["lines"], sep="\n", file=sys.stderr)
    return runs


def middle(runs, figure):
    return median(run[figure] for run in runs)


def speedup(runs, way):
    return middle(runs["plain"], "work_s") / middle(runs[way], "work_s")


def row(name, runs):
    expected = runs["plain"][0]["answer"]
    same = all(run["answer"] == expected for way in runs.values() for run in way)
    ratios = [a["work_s"] / b["work_s"] for a, b in zip(runs["plain"], runs["later"], strict=True)]
    return [
        name,
        "yes" if same else "NO",
        f"{middle(runs['plain'], 'work_s'):.2f} s",
        f"{speedup(runs, 'first'):.2f}x",
        f"{speedup(runs, 'later'):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        " / ".join(f"{middle(way, 'load_s'):.2f}" for way in runs.values()),
        " / ".join(f"{middle(way, 'first_answer_s'):.2f}" for way in runs.values()),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(APPLICATIONS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = options.names or list(APPLICATIONS)
    if unknown := set(names) - set(APPLICATIONS):
        parser.error(f"no application is called {', '.join(sorted(unknown))}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    install(names)
    results = {name: measure(name, options.rounds) for name in names}
    print_machine()
    print("Loads and first answers are in seconds: ONNX Runtime / first start / later start.\n")
    header = [
        "",
        "same answers",
        "ONNX Runtime",
        "first start",
        "later start",
        "load",
        "first answer",
    ]
    print_table(header, (row(name, runs) for name, runs in results.items()))
    if classical := results.pop("skl2onnx", None):
        calls = classical["plain"][0]["items"]
        extra = (
            middle(classical["later"], "work_s") - middle(classical["plain"], "work_s")
        ) / calls
        print(f"skl2onnx: {extra * 1e6:+.1f} µs a call")
    if results:
        mean = geometric_mean(speedup(runs, "later") for runs in results.values())
        print(f"later starts, less skl2onnx: {mean:.2f}x in the geometric mean")


if __name__ == "__main__":
    main()
