import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.samples import SNITCH, plant_winner, write
from tiletune.models.errors import BadInput
from tiletune.models.snitch.scheme import SnitchScheme
from tiletune.tuner.analysis.spreadsheets import whole_number
from tiletune.tuner.api import Tuner
from tiletune.tuner.targets.snitch.quidditch import NSNET2

ON_SNITCH = ("--target", "snitch")
SCHEME = {
    "tile-sizes": [[0], [24], [20]],
    "loop-order": [[2, 0], [0, 0], [1, 0]],
    "dual-buffer": True,
}
# The tiles that Quidditch's authors picked, with the cycles that they published for them.
HAND_PICKED = [
    (["--tiles=0,40,0", "--no-dual-buffer"], 18221),
    (["--tiles=0,40,100"], 89866),
    (["--tiles=0,40,100"], 47136),
    (["--tiles=0,40,100"], 69663),
    (["--tiles=0,56,100"], 27748),
]


def saved(name="tiles.json"):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("mode", ["auto", "sflt", "scyc", "svrcyc"])
def test_proposals_are_exactly_quidditchs_file(mode, tiletune):
    report = tiletune("propose", *NSNET2, *ON_SNITCH, "--mode", mode, "--json").json
    assert list(saved()) == NSNET2 and all(
        set(scheme) == set(SCHEME) for scheme in saved().values()
    )
    assert {row["pick"]["source"] for row in report["rows"]} == {"predicted"}


def test_picks_are_no_worse_than_the_hand_picked_tiles(tiletune):
    for name, (words, published) in zip(NSNET2, HAND_PICKED, strict=True):
        [theirs], [ours] = (
            tiletune("estimate", name, *ON_SNITCH, "--json", *x).json for x in (words, [])
        )
        assert ours["cycles"] <= theirs["cycles"] == pytest.approx(published, rel=0.15)


def test_an_estimate_explains_itself(tiletune):
    words = ["--tiles", "1,40,100", "--tiles", "1,1200,400", "--json"]
    fits, overflows = tiletune("estimate", NSNET2[1], *ON_SNITCH, *words).json
    assert set(fits["terms"]) == {"compute", "DMA", "synchronisation", "padding"}
    assert sum(fits["terms"].values()) == pytest.approx(fits["cycles"], abs=3)
    assert fits["usage"] == {"L1 bytes": 8 * (100 + 2 * 40 * 100 + 3 * 1200)}
    assert (overflows["fits"], overflows["cycles"]) == (False, None) and "L1" in overflows["reason"]


def test_the_built_in_worker_is_simulated_and_warns_outside_the_data(tiletune):
    wide = SNITCH.replace("1x120x40", "1x1600x16")
    known, unknown = tiletune("tune", SNITCH, wide, *ON_SNITCH, "--trials", 3, "--json").json[
        "rows"
    ]
    assert (
        known["pick"]["source"] == unknown["pick"]["source"] == "simulated" and known["trials"] == 3
    )
    assert "do not cover a shape this large" in unknown["pick"]["reason"]


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        (SNITCH.replace("1x120x40", "128x128x8"), "no tile fits"),
        (SNITCH.replace("f64", "f32"), "f64 matmul_transpose_b only"),
        (__file__, "names"),
    ],
)
def test_what_cannot_be_tiled_gets_the_reason(subject, cause, tiletune):
    assert cause in tiletune("propose", subject, *ON_SNITCH, code=2).err


@pytest.mark.parametrize(
    "change",
    [
        {"dual-buffer": 1},
        {"tile-sizes": [[0], [24]]},
        {"tile-sizes": [[0], [], [20]]},
        {"tile-sizes": [[0], [9000], [9000]]},
        {"loop-order": [[2, 0], [2, 0], [1, 0]]},
        {"loop-order": None},
    ],
)
def test_what_quidditch_would_swallow_is_refused(change, tiletune):
    assert (
        SNITCH
        in tiletune("propose", write({SNITCH: SCHEME | change}, "in.json"), *ON_SNITCH, code=2).err
    )


def test_imported_entries_win(tiletune):
    tiletune(
        "propose",
        SNITCH,
        NSNET2[0],
        *ON_SNITCH,
        "--import-tiles",
        write({SNITCH: SCHEME}, "in.json"),
    )
    assert saved()[SNITCH] == SCHEME != saved()[NSNET2[0]]


