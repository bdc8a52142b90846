import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import snitch_cluster_stand_in as stand_in
from tests.support.samples import write
from tests.support.servers import wait_for
from tiletune.models.errors import BadInput
from tiletune.tuner.targets.snitch_gemm.params_file import export_params

NAME = "matmul_100x128x130_f64"
ON_GEMM = ("--target", "snitch-gemm")


def entry(*tile):
    order = [[0, 0], [1, 0], [2, 0]]
    return {"tile-sizes": [[size] for size in tile], "loop-order": order, "dual-buffer": True}


def saved(name="tiles.json"):
    return json.loads(Path(name).read_text())


def rows():
    with Path("sweep.csv").open() as file:
        return {int(row["tiles"].split("x")[0]): row for row in csv.DictReader(file)}


@pytest.mark.parametrize("mode", ["auto", "sflt", "scyc", "svrcyc"])
def test_a_proposal_for_a_large_shape_keeps_the_cores_busy(mode, tiletune):
    name = "matmul_512x512x512_f64"
    [row] = tiletune("propose", name, *ON_GEMM, "--mode", mode, "--json").json["rows"]
    [m], [n], [k] = saved()[name]["tile-sizes"]
    assert saved() == {name: entry(m, n, k)} and 16 * (m * k + k * n + m * n) <= 114_688
    assert m % 8 == n % 8 == 0 != n % 32
    assert row["pick"]["source"] == "predicted" and 0.9 < 512**3 / 8 / row["pick"]["cycles"] < 1


def test_an_estimate_names_the_cause_of_a_slow_tile(tiletune):
    tiles = [f"--tiles={x}" for x in ("32,40,50", "33,40,50", "32,32,50", "32,36,50")]
    good, uneven, crowded, illegal = tiletune("estimate", NAME, *ON_GEMM, *tiles, "--json").json
    assert sum(good["terms"].values()) == pytest.approx(good["cycles"], abs=3)
    assert uneven["terms"]["idle cores"] > 3 * good["terms"]["idle cores"]
    assert crowded["terms"]["bank conflicts"] > 2 * good["terms"]["bank conflicts"]
    assert not illegal["fits"] and "multiple of 8" in illegal["reason"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["matmul_64x60x64_f64"], "pad N"),
        (["matmul_64x64x2_f64"], "K of at least 3"),
        (["matmul_64x64x64_f32"], "f64 matmul only"),
        (["matmul_transpose_b_64x64x64_f64"], "f64 matmul only"),
        (["matmul_100000x100000x100000_f64"], "bytes of memory"),
        ([NAME, "--tiles=8,8,10", "--no-dual-buffer"], "two buffers"),
        ([NAME, "--tiles=8,8,10", "--loop-order=K,M,N"], "one loop order"),
        ([__file__], "takes no model"),
    ],
)
def test_what_the_kernel_cannot_do_gets_the_reason(words, cause, tiletune):
    assert cause in tiletune("estimate", *words, *ON_GEMM, code=2).err


def test_tuning_and_sweeping_are_simulated_without_a_checkout(tiletune):
    [row] = tiletune("tune", NAME, *ON_GEMM, "--trials", 3, "--json").json["rows"]
    assert (row["pick"]["source"], row["trials"]) == ("simulated", 3)
    assert "4 tiles, simulated" in tiletune("sweep", NAME, *ON_GEMM, "--trials", 4).out


@pytest.mark.parametrize(
    "table",
    [
        f"dispatch,tiles,cycles\n{NAME},24x24x65,182659\n{NAME},8x8x10,900000\n",
        "M,N,K,tile_m,tile_n,tile_k,kernel_cycles\n100,128,130,24,24,65,1.82659E+05\n",
    ],
)
def test_an_imported_measurement_becomes_the_pick(table, tiletune):
    tiletune("import-csv", write(table, "runs.csv"), *ON_GEMM)
    [row] = tiletune("propose", NAME, *ON_GEMM, "--json").json["rows"]
    assert (saved()[NAME], row["pick"]["cycles"]) == (entry(24, 24, 65), 182_659)


def test_a_sweep_does_not_replace_its_tiles_file(tiletune):
    file = write({NAME: entry(8, 8, 10)}, "tiles.json")
    assert "replace the input" in tiletune("sweep", file, *ON_GEMM, "-o", file, code=2).err
    assert saved() == {NAME: entry(8, 8, 10)}


