"""The command line, from files to files."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from html import unescape
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from commands import generate_two_lines

import unbraid
from unbraid._cli import progress

pytestmark = pytest.mark.usefixtures("in_empty_directory")
TWO_LINES = "--curve line -k 2"


@pytest.fixture
def data():
    frame = generate_two_lines()
    frame.write_csv("data.csv")
    return frame


@pytest.fixture
def batch():
    group_frames = {
        "01": generate_two_lines(1),
        "<b>1.10</b>": generate_two_lines(2),
        "tiny": generate_two_lines(3, 2),
    }
    frame = pl.concat(
        group_frame.with_columns(site=pl.lit(name)) for name, group_frame in group_frames.items()
    )
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    frame.write_csv("batch.csv")
    return frame


def get_loaded_modules(*arguments):
    code = "import sys; from unbraid._cli import main; assert not main(); print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return set(result.stdout.splitlines()[-1].split())


def test_help_does_not_import_numerical_libraries():
    assert not get_loaded_modules("--help") & {"numpy", "polars"}


def test_plain_fit_does_not_import_plotting_libraries(data):
    loaded = get_loaded_modules("fit", "data.csv", *TWO_LINES.split(), "-o", "params.csv")
    assert not loaded & {"matplotlib", "jinja2", "scipy.special", "scipy.optimize", "pandas"}


@pytest.mark.parametrize("command", ["demo", "fit", "predict", "learn", "simulate", "score"])
def test_every_flag_is_in_the_reference(run, command):
    text = run(f"{command} --help").out
    reference = (Path(__file__).parents[1] / "docs" / "commands.md").read_text(encoding="utf-8")
    flags = re.findall(r"^\W+?(--[a-z][a-z-]*)", text, re.MULTILINE)
    assert flags
    assert [flag for flag in flags if not re.search(rf"{flag}[ `]", reference)] == []
    assert f"  unbraid {command}" in text


def test_json_matches_library_result(run, data):
    record = run(f"fit data.csv {TWO_LINES} --json").json()
    fit = unbraid.fit(data["x"], data["y"], "line", k=2)
    assert (record["params"], record["sd"]) == (fit.params, fit.sd)
    assert (record["log_likelihood"], record["warnings"]) == (fit.log_likelihood, [])


def test_single_fit_writes_tables(run, data):
    out = run(f"fit data.csv {TWO_LINES} -o p.csv --points rows.parquet --details d.tsv").out
    assert out.startswith("2 curves fitted to 200 points.")
    params, details = pl.read_csv("p.csv"), pl.read_csv("d.tsv", separator="\t")
    assert sorted(params.row(0)) == pytest.approx([-0.5, 1, 2, 30], abs=0.3)
    assert dict(details["parameter", "estimate"].rows()) == params.row(0, named=True)
    assert (details["low"] < details["estimate"]).all()
    rows = pl.read_parquet("rows.parquet")
    assert rows.columns == ["x", "y", "kind", "curve", "probability"]
    assert rows["kind", "curve"].n_unique() == rows["curve"].n_unique() == 2


def test_reads_stdin_and_writes_stdout(run, data, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.write_csv().encode())))
    assert pl.read_csv(run(f"fit - {TWO_LINES} --points -").out.encode()).shape == (200, 5)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--noise 0.25 --shares 0.4,0.6", {"noise": 0.25, "shares": [0.4, 0.6]}),
        ("--noise separate --outliers", {"noise": "separate", "outliers": True}),
        ("--outliers false --shares varying", {"outliers": False, "shares": "varying"}),
        ("--tie slope --seed 3", {"tie": ["slope"], "seed": 3}),
        (
            "--fix line1.slope=-0.5 --start intercept=-1",
            {"fix": {"line1.slope": -0.5}, "start": {"intercept": -1}},
        ),
        (
            "--estimate mean --bounds slope=-1:2 --bounds -5<intercept<40",
            {"estimate": "mean", "bounds": {"slope": (-1, 2), "intercept": (-5, 40)}},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::unbraid.FitWarning")
def test_each_option_is_passed_to_the_library(run, data, flags, keywords):
    run(f"fit data.csv {TWO_LINES} {flags} --save fit.json")
    saved = unbraid.Fit.load("fit.json")
    expected = unbraid.fit(data["x"], data["y"], "line", k=2, **keywords)
    assert (saved.model, saved.params) == (expected.model, expected.params)


def test_per_row_columns_are_passed_to_the_library(run, data):
    index = np.arange(200)
    row_options = {"y_error": 0.3 + index % 3 / 50, "weights": 1 + index % 2 * 1.0}
    row_options["labels"] = np.where(index < 4, 1 - index % 2, -1)
    data.with_columns(**row_options).write_csv("data.csv")
    flags = "--y-error y_error --weights weights --labels labels"
    record = run(f"fit data.csv {TWO_LINES} {flags} --json").json()
    assert record["sd"] == unbraid.fit(data["x"], data["y"], "line", k=2, **row_options).sd


@pytest.mark.parametrize(
    "flags",
    [
        "--curve=-a*dose+b*age",
        "--curve -a*dose+b*age --x age --x dose",
        "--curve '-a*u + b*v' --x u=dose --x v=age",
    ],
)
def test_variables_are_named_after_columns(run, flags):
    rng = np.random.default_rng(0)
    dose, age = rng.uniform(0, 1, (2, 60))
    effect = 3 * dose - age + rng.normal(0, 0.01, 60)
    pl.DataFrame({"dose": dose, "age": age, "effect": effect}).write_csv("trial.csv")
    record = run(f"fit trial.csv --y effect {flags} --json --save fit.json").json()
    assert record["params"] == pytest.approx({"a": -3, "b": -1}, abs=0.02)
    Path("new.csv").write_text("age,dose\n0.25,0.5\n")
    run("predict fit.json new.csv -o out.csv")
    assert pl.read_csv("out.csv")["curve"][0] == pytest.approx(1.25, abs=0.02)


def test_column_named_like_builtin_parameter_is_not_used_as_variable(run, data):
    data.with_columns(slope=1.5).write_csv("data.csv")
    assert "line1.slope" in run(f"fit data.csv {TWO_LINES} --json").json()["params"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit data.csv --curve lien", "Did you mean 'line'"),
        ("fit data.csv --curv line", "--curve"),
        ("fti data.csv", "fit"),
        ("fit absent.csv --curve line", "absent.csv"),
        ("fit data.csv --curve line -k two", "-k"),
        ("fit data.csv --curve line --x time", "kind"),
        ("fit data.csv --curve line --fix slop=1", "slope"),
        ("fit data.csv --curve line --model m.toml", "only one"),
        ("fit data.csv --curve line -o data.csv", "replace an input"),
        ("fit data.csv --curve line -o p.csv --points p.csv", "Two outputs"),
        ("fit data.csv --curve line -o p.csv --plot fit.bmp", ".png"),
        ("fit data.csv --curve line -o p.csv --report absent/r.html", "absent"),
        ("fit data.csv --curve line -o - --json", "standard output"),
        ("fit data.csv --curve line -o p.csv --plot-ranking r.png", "-k auto"),
        ("fit data.csv --curve 2*x -o p.csv", "no parameters"),
        ("score data.csv", "two tables"),
        ("predict data.csv data.csv -o p.csv", "not a saved"),
    ],
)
def test_invalid_arguments_report_cause_and_write_nothing(run, data, command_line, message):
    original_bytes = Path("data.csv").read_bytes()
    result = run(command_line, status=2)
    assert message in result.err
    assert result.out == ""
    assert [path.read_bytes() for path in Path().iterdir()] == [original_bytes]


def test_saved_fit_predicts_and_classifies(run, data):
    data.rename({"x": "time", "y": "depth"}).write_csv("data.csv")
    run(f"fit data.csv {TWO_LINES} --save fit.json")
    Path("new.csv").write_text("id,depth,time\n7,11,5\n8,20,20\n9,3,\n")
    assert "1 row" in run("predict fit.json new.csv -o out.csv").err
    out, fit = pl.read_csv("out.csv"), unbraid.Fit.load("fit.json")
    expected = fit.predict([5, 20])
    np.testing.assert_allclose(out["line1", "line2"][:2], expected.values)
    np.testing.assert_allclose(out["line1_low", "line2_low"][:2], expected.low)
    names = [fit.curves[index].name for index in fit.classify([5, 20], [11, 20])]
    assert out["curve"].to_list() == [*names, None]
    assert out["extrapolated"].to_list() == [False, True, False]
    assert out["line1_share"][2] is None


def test_new_dates_are_counted_from_the_saved_origin(run):
    days = np.arange(40)
    y = 2.0 * days + np.random.default_rng(0).normal(0, 0.01, 40)
    pl.DataFrame({"day": np.datetime64("2024-03-01") + days, "level": y}).write_csv("log.csv")
    run("fit log.csv --curve line --save fit.json")
    Path("new.csv").write_text("day\n2024-03-21\n")
    assert pl.read_csv(run("predict fit.json new.csv").out.encode())["line"][0] == pytest.approx(
        40, abs=0.02
    )


def test_saved_calibration_flags_extrapolation(run):
    volts = np.linspace(0, 5, 60)
    grams = volts**2 + np.random.default_rng(0).normal(0, 0.01, 60)
    pl.DataFrame({"volts": volts, "grams": grams}).write_csv("scale.csv")
    run("calibrate scale.csv --degree 2 --save scale.json")
    Path("new.csv").write_text("id,volts\n1,3\n2,6\n")
    assert "Extrapolated" in run("predict scale.json new.csv -o out.csv").err
    out = pl.read_csv("out.csv")
    assert out["prediction"].to_list() == pytest.approx([9, 36], abs=0.1)
    assert out["extrapolated"].to_list() == [False, True]


def test_batch_writes_remaining_groups_when_one_fails(run, batch):
    result = run(f"fit batch.csv --group site {TWO_LINES} -o p.csv --plot g.svg", status=1)
    assert "3 groups: 2 fitted" in result.out
    assert "tiny" in result.err
    params = pl.read_csv("p.csv", schema_overrides={"site": pl.String})
    assert params["site"].to_list() == batch["site"].unique(maintain_order=True).to_list()
    assert params["line1.slope"].null_count() == 1
    assert "site 01" in Path("g.svg").read_text(encoding="utf-8")


def test_saved_batch_predicts_each_row_from_the_fit_of_its_group(run, batch):
    record = run(f"fit batch.csv --group site {TWO_LINES} --save all.json --json", status=1).json()
    assert list(record["failures"]) == ["tiny"]
    assert "tiny" in run("predict all.json batch.csv -o out.parquet", status=1).err
    out = pl.read_parquet("out.parquet")
    for result in record["results"]:
        group_rows = out.filter(pl.col("site") == result["group"])
        slope, intercept = (result["params"][f"line1.{n}"] for n in ("slope", "intercept"))
        if result["status"] == "ok":
            np.testing.assert_allclose(group_rows["line1"], slope * group_rows["x"] + intercept)
        else:
            assert (slope, group_rows["line1"].null_count()) == (None, 2)


def test_control_characters_are_escaped_in_terminal_output(run, data):
    data.with_columns(group_id=pl.lit("a\x1b[31m")).write_csv("data.csv")
    assert r"a\x1b[31m" in run(f"fit data.csv {TWO_LINES}").out


def test_report_is_self_contained_and_reproducible_from_its_command(run, data):
    run(f"fit data.csv {TWO_LINES} --title '<b>A & B</b>' --report 'my fit.html'")
    page = Path("my fit.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert len(re.findall(r'src="data:image/png', page)) == page.count("src=") == 3
    assert "href=" not in page
    Path("my fit.html").unlink()
    run(unescape(re.findall(r"<pre>unbraid (.*)</pre>", page)[0]))
    assert Path("my fit.html").read_text(encoding="utf-8") == page


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_browser_renders_group_names_as_text(run, batch, tmp_path):
    run(f"fit batch.csv --group site {TWO_LINES} --report batch.html", status=1)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    options = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *options, (tmp_path / "batch.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "&lt;b&gt;1.10&lt;/b&gt;" in page
    assert "<b>" not in page
    assert "<img" in page


def test_demo_files_support_the_contest_workflow(run):
    out = run("demo").out
    assert float(re.search(r"RMSE ([\d.]+)", out)[1]) < 0.065
    assert re.search(r"line\d +0 +0 +12[23] ", out)
    assert Path("unbraid-demo/before-after.png").read_bytes().startswith(b"\x89PNG")
    os.chdir("unbraid-demo")
    run("simulate --model model.toml --groups 40 --points 400 -o train.csv --truth params.csv")
    run("learn train.csv params.csv --curve exp --curve log --curve sine --curve line -o m.toml")
    run("fit test.csv --model m.toml -o mine.csv")
    assert pl.read_csv("mine.csv").columns == pl.read_csv("truth.csv").columns
    record = run("score mine.csv submission.csv truth.csv --json --plot errors.svg").json()
    errors = (pl.read_csv("mine.csv") - pl.read_csv("truth.csv")).to_numpy()[:, 1:]
    assert record["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert record["files"]["submission.csv"]["rmse"] <= 1.05 * record["rmse"] < 0.08
    assert "normalised" in run("score mine.csv truth.csv --baseline 1 --best 0.05").out


def test_demo_rejects_directory_that_it_did_not_create(run, data):
    assert "did not create" in run("demo -o .", status=2).err


def test_progress_reports_group_count_and_remaining_time(monkeypatch):
    lines, reported = [], threading.Event()
    monkeypatch.setattr(progress, "_INITIAL_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "_LINE_INTERVAL_SECONDS", 0.01)

    def record_line(line):
        lines.append(line)
        if "left" in line:
            reported.set()

    monkeypatch.setattr(progress, "print_notes", record_line)
    with progress.show_progress("reading") as state:
        state.update("fitting", 1500, 3000)
        assert reported.wait(30)
    assert re.fullmatch(r"Fitting: 1,500 of 3,000 groups, \d:\d\d:\d\d left", lines[-1])


def test_progress_gives_no_time_estimate_without_workers():
    state = progress.ProgressState("fitting")
    state.update("fitting", 1500, 3000, is_waiting=True)
    assert state.format_status().startswith("Waiting for workers")
    assert "left" not in state.format_status()


def test_parameter_columns_match_in_any_case(run):
    Path("truth.csv").write_text("group_id,a,A,b\n0,1,2,3\n1,1,2,3\n")
    Path("mine.csv").write_text("Group_ID,A,a,B\n0,2,1,4\n1,2,1,4\n")
    record = run("score mine.csv truth.csv --json").json()
    assert record["per_parameter"] == pytest.approx({"a": 0, "A": 0, "b": 1})


def test_learn_matches_parameter_columns_in_any_case(run):
    curve = unbraid.Curve("a*x + b", x_range=(0, 5), bounds={"a": (1, 2), "b": (5, 6)})
    simulation = unbraid.simulate(unbraid.Model([curve], noise=0.1), 30, 20)
    pl.DataFrame(simulation.columns()).write_csv("points.csv")
    pl.DataFrame(simulation.truth.columns()).select("group_id", B="b", A="a").write_csv("truth.csv")
    run("learn points.csv truth.csv --curve a*x+b -o m.toml")
    assert unbraid.Model.load("m.toml").get_parameter_settings("bounds")["a"] == pytest.approx(
        (1, 2), abs=0.2
    )


def test_score_rejects_unparsable_column_of_true_parameters(run):
    Path("truth.csv").write_text("group_id,a,b\n0,1,(2.5)\n1,1,(3.5)\n2,1,4\n")
    Path("mine.csv").write_text("group_id,a,b\n0,1,0\n1,1,0\n2,1,0\n")
    assert "row 2: column b holds '(2.5)'" in run("score mine.csv truth.csv", status=2).err


# A substitute for a kernel: C code that releases the GIL and ignores signals.
UNINTERRUPTIBLE_COMMAND = """
import hashlib, sys, unbraid
from unbraid._cli import main

def fit(*arguments, **options):
    print("fitting", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

unbraid.fit = fit
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_ctrl_c_does_not_wait_for_compiled_code(data):
    command = [sys.executable, "-c", UNINTERRUPTIBLE_COMMAND, "fit", "data.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"fitting\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
