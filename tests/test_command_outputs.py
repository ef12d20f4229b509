"""Derived quantities, inverse prediction, origins and errors on the command line."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from batches import use_small_chunks
from commands import generate_two_lines

import unbraid
from unbraid._cli import main
from unbraid._streaming import source

pytestmark = pytest.mark.usefixtures("in_empty_directory")
LEAST_SQUARES = "--noise shared --no-outliers"
DECAY = f"--curve a*exp(-x/tau) {LEAST_SQUARES} --derive half_life=log(2)*tau"


@pytest.fixture
def decays():
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(9), 30), np.tile(np.linspace(0, 10, 30), 9)
    y = 5 * np.exp(-x / (1 + group / 4)) + rng.normal(0, 0.05, len(x))
    frame = pl.DataFrame({"group_id": group, "x": x, "y": y})
    frame.write_csv("batch.csv")
    frame.filter(group_id=3).drop("group_id").write_csv("single.csv")
    return frame


def test_derived_quantity_of_single_fit_is_in_every_output(run, decays):
    assert "half_life" in run(f"fit single.csv {DECAY} -o p.csv --details d.csv").out
    record = run(f"fit single.csv {DECAY} --json").json()
    derived, row = record["derived"]["half_life"], pl.read_csv("p.csv").row(0, named=True)
    assert derived["value"] == pytest.approx(np.log(2) * record["params"]["tau"])
    assert derived["sd"] == pytest.approx(np.log(2) * record["sd"]["tau"], rel=1e-3)
    assert [row[f"half_life{s}"] for s in ("", "_sd", "_low", "_high")] == list(derived.values())
    details = pl.read_csv("d.csv").filter(parameter="half_life")
    assert details.select("estimate", "sd", "low", "high").row(0) == tuple(derived.values())


def test_derived_quantity_of_batch_is_the_same_when_streamed(run, decays, monkeypatch):
    record = run(f"fit batch.csv {DECAY} -o held.csv --json").json()
    table = pl.read_csv("held.csv")
    np.testing.assert_allclose(table["half_life"], np.log(2) * table["tau"])
    assert [r["derived"]["half_life"]["low"] for r in record["results"]] == list(
        table["half_life_low"]
    )
    assert record["names"] == ["a", "tau"]
    use_small_chunks(monkeypatch)
    monkeypatch.setattr(source, "HELD_ROWS", 10)
    assert "half_life" in run(f"fit batch.csv {DECAY} -o streamed.csv").out
    assert Path("streamed.csv").read_text() == Path("held.csv").read_text()


@pytest.mark.parametrize("path", ["single.csv", "batch.csv"])
@pytest.mark.parametrize(("flag", "message"), [("r=1/tua", "tua"), ("tau=2*a", "is a parameter")])
def test_invalid_derived_quantity_is_rejected(run, decays, path, flag, message):
    assert message in run(f"fit {path} {DECAY} --derive {flag} -o p.csv", status=2).err
    assert not Path("p.csv").exists()


def test_inverse_prediction_solves_each_groups_curve(run, decays):
    run(f"fit batch.csv {DECAY} --save fit.json -o p.csv")
    Path("new.csv").write_text("group_id,y\n8,2\n0,2\n0,-1\n0,9\n")
    result = run("predict fit.json new.csv --inverse")
    table, params = pl.read_csv(result.out.encode()), pl.read_csv("p.csv")[[8, 0]]
    np.testing.assert_allclose(table["x"][:2], params["tau"] * np.log(params["a"] / 2), rtol=1e-6)
    assert ((table["x_low"] < table["x"]) & (table["x"] < table["x_high"]))[:2].all()
    assert (table["x"][2], table["extrapolated"].to_list()) == (None, [False, False, False, True])
    assert result.err.count("Warning:") == 2
    assert "--x" in run("predict fit.json new.csv --inverse --x y", status=2).err
    assert "--trials" in run("predict fit.json new.csv --inverse --trials y", status=2).err


def test_inverse_prediction_of_mixture_has_columns_for_each_curve(run):
    generate_two_lines().rename({"y": "depth"}).write_csv("data.csv")
    run("fit data.csv --curve line --labels kind --save fit.json")
    Path("new.csv").write_text("id,depth\n1,21\n")
    table = pl.read_csv(run("predict fit.json new.csv --inverse").out.encode())
    assert table.select("lower_x", "upper_x").row(0) == pytest.approx((10, 18), abs=0.4)


def test_inverse_prediction_of_calibration(run):
    volts = np.linspace(1, 5, 60)
    grams = volts**2 + np.random.default_rng(0).normal(0, 0.01, 60)
    pl.DataFrame({"volts": volts, "grams": grams}).write_csv("scale.csv")
    run("calibrate scale.csv --degree 2 --save scale.json")
    Path("new.csv").write_text("grams\n9\n")
    table = pl.read_csv(run("predict scale.json new.csv --inverse").out.encode())
    assert table["x"][0] == pytest.approx(3, abs=0.01)


def test_prediction_keeps_the_value_of_a_curve_named_curve(run, decays):
    params = run(f"fit single.csv {DECAY} --save fit.json --json").json()["params"]
    table = pl.read_csv(run("predict fit.json single.csv").out.encode())
    np.testing.assert_allclose(
        table["curve_value"], params["a"] * np.exp(-table["x"] / params["tau"])
    )
    assert set(table["curve"]) == {"curve"}


def test_parameter_table_states_each_groups_origin(run, decays, monkeypatch):
    use_small_chunks(monkeypatch)
    shifted = decays.with_columns(pl.col("x") + 1e5 * (pl.col("group_id") - 6).clip(0))
    shifted.write_csv("batch.csv")
    run(f"fit batch.csv {DECAY} -o p.csv")
    joined = shifted.join(pl.read_csv("p.csv"), "group_id")
    fitted = joined["a"] * np.exp(-(joined["x"] - joined["origin"]) / joined["tau"])
    np.testing.assert_allclose(fitted, joined["y"], atol=0.25)
    assert pl.read_csv("p.csv")["origin_parameters"].to_list() == [None] * 7 + ["a tau"] * 2


def test_batch_counts_rows_outside_the_domain_and_outliers(run, decays):
    y = np.log(np.maximum(decays["x"], 1e-9)) + np.random.default_rng(0).normal(0, 0.05, 270)
    decays.with_columns(y=y + 30 * (np.arange(270) == 40)).write_csv("batch.csv")
    record = run("fit batch.csv --curve a*log(x)+b --json --details d.csv --points rows.csv").json()
    outlier_count = (pl.read_csv("rows.csv")["curve"] == "outlier").sum()
    assert (record["dropped"], record["outliers"]) == (9, outlier_count)
    details = pl.read_csv("d.csv").filter(parameter="a")
    assert details["dropped_count"].to_list() == [1] * 9
    assert details.select("family", "outlier_count").row(1) == ("gaussian", 1)


def test_string_labels_name_the_same_curves_in_every_chunk(run, monkeypatch):
    use_small_chunks(monkeypatch)
    frames = [generate_two_lines(seed, 20).with_columns(group_id=seed) for seed in range(8)]
    pl.concat(frames[:4] + [frame.reverse() for frame in frames[4:]]).write_csv("batch.csv")
    run("fit batch.csv --curve line --labels kind -o p.csv")
    np.testing.assert_allclose(pl.read_csv("p.csv")["upper.slope"], -0.5, atol=0.2)


def test_repeated_y_stacks_replicates(run):
    x = np.arange(10.0)
    first, second = 2 * x + np.random.default_rng(0).normal(0, 0.1, (2, 10))
    pl.DataFrame({"x": x, "a": first, "b": second}).write_csv("plate.csv")
    record = run(f"fit plate.csv --y a --y b --curve line {LEAST_SQUARES} --json").json()
    expected = np.polyfit(np.r_[x, x], np.r_[first, second], 1)
    assert (record["points"], *record["params"].values()) == pytest.approx((20, *expected))


def test_sum_fits_one_curve(run):
    x = np.linspace(0, 10, 200)
    y = 3 * np.exp(-2 * (x - 3) ** 2) + 2 * np.exp(-2 * (x - 7) ** 2) + 0.1 * x
    pl.DataFrame({"x": x, "y": y + np.random.default_rng(0).normal(0, 0.02, 200)}).write_csv(
        "s.csv"
    )
    record = run("fit s.csv --curve peak --curve peak --curve line --sum --json").json()
    assert len(record["curves"]) == 1
    assert [record["params"][n] for n in ("center1", "center2")] == pytest.approx([3, 7], abs=0.02)
    assert "--curve" in run("fit s.csv --sum", status=2).err


@pytest.mark.parametrize(
    "command", ["predict fit.json new.csv", "fit data.csv --validation new.csv"]
)
def test_column_in_another_unit_is_rejected(run, command):
    frame = generate_two_lines().drop("kind").rename({"x": "Time (s)", "y": "Signal (mV)"})
    frame.write_csv("data.csv")
    frame.rename({"Signal (mV)": "Signal (V)"}).write_csv("new.csv")
    run("fit data.csv --curve line -k 2 --save fit.json")
    error = run(command, status=2).err
    assert "Signal (mV)" in error and "Signal (V)" in error


def test_output_cannot_extend_or_replace_the_input(run, decays):
    Path("data").mkdir()
    decays.write_csv("data/a.csv")
    assert "data/rows.csv" in run("fit data --curve line --points data/rows.csv", status=2).err
    original_bytes = Path("batch.csv").read_bytes()
    with Path("batch.csv").open("rb") as file:
        command = [sys.executable, "-m", "unbraid", "fit", "-", "-o", "batch.csv"]
        assert (
            b"replace an input" in subprocess.run(command, stdin=file, capture_output=True).stderr
        )
    assert Path("batch.csv").read_bytes() == original_bytes


@pytest.mark.parametrize(
    "overrides",
    [
        {"times": {"x": {}}},
        {"times": {"x": {"unit": "weeks", "origin": "2024-01-01", "kind": "date", "format": None}}},
        {"row_columns": {"sheet": "y"}},
    ],
)
def test_edited_source_of_saved_fit_is_rejected(run, decays, overrides):
    run(f"fit single.csv {DECAY} --save fit.json")
    document = json.loads(Path("fit.json").read_text())
    Path("fit.json").write_text(json.dumps(document | {"source": document["source"] | overrides}))
    assert "fit.json" in run("predict fit.json single.csv", status=2).err


@pytest.mark.filterwarnings("always::unbraid.FitWarning")
def test_streamed_batch_prints_warnings_in_the_commands_format(run, decays, monkeypatch):
    use_small_chunks(monkeypatch)
    monkeypatch.setattr(source, "HELD_ROWS", 10)
    result = run("fit batch.csv --curve a*log(x)+b --noise shared -o p.csv --workers 2")
    assert [line for line in result.err.splitlines() if not line.startswith("Fitting")] == [
        "Warning: 9 rows could not be used.",
        "Warning: 9 groups had warnings; --details FILE lists them.",
    ]


@pytest.mark.filterwarnings("default::RuntimeWarning")
def test_unexpected_errors_and_warnings_have_no_traceback(decays, monkeypatch, capsys):
    def raise_unexpected(*_, **__):
        warnings.warn("overflow", RuntimeWarning, stacklevel=1)
        raise pl.exceptions.PanicException("index out of bounds")

    monkeypatch.setattr(unbraid, "fit", lambda *_, **__: 1 / 0)
    assert main(["fit", "single.csv"]) == 2
    assert "Unexpected ZeroDivisionError" in capsys.readouterr().err
    monkeypatch.setattr(source.Source, "read_points", raise_unexpected)
    assert main(["fit", "single.csv"]) == 2
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == [
        "Warning: overflow",
        "Error: Unexpected PanicException: index out of bounds",
    ]