def test_the_service_answers_queries_and_runs_jobs(start):
    http = start.service().http
    answer = http.post("/v1/tiles/query", json={"target": "snitch-gemm", "dispatch": NAME}).json()
    assert answer["source"] == "predicted" and answer["cycles"] > 100 * 128 * 130 / 8
    request = {"target": "snitch-gemm", "signatures": [NAME], "trials": 2}
    job = http.post("/v1/jobs", json=request).json()["id"]
    wait_for(lambda: http.get(f"/v1/jobs/{job}").json()["state"] == "done")
    [row] = http.get(f"/v1/jobs/{job}").json()["report"]["rows"]
    assert row["pick"]["source"] == "simulated"
    assert "L1 budget" in http.get(f"/dispatches/{row['study']}").text


def test_myrtles_newer_command_line(tiletune):
    command = [sys._base_executable, "-S", tiletune("myrtle-script").out.strip(), NAME, "svrcyc"]
    subprocess.run([*command, "out.json", "prune", "regSPM"], check=True)
    tiletune("propose", NAME, *ON_GEMM, "--mode", "svrcyc")
    assert saved("out.json") == saved()
    banked = subprocess.run([*command, "out.json", "prune", "optSPM"], capture_output=True)
    assert banked.returncode and b"banked" in banked.stderr and saved("out.json") == saved()


def test_params_hold_tile_counts_and_padded_sizes():
    myrtles = entry(32, 0, 10) | {"loop-order": [[2, 0], [0, 0], [1, 0]]}
    file = Path(write({NAME: myrtles, "matmul_8x8x8_f64": entry(8, 8, 8)}, "tiles.json"))
    assert export_params(file, Path("params.json"), "100X128") == NAME
    found = saved("params.json")
    assert [[found[x + suffix] for x in "mnk"] for suffix in ("_tiles", "", "_unpadded")] == [
        [4, 1, 13],
        [128, 128, 130],
        [100, 128, 130],
    ]
    assert (found["gemm_fp"], found["double_buffer"]) == ("gemm_fp64_opt_myrtle", 1)


def test_export_writes_params_with_no_model(tiletune):
    tiletune("propose", NAME, *ON_GEMM)
    tiletune("export", "tiles.json", "--format", "gemm-params", "-o", "params.json")
    params, [[m], _, _] = saved("params.json"), saved()[NAME]["tile-sizes"]
    assert (params["m"] // params["m_tiles"], params["m_unpadded"]) == (m, 100)
    assert "--model" in tiletune("export", "tiles.json", "-o", "spec.mlir", code=2).err


@pytest.mark.parametrize(
    ("content", "output", "cause"),
    [
        ({NAME: entry(8, 8, 10), "matmul_8x8x8_f64": entry(8, 8, 8)}, "p.json", "--dispatch"),
        ({NAME: entry(8, 12, 10)}, "p.json", "multiple of 8"),
        ({"matmul_transpose_b_8x8x8_f64": entry(8, 8, 8)}, "p.json", "f64 matmul only"),
        ({"gemm": entry(8, 8, 8)}, "p.json", "spell out"),
        ({NAME: entry(8, 8, 10)}, "tiles.json", "replace the input"),
    ],
)
def test_params_are_not_written_from_a_wrong_file(content, output, cause):
    with pytest.raises(BadInput, match=cause):
        export_params(Path(write(content, "tiles.json")), Path(output))
    assert saved() == content and not Path("p.json").exists()


def test_the_worker_records_every_ending_and_restores_the_checkout(tiletune, monkeypatch):
    for name, command in stand_in.create(Path("cluster")).items():
        monkeypatch.setenv(name, command)
    params = Path("cluster", stand_in.KERNEL, "data/params.json")
    before = params.read_bytes()
    tiles = [f"--tiles={m},40,50" for m in (16, *stand_in.FAILURES, 24)]
    tiletune("sweep", NAME, *ON_GEMM, "--checkout", "cluster", *tiles)
    for m, (status, cause) in stand_in.FAILURES.items():
        assert rows()[m]["status"] == status and cause in rows()[m]["detail"]
    assert [rows()[m]["cycles"] for m in (16, 24)] == ["164050", "244050"]
    assert params.read_bytes() == before
    [row] = tiletune("propose", NAME, *ON_GEMM, "--json").json["rows"]
    assert (row["pick"]["source"], saved()[NAME]) == ("measured", entry(16, 40, 50))


def test_a_folder_that_is_no_checkout(tiletune):
    assert "gemm_boundary" in tiletune("tune", NAME, *ON_GEMM, "--checkout", ".", code=2).err
