"""Files written by release 0.1.0 open unchanged. `stored/inputs` holds their source data."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unbraid

STORED = Path(__file__).parent / "stored"
LEDGER = "unbraid-ledger.json"


@pytest.fixture(autouse=True)
def stored_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "inputs", tmp_path, dirs_exist_ok=True)
    shutil.copy(STORED / "ledger-format-1.json", LEDGER)


def read_columns(path):
    return tuple(np.loadtxt(path, delimiter=",", skiprows=1).T)


def test_format_1_batch_predicts_and_classifies(run):
    run(f"predict {STORED / 'batch-format-1.json'} groups.csv -o predicted.csv")
    predicted = pl.read_csv("predicted.csv")
    assert predicted.select("line1", "line1_low", "line2").row(0) == pytest.approx(
        (13.855597572798148, 13.633899674336138, 18.71248160427981), rel=1e-12
    )
    assert predicted["curve"].to_list() == ["line2", "line1"] * 24


def test_format_1_calibration_predicts():
    calibration = unbraid.Calibration.load(STORED / "calibration-format-1.json")
    expected = [2.6906552186391783, 4.09655791828877]
    assert calibration.predict([1.852, 2.497]) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "command",
    [
        "fit train.csv --curve line -k 2 --test test-command.csv",
        "calibrate readings.csv --test test-readings.csv --degree 2",
    ],
)
def test_format_1_ledger_recognizes_the_same_command(run, command):
    run(command)
    assert Path(LEDGER).read_bytes() == (STORED / "ledger-format-1.json").read_bytes()


@pytest.mark.parametrize(
    ("test_file", "k"), [("test-given.csv", 2), ("test-discovered.csv", "auto")]
)
def test_format_1_ledger_recognizes_the_same_selection(test_file, k):
    train, test = read_columns("train.csv"), read_columns(test_file)
    result = unbraid.select_curves(train, None, test, "line", k=k).open_test(LEDGER)
    assert (result.repeated, result.openings) == (True, 1)


def test_format_1_ledger_rejects_a_different_analysis(run):
    result = run("fit train.csv --curve quadratic -k 2 --test test-command.csv", status=2)
    assert "curves" in result.err
