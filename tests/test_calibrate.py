"""Calibration, in Python and on the command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from unbraid import Calibration, FitWarning, InputError, calibrate, choose_lambda, make_wave
from unbraid._cli import main
from unbraid._tables import read_table, write_table

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")

X = np.linspace(1000, 1010, 60)
TRUE_VALUES = np.sin(3 * (X - 1005) / 5)
TRAIN, VALIDATION, TEST = (make_wave(12, seed) for seed in (3, 5, 6))
SPLIT_FLAGS = "--train train.csv --validation validation.csv --test test.csv"


def generate_readings(seed=0):
    return TRUE_VALUES + np.random.default_rng(seed).normal(0, 0.05, 60)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sets = {"train": TRAIN, "validation": VALIDATION, "test": TEST, "all": (X, generate_readings())}
    for name, (x, y) in sets.items():
        write_table({"x": x, "y": y}, f"{name}.csv")

    def run_calibrate(arguments, status=0):
        actual_status = main(["calibrate", *arguments.split()])
        out, err = capsys.readouterr()
        assert actual_status == status, err
        if status:
            assert not out
            return err
        return json.loads(out) if "--json" in arguments else out + err

    return run_calibrate


def test_degree_nine_far_from_the_origin():
    fits = [calibrate(X, generate_readings(seed), degree=9) for seed in range(60)]
    errors = np.array([np.sqrt(np.mean((fit.predict(X) - TRUE_VALUES) ** 2)) for fit in fits])
    # Even with the best fixed λ, the RMSE exceeds 0.03 in 2% of simulated data sets.
    assert np.mean(errors < 0.03) >= 0.93
    assert np.median(errors) < 0.021


@pytest.mark.parametrize("row_count", [12, 3])
def test_scaled_basis_is_ridge_on_x_over_its_range(row_count):
    x, y = np.hstack([np.array(TRAIN)[:, :row_count], VALIDATION])
    powers = np.vander((x - (x.min() + x.max()) / 2) / np.ptp(x), 6, increasing=True)[:, 1:]
    result = calibrate(
        x[:row_count], y[:row_count], validation=VALIDATION, degree=[2, 5], lambdas=[1e-4, 0.1]
    )
    for (row, column), error in np.ndenumerate(result.errors):
        design = powers[:, : result.degrees[row]]
        model = Ridge(result.lambdas[column]).fit(design[:row_count], y[:row_count])
        assert error == pytest.approx(
            np.mean((model.predict(design[row_count:]) - y[row_count:]) ** 2)
        )
    design = powers[:, : result.degree]
    assert result.predict(x) == pytest.approx(Ridge(result.lam).fit(design, y).predict(design))


@pytest.mark.parametrize("folds", [None, 1])
def test_result_is_invariant_to_units_and_row_order(folds):
    y, order = generate_readings(), np.random.default_rng(0).permutation(60)
    original = calibrate(X, y, folds=folds)
    transformed = calibrate((X[order] - 990) * 1e-6, y[order] * 1e3, folds=folds)
    assert (transformed.degree, transformed.lam) == (original.degree, original.lam)
    assert transformed.errors == pytest.approx(original.errors * 1e6, rel=1e-7)
    assert transformed.test_error == pytest.approx(original.test_error * 1e6, rel=1e-7)


def test_seed_changes_validation_rows_but_not_test_rows():
    first, second = (
        calibrate(X, generate_readings(), seed=s, folds=1, explore=True) for s in (0, 1)
    )
    assert set(first.fitted_points[0]) == set(second.fitted_points[0])
    assert first.validation_errors != second.validation_errors
    assert first.sets["test"] == 12 and first.test is None and first.curve.x_range == (1000, 1010)


def test_test_set_does_not_affect_the_choice():
    x, y = np.array(TEST)
    results = [
        calibrate(*TRAIN, validation=VALIDATION, test=test) for test in ((x, y), (9 * x, 5 - y))
    ]
    assert results[0].curve == results[1].curve
    assert results[0].test_error != results[1].test_error
    assert "extrapolation" in results[1].warnings[-1]


def test_tie_selects_largest_lambda_and_grid_boundary_warns():
    tied = calibrate(X, generate_readings(), degree=0, lambdas=[1, 100, 0.01])
    assert (tied.lam, tied.warnings) == (100, ())
    x = np.linspace(-1, 1, 50)
    y = 5 * x + np.random.default_rng(0).normal(0, 0.01, 50)
    with pytest.warns(FitWarning, match="λ, 10, is at the edge .* smaller"):
        assert calibrate(x, y, degree=1, lambdas=[10, 100, 1000]).lam == 10
    assert "degree, 2, is at the edge" in calibrate(x, x**2 + x**4, degree=range(3)).warnings[-1]
    exact = calibrate(x, 1 + x**2)
    assert (exact.degree, exact.lam, exact.warnings) == (2, 0, ())


def test_default_grid_shrinks_for_few_distinct_x():
    x = np.repeat([1.0, 2, 3], 5)
    y = x + np.random.default_rng(0).normal(0, 0.01, 15)
    assert calibrate(x, y).degrees == (0, 1, 2)
    assert 0 not in calibrate(x, y, degree=5).lambdas
    with pytest.raises(InputError, match="at least 6 distinct"):
        calibrate(x, y, degree=5, lambdas=[0, 1])


def test_missing_rows_are_dropped_and_counted():
    result = calibrate([*X, np.nan, 3], [*generate_readings(), 1, np.nan])
    assert result.curve == calibrate(X, generate_readings()).curve
    assert "Dropped 2 of the 62" in result.warnings[0]


@pytest.mark.parametrize(
    ("x", "degree"), [(X, 9), (-X, 9), (X, 1), (X - 1004, 3), (X * 1e-9, 5), (X, 0)]
)
def test_printed_polynomial_keeps_full_precision(x, degree):
    result = calibrate(x, generate_readings(), degree=degree)
    namespace = {"x": x}
    for line in result.summary().splitlines():
        if line.startswith(("  t = ", "  y = ")):
            exec(line.strip(), namespace)
    assert namespace["y"] == pytest.approx(result.predict(x), abs=1e-11)
    assert eval(result.to_dict()["formula"], namespace) == pytest.approx(
        result.predict(x), abs=1e-14
    )


def test_raw_basis_matches_choose_lambda(run):
    lams = [10, 0, 0.001, 0.1]
    best, errors, test_error = choose_lambda(TRAIN, VALIDATION, TEST, 9, lams)
    record = run(f"{SPLIT_FLAGS} --degree 9 --lambdas 10,0,0.001,0.1 --basis raw --json")
    assert (record["degree"], record["lambda"], record["test_openings"]) == (9, best, 1)
    assert record["validation_errors"] == pytest.approx(errors, rel=1e-9)
    assert record["test_error"] == pytest.approx(test_error, rel=1e-9)
    assert record["test_interval"][0] < test_error < record["test_interval"][1]


def test_explore_writes_no_ledger(run):
    before = set(Path().iterdir())
    for sets in ("--train train.csv --validation validation.csv", "all.csv --explore"):
        for degree in ("2", "1..4"):
            record = run(f"{sets} --degree {degree} --one-se --json")
            assert (record["test_error"], record["test_openings"]) == (None, 0)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("name", ["renamed.csv", "test.xlsx", "test.parquet"])
def test_ledger_recognises_test_set_in_any_file_format(run, name):
    first = run(f"{SPLIT_FLAGS} --lambdas 0.1,1 --json")
    write_table({"y": TEST[1][::-1], "x": TEST[0][::-1]}, name)
    files = SPLIT_FLAGS.replace("test.csv", name)
    assert run(f"{files} --lambdas 1,0.1 --json")["test_error"] == first["test_error"]
    assert "already opened" in run(f"{files} --lambdas 5 --save new.json", status=2)
    assert not Path("new.json").exists()
    assert "opened 2 times" in run(f"{files} --lambdas 5 --reopen typo")


def test_another_split_of_one_file_is_the_same_test_set(run):
    assert "opened once" in run("all.csv")
    assert "repeats the result" in run("all.csv")
    assert "already opened" in run("all.csv --seed 1", status=2)
    assert run("all.csv --seed 1 --explore --json")["test_openings"] == 1
    write_table({"x": [999, *X], "y": [0, *generate_readings()]}, "all.csv")
    assert "already opened" in run("all.csv", status=2)


def test_dates_in_another_unit_are_the_same_test_set(run):
    days = (np.datetime64("2024-03-01") + np.arange(60)).astype(str).tolist()
    write_table({"x": days, "y": generate_readings()}, "drift.csv")
    assert "days since 2024-03-01" in run("drift.csv")
    assert "already opened" in run("drift.csv --time-unit hours --degree 2", status=2)


def test_duplicate_test_rows_are_reported(run):
    assert "12 of the 12 test rows" in run(SPLIT_FLAGS.replace("test.csv", "train.csv"))


def test_columns_in_another_order_are_matched_by_name(run):
    write_table({"volts": TRAIN[0], "kelvin": TRAIN[1]}, "a.csv")
    write_table({"kelvin": VALIDATION[1], "volts": VALIDATION[0]}, "b.csv")
    expected = calibrate(*TRAIN, validation=VALIDATION).validation_errors
    assert run("--train a.csv --validation b.csv --json")["validation_errors"] == expected


def test_saved_calibration_predicts_and_flags_extrapolation(run):
    run("all.csv --save sensor.json")
    x = [999.0, 1000.0, 1003.3, 1011.0]
    expected = calibrate(X, generate_readings()).predict(x).tolist()
    assert Calibration.load("sensor.json").predict(x).tolist() == expected
    write_table({"x": x}, "new.csv")
    assert main(["predict", "sensor.json", "new.csv", "-o", "out.parquet"]) == 0
    frame = read_table("out.parquet").frame
    assert frame["extrapolated"].to_list() == [True, False, False, True]
    assert expected in [column.to_list() for column in frame]


@pytest.mark.parametrize(
    ("overrides", "message"), [({"format": 3}, "format 3"), ({"polynomial": {}}, "damaged")]
)
def test_invalid_saved_calibration_raises(tmp_path, overrides, message):
    path = tmp_path / "sensor.json"
    calibrate(X, generate_readings()).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(InputError, match=message):
        Calibration.load(path)


def test_plot_and_report_are_written_with_escaped_column_names(run):
    write_table({"<b>volts</b>": X, "kelvin": generate_readings()}, "named.csv")
    run("named.csv --one-se --plot sensor.svg --report sensor.html")
    page = Path("sensor.html").read_text(encoding="utf-8")
    assert "<svg" in Path("sensor.svg").read_text(encoding="utf-8")
    assert "&lt;b&gt;volts" in page and "<b>volts" not in page
    assert "data:image/png" in page and "unbraid calibrate named.csv" in page


@pytest.mark.parametrize("lambdas", [[0.1], [1, 0, 0.01]])
def test_validation_plot_marks_the_choice(lambdas):
    from matplotlib.figure import Figure

    result = calibrate(X, generate_readings(), lambdas=lambdas)
    lines = result.plot_validation(Figure().subplots()).lines
    [marker] = [line for line in lines if line.get_label() == "chosen"]
    assert marker.get_ydata() == [result.errors.min()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either one DATA"),
        ("all.csv --train train.csv", "either one DATA"),
        ("all.csv --lambdas -1,2", "negative"),
        ("all.csv --lambdas nan", "finite"),
        ("all.csv --lambdas one", "needs a number"),
        ("all.csv --degree 5..2", "no degree"),
        ("all.csv --degree 0..999999999", "from 0 to"),
        ("all.csv --degree two", "an integer"),
        ("all.csv --basis other", "scaled"),
        ("all.csv --folds 0", "folds"),
        ("all.csv --seed -1", "seed"),
        ("all.csv --save all.csv", "replace an input"),
        ("all.csv --save unbraid-ledger.json", "ledger"),
        ("all.csv --plot missing/plot.png", "no directory"),
        (f"{SPLIT_FLAGS} --degree 20 --lambdas 0", "distinct"),
    ],
)
def test_input_error_leaves_the_test_set_unevaluated(run, arguments, message):
    assert message in run(arguments, status=2)
    assert not Path("unbraid-ledger.json").exists()


def test_help_loads_no_numpy():
    script = "import sys, unbraid._cli as c; c.main(['calibrate', '--help']); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "--reopen" in process.stdout and "numpy" not in process.stdout.split()


def test_overshoot_across_a_gap_in_x_is_reported():
    x = np.append(X, 1020)
    gapped = calibrate(x, np.append(generate_readings(), 0), degree=9, lambdas=[0], explore=True)
    assert any("swings" in message for message in gapped.warnings)
    assert not calibrate(X, generate_readings(), degree=9, lambdas=[0], explore=True).warnings
