"""``unbraid fit`` with --validation, --test and --reopen."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from commands import generate_two_lines

import unbraid

pytestmark = pytest.mark.usefixtures("sets")
SELECTION_COMMAND = "fit train.csv --curve line -k auto --validation val.csv"
LEDGER = Path("unbraid-ledger.json")


@pytest.fixture
def sets(in_empty_directory):
    frames = {name: generate_two_lines(seed) for seed, name in enumerate(("train", "val", "test"))}
    for name, frame in frames.items():
        frame.write_csv(f"{name}.csv")
    return frames


def test_validation_set_selects_model_and_refit_uses_both_sets(run):
    record = run(f"{SELECTION_COMMAND} --json").json()
    assert (len(record["curves"]), record["criterion"], record["points"]) == (2, "validation", 400)
    assert (record["test_error"], record["test_openings"]) == (None, 0)
    assert not LEDGER.exists()


def test_test_error_is_computed_from_the_final_fit(run, sets):
    record = run(f"{SELECTION_COMMAND} --test test.csv --json --save fit.json").json()
    log_density = unbraid.Fit.load("fit.json").log_density(sets["test"]["x"], sets["test"]["y"])
    assert record["test_error"] == pytest.approx(-log_density.mean())
    assert record["test_interval"][0] < record["test_error"] < record["test_interval"][1]
    assert record["test_openings"] == 1


def test_same_analysis_repeats_and_the_report_shows_it(run):
    error = run(f"{SELECTION_COMMAND} --test test.csv --json").json()["test_error"]
    recorded = LEDGER.read_bytes()
    out = run(f"{SELECTION_COMMAND} --test test.csv --workers 1 --report fit.html").out
    for text in out, Path("fit.html").read_text(encoding="utf-8"):
        assert f"{error:.4g}" in text
        assert "opened once. This repeats the result" in text
    assert LEDGER.read_bytes() == recorded


@pytest.mark.parametrize(
    "other_command",
    [
        f"{SELECTION_COMMAND} --noise separate",
        f"{SELECTION_COMMAND} --seed 1",
        "fit train.csv --curve line -k auto",
        "fit val.csv --curve line -k auto --validation train.csv",
        "calibrate --train train.csv --validation val.csv",
    ],
)
def test_another_analysis_is_rejected_for_any_test_file_name(run, sets, other_command):
    run(f"{SELECTION_COMMAND} --test test.csv")
    sets["test"].reverse().write_parquet("fresh.parquet")
    result = run(f"{other_command} --test fresh.parquet --save fit.json", status=2)
    assert "already opened once" in result.err
    assert (result.out, Path("fit.json").exists()) == ("", False)


def test_changed_model_file_or_labels_count_as_different_analysis(run, sets):
    command_line = "fit train.csv --model m.toml --labels known --test test.csv"
    sets["train"].with_columns(known=-1).write_csv("train.csv")
    unbraid.Model(["line", "line"], noise=0.3).save("m.toml")
    run(command_line)
    unbraid.Model(["line", "line"], noise=0.4).save("m.toml")
    assert "differs in: curves." in run(command_line, status=2).err
    sets["train"].with_columns(known=np.r_[0, np.full(199, -1)]).write_csv("train.csv")
    assert "differs in: curves, labels." in run(command_line, status=2).err


def test_reopening_is_recorded_and_counted_in_every_later_result(run):
    run(f"{SELECTION_COMMAND} --test test.csv")
    run("fit train.csv --curve line --test test.csv --reopen 'a referee asked'")
    assert "a referee asked" in LEDGER.read_text()
    repeated = run(f"{SELECTION_COMMAND} --test test.csv --json")
    assert repeated.json()["test_openings"] == 2
    assert "opened 2 times" in repeated.err


def test_duplicate_rows_are_reported(run, sets):
    pl.concat([sets["test"], sets["val"][:7]]).write_csv("test.csv")
    [warning] = run(f"{SELECTION_COMMAND} --test test.csv --json").json()["warnings"]
    assert "7 of the 207 test rows also appear in the validation set" in warning


def test_points_output_contains_only_training_rows(run, sets):
    pl.concat([sets["val"].clear(1), sets["val"]]).with_columns(kind=0).write_csv("val.csv")
    run(f"{SELECTION_COMMAND} --points rows.csv")
    rows = pl.read_csv("rows.csv")
    assert rows["x", "y", "kind"].equals(sets["train"])
    assert rows["kind", "curve"].n_unique() == 2


def test_columns_in_another_order_keep_their_roles(run, sets):
    expected = run(f"{SELECTION_COMMAND} --json").json()["params"]
    sets["train"].select(time="x", depth="y").write_csv("train.csv")
    sets["val"].select(depth="y", time="x").write_csv("val.csv")
    assert run(f"{SELECTION_COMMAND} --json").json()["params"] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--reopen why", "needs --test"),
        ("--group kind --test test.csv", "have groups"),
        ("--test test.csv -o test.csv", "replace an input"),
        ("--points val.csv", "replace an input"),
        (f"--test test.csv --save {LEDGER}", "is the ledger"),
        ("--test absent.csv", "absent.csv"),
    ],
)
def test_invalid_arguments_do_not_open_test_set(run, flags, message):
    assert message in run(f"{SELECTION_COMMAND} {flags}", status=2).err
    assert not LEDGER.exists()