@pytest.mark.parametrize(
    "table",
    [
        "dispatch,tile_m,tile_n,tile_k,kernel_cycles\n{0},1,24,20,1200\n{0},1,40,10,5000\n",
        "\ufeffMy sweep;;\r\n\r\nDispatch; Tiles ;Cycles\r\n"
        "{0};1x24x20;1.200\r\n{0};1x40x10;5 000\r\n;;\r\n",
    ],
    ids=["plain", "spreadsheet"],
)
def test_imported_measurements_change_the_next_pick(table, tiletune):
    tiletune("propose", SNITCH, *ON_SNITCH)
    assert saved()[SNITCH] != SCHEME
    assert (
        "2 new" in tiletune("import-csv", write(table.format(SNITCH), "runs.csv"), *ON_SNITCH).out
    )
    [row] = tiletune("propose", SNITCH, *ON_SNITCH, "--json").json["rows"]
    assert (saved()[SNITCH], row["pick"]["source"], row["pick"]["cycles"]) == (
        SCHEME,
        "measured",
        1200,
    )


@pytest.mark.parametrize("text", ["1.82659E+05", "1,82659e5", "1.826590E+05"])
def test_an_exponent_is_read_when_no_digit_is_lost(text):
    assert whole_number(text) == 182_659


@pytest.mark.parametrize("text", ["1.83E+05", "1.82659E+06", "1.826595E+05", "1E+999", "1E-1"])
def test_a_rounded_or_fractional_count_is_refused(text):
    with pytest.raises(BadInput, match=r"all of its digits|no whole number"):
        whole_number(text)


@pytest.mark.parametrize("shape", [(1, 400, 161), (1, 1200, 397), (8, 320, 943)])
def test_no_offered_tile_both_pads_k_and_is_dual_buffered(shape):
    target = Tuner("snitch").target
    signature = target.signature_of("matmul_transpose_b_{}x{}x{}_f64".format(*shape))
    offered = [*target.space.schemes(signature), *target.space.shortlist(signature)]
    depths = {scheme.tiling(shape).tile[2] for scheme in offered if scheme.dual_buffer}
    assert offered and all(shape[2] % depth == 0 for depth in depths)


def test_an_imported_tile_that_may_be_wrong_wins_with_one_warning(tiletune, caplog):
    padding = SnitchScheme.of((0, 40, 82)).to_json()
    file = write({NSNET2[0]: padding}, "in.json")
    tiletune("propose", NSNET2[0], *ON_SNITCH, "--import-tiles", file)
    [warning] = caplog.messages
    assert saved()[NSNET2[0]] == padding and NSNET2[0] in warning and "wrong results" in warning


def test_a_measured_tile_that_may_be_wrong_does_not_become_the_pick(tiletune):
    table = f"dispatch,tiles,cycles\n{SNITCH},1x24x20,1200\n{SNITCH},1x24x30,900\n"
    assert "line 3: a dual" in tiletune("import-csv", write(table, "runs.csv"), *ON_SNITCH).err
    tiletune("propose", SNITCH, *ON_SNITCH)
    assert saved()[SNITCH] == SCHEME


@pytest.mark.parametrize("compiler", [{}, {"compiler": "older"}], ids=["winner", "hint"])
def test_a_stored_tile_that_may_be_wrong_is_never_picked(compiler, tiletune, store):
    snitch, padding = Tuner("snitch"), SnitchScheme.of((0, 40, 82)).to_json()
    signature = snitch.target.signature_of(NSNET2[0])
    plant_winner(store, snitch.platform.model_copy(update=compiler), signature, padding)
    assert snitch.target.hazard(signature, SnitchScheme.model_validate(padding))
    [row] = tiletune("propose", NSNET2[0], *ON_SNITCH, "--json").json["rows"]
    assert row["pick"]["source"] == "predicted"
    assert snitch.target.hazard(signature, SnitchScheme.model_validate(saved()[NSNET2[0]])) is None


def test_a_bad_row_stores_nothing(tiletune, store):
    table = f"dispatch,tiles,cycles\n{SNITCH},1x24x20,1200\n{SNITCH},1x40x10,soon\n"
    assert "line 3" in tiletune("import-csv", write(table, "runs.csv"), *ON_SNITCH, code=2).err
    assert store.studies.trial_count() == 0


def test_the_myrtle_script_runs_under_a_bare_python_and_refreshes_old_entries(tiletune):
    script = tiletune("myrtle-script").out.strip()
    tiletune(
        "import-csv",
        write(f"dispatch,tiles,cycles\n{SNITCH},1x24x20,1200\n", "runs.csv"),
        *ON_SNITCH,
    )
    write({SNITCH: SCHEME | {"dual-buffer": False}}, "out.json")
    for mode in ("", "svrcyc"):
        subprocess.run(
            [sys._base_executable, "-S", script, NSNET2[0], mode, "out.json"], check=True
        )
        assert (
            list(saved("out.json")) == [SNITCH, NSNET2[0]] and saved("out.json")[SNITCH] == SCHEME
        )
