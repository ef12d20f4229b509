"""The noise, subject and share options, from flags to single fits, batches and predictions."""

import numpy as np
import polars as pl
import pytest
from batches import use_small_chunks

import unbraid
from unbraid._streaming import source
from unbraid.sklearn import CurveMixture

pytestmark = [
    pytest.mark.usefixtures("in_empty_directory"),
    pytest.mark.filterwarnings("ignore::unbraid.FitWarning"),
]


def generate_group(seed, row_count=72):
    """Subjects of 4 rows on two lines. The upper line is more probable at a higher age."""
    random = np.random.default_rng(seed)
    x, age = random.uniform(0, 1, row_count), random.normal(0, 1, row_count // 4).repeat(4)
    is_upper = age + random.logistic(0, 1, row_count // 4).repeat(4) > 0
    y = np.where(is_upper, 5 + x, 1 + 2 * x) + random.normal(0, 0.2, row_count)
    trials = random.integers(20, 40, row_count)
    columns = {"x": x, "y": y, "age": age, "n": trials, "successes": random.binomial(trials, y / 8)}
    columns |= {"patient": [f"{seed}-{row // 4}" for row in range(row_count)], "dx": 0.01 + x / 50}
    return pl.DataFrame(columns | {"clipped": np.minimum(y, 5.8), "code": (y > 5.8).astype(int)})


# The flags, the column of y, the columns of the per-row options, and the other options.
CASES = {
    "family": ("--family Student-T", "y", {}, {"family": "student_t"}),
    "trials": (
        "--family binomial --trials n",
        "successes",
        {"trials": "n"},
        {"family": "binomial"},
    ),
    "censored": ("--censored code", "clipped", {"censored": "code"}, {}),
    "x_error": ("--x-error dx", "y", {"x_error": "dx"}, {}),
    "subjects": (
        "--subject patient --random-effects intercept",
        "y",
        {"subjects": "patient"},
        {"random_effects": "intercept"},
    ),
    "share_variables": ("--share-variable age", "y", {}, {"share_variables": ["age"]}),
}
each_case = pytest.mark.parametrize("case", CASES)


def build_arguments(case, frame):
    _, y_name, row_columns, options = CASES[case]
    x = frame.select("x", *options.get("share_variables", ()))
    return x, frame[y_name], {option: frame[name] for option, name in row_columns.items()}, options


def build_command(case, path):
    return f"fit {path} --curve line -k 2 --y {CASES[case][1]} {CASES[case][0]}"


@each_case
def test_single_fit_and_prediction_match_library_and_estimator(run, case):
    frame = generate_group(0)
    frame.write_csv("data.csv")
    record = run(
        f"{build_command(case, 'data.csv')} --json --save fit.json --points rows.csv"
    ).json()
    x, y, row_options, options = build_arguments(case, frame)
    fit = unbraid.fit(x, y, "line", k=2, **row_options, **options)
    assert (record["params"], record["family"]) == (fit.params, fit.family)
    assert (
        fit.log_likelihood != unbraid.fit(frame["x"], y, "line", k=2, noise="shared").log_likelihood
    )
    estimator = CurveMixture("line", 2, **options).fit(x, y, **row_options)
    assert estimator.params_ == fit.params
    assert estimator.bic(x, y, **row_options) == pytest.approx(fit.bic, abs=0.05)
    # The columns of the per-row options are found without flags.
    predicted = pl.read_csv(run("predict fit.json data.csv").out.encode())
    rows = pl.read_csv("rows.csv")
    assert predicted["curve"].equals(rows["curve"])
    np.testing.assert_allclose(predicted["probability"], rows["probability"], atol=1e-3)


@each_case
def test_streamed_batch_matches_fit_groups(run, case, monkeypatch):
    use_small_chunks(monkeypatch)
    monkeypatch.setattr(source, "HELD_ROWS", 10)
    frame = pl.concat(generate_group(seed).with_columns(group_id=seed) for seed in range(5))
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    frame.write_csv("batch.csv")
    run(f"{build_command(case, 'batch.csv')} -o p.csv --details d.csv")
    x, y, row_options, options = build_arguments(case, frame)
    fits = unbraid.fit_groups(x, y, frame["group_id"], "line", k=2, **row_options, **options)
    np.testing.assert_array_equal(pl.read_csv("p.csv").drop("group_id"), fits.estimates)
    assert pl.read_csv("d.csv").filter(parameter="line1.slope")["family"].to_list() == fits.family


@each_case
def test_test_error_uses_row_options(run, case):
    generate_group(0).write_csv("train.csv")
    (test := generate_group(1)).write_csv("test.csv")
    record = run(
        f"{build_command(case, 'train.csv')} --test test.csv --json --save fit.json"
    ).json()
    x, y, row_options, _ = build_arguments(case, test)
    total = unbraid.Fit.load("fit.json").log_density(x, y, **row_options).sum()
    assert record["test_error"] == pytest.approx(-total / (18 if case == "subjects" else 72))
    assert not any("Leak" in message for message in record["warnings"])


def test_subject_in_two_sets_is_reported():
    frame = generate_group(0)
    train, validation = (
        (f["x"], f["y"], {"subjects": f["patient"]}) for f in (frame[:42], frame[42:])
    )
    fit = unbraid.select_curves(train, validation, curves="line", k="auto").model
    assert any("1 of the 8 subjects in the validation set" in message for message in fit.warnings)
    assert list(fit.subjects) == frame["patient"].unique(maintain_order=True).to_list()


def test_order_by_share_puts_the_majority_first_in_every_group(run):
    frame = pl.concat(generate_group(seed).with_columns(group_id=seed) for seed in range(6))
    frame.write_csv("batch.csv")
    command = "fit batch.csv --curve line -k 2 --json"
    by_position, by_share = (
        run(command + flag).json()["results"] for flag in ("", " --order share")
    )
    before, after = (
        np.array([list(r["shares"].values()) for r in x]) for x in (by_position, by_share)
    )
    assert (before[:, 0] < before[:, 1]).any()
    np.testing.assert_allclose(after, -np.sort(-before), atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--family poisson --trials n", ["poisson", "trials"]),
        ("--random-effects slope", ["random_effects", "subjects"]),
        ("--shares equal --share-variable age", ["shares", "share_variables"]),
    ],
)
def test_unsupported_combination_names_both_options(run, flags, names):
    generate_group(0).write_csv("data.csv")
    error = run(f"fit data.csv --curve line -k 2 --y successes {flags}", status=2).err
    assert all(name in error for name in names)


def test_simulated_binomial_data_are_learned(run):
    curve = unbraid.Curve("a*x", x_range=(0.1, 1), bounds={"a": (0.4, 0.8)})
    unbraid.Model([curve]).save("m.toml")
    run("simulate --model m.toml --family binomial --trials 30 --groups 20 -o d.csv --truth t.csv")
    frame = pl.read_csv("d.csv").join(pl.read_csv("t.csv"), "group_id")
    assert frame["y"].mean() == pytest.approx((30 * frame["a"] * frame["x"]).mean(), rel=0.01)
    run("learn d.csv t.csv --curve a*x --trials trials --family binomial -o learned.toml")
    assert unbraid.Model.load("learned.toml").family == "binomial"


def test_simulated_subjects_have_the_given_random_effect(run):
    curve = unbraid.Curve("a*x", x_range=(0, 1), fix={"a": 0})
    unbraid.Model([curve], noise=0.01).save("m.toml")
    flags = "--subjects 500 --random-effects intercept --noise-parameter intercept_sd=2"
    run(f"simulate --model m.toml --points 1000 {flags} -o d.csv")
    means = pl.read_csv("d.csv").group_by("subject").mean()["y"]
    assert (len(means), means.std()) == pytest.approx((500, 2), rel=0.1)
