import math
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import Curve, InputError, Model
from unbraid._simulation.contest import CONTEST

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=100, database=None)
STORED_PATH = Path(__file__).parent / "stored" / "model-format-1.toml"
PUBLISHED_PATH = Path(__file__).parents[2] / "shared" / "contest.toml"
MODEL_WITH_ALL_FIELDS = Model(
    [
        Curve(
            "a*exp(-t/τ) + offset",
            "decay",
            x_range=(0, 10),
            bounds={"a": (0, math.inf), "τ": (0.5, 3)},
            start={"a": 2},
        ),
        Curve("b*t + offset", "drift", fix={"b": -1e-12}),
    ],
    noise=0.25,
    shares=[0.7, 0.3],
    outliers=False,
    estimate="mean",
    tie=["offset"],
    margin=0.1,
    variables=["t"],
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.toml"


def load_model_text(path, text):
    path.write_bytes(text.encode())
    return Model.load(path)


def test_format_1_still_opens():
    assert Model.load(STORED_PATH) == MODEL_WITH_ALL_FIELDS


@pytest.mark.skipif(not PUBLISHED_PATH.exists(), reason="needs ../shared")
def test_contest_model_equals_published_file():
    assert Model.load(PUBLISHED_PATH) == CONTEST


@pytest.mark.parametrize(
    "model", [MODEL_WITH_ALL_FIELDS, CONTEST, Model(["poly(3, ridge=0.1)", "line"])]
)
def test_model_round_trips_through_file(path, model):
    model.save(path)
    assert Model.load(path) == model


@PROPERTY_SETTINGS
@given(st.text(max_size=10), st.floats(-1e300, 1e300), st.floats(1e-300, 1e300))
def test_any_name_and_number_round_trips(path, name, number, share):
    model = Model([Curve("line", name, fix={"slope": number}), "a*x"], shares=[share, 1])
    model.save(path)
    assert Model.load(path) == model


def test_file_has_one_line_per_value(path):
    Model(Curve("line", bounds={"slope": (0, 2)}), noise=0.5).save(path)
    assert path.read_text().splitlines() == [
        "format = 1",
        "noise = 0.5",
        "",
        "[[curve]]",
        'name = "line"',
        'formula = "line"',
        "bounds.slope = [0.0, 2.0]",
    ]


@pytest.mark.parametrize(
    "text",
    [
        '[[curve]]\nformula = "line"',
        '\ufeff[[curve]]\r\nformula = "line"\r\n',
        '[curve]\nformula = "line"',
        'formula = "line"',
        'curve = ["line"]',
    ],
)
def test_only_the_formula_is_required(path, text):
    assert load_model_text(path, text) == Model("line")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no curve"),
        ("formula = a*x", "line 1"),
        ("format = 3\nnew_key = 1", "format 3, which is newer"),
        ('format = "1"', "format = 1"),
        ('[[curves]]\nformula = "line"', "Did you mean 'curve'"),
        ('[[curve]]\nformula = "line"\nbound = 1', "curve 1.*Did you mean 'bounds'"),
        ('[[curve]]\nformula = "line"\nnoise = 1', "above the first"),
        ('x_range = [0, 1]\n[[curve]]\nformula = "line"', "under a"),
        ('[[curve]]\nformula = "line"\n[[curve]]\nname = "b"', "curve 2: It has no formula"),
        ('[[curve]]\nformula = "a*"', "curve 1: Cannot read the formula"),
        ('noise = -1\nformula = "line"', "above 0"),
        ("a = " + "[" * 5000, "valid TOML"),
    ],
)
def test_errors_name_the_file_and_the_cause(path, text, message):
    with pytest.raises(InputError, match=f"model.toml.*{message}"):
        load_model_text(path, text)


def test_unreadable_file_raises(tmp_path):
    (tmp_path / "wide.toml").write_text('formula = "line"', encoding="utf-16")
    for name, message in ("wide.toml", "save it as UTF-8"), ("absent", "No such"), (".", "Cannot"):
        with pytest.raises(InputError, match=message):
            Model.load(tmp_path / name)


VALUES = st.recursive(
    st.sampled_from(["line", "slope", "auto", "", 0, 1, 0.5, math.nan, math.inf, True, 10**400])
    | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("slope"), inner),
    max_leaves=4,
)
OPTIONS = ["format", "curve", "noise", "shares", "outliers", "estimate", "tie", "margin"]
TABLES = st.builds(
    lambda options, curve: {"curve": [{"formula": "line"} | curve]} | options,
    st.dictionaries(st.sampled_from([*OPTIONS, "variables"]), VALUES, max_size=1),
    st.dictionaries(
        st.sampled_from(["formula", "name", "x_range", "bounds", "fix", "start"]),
        VALUES,
        max_size=1,
    ),
)


@settings(PROPERTY_SETTINGS, max_examples=400)
@given(st.text(max_size=40) | TABLES.map(tomli_w.dumps))
def test_any_text_gives_a_model_or_an_input_error(path, text):
    with suppress(InputError):
        assert load_model_text(path, text).curves


@pytest.mark.parametrize(
    ("model", "version"),
    [
        (Model(["peak", "a*tanh(x) + erf"], noise="varying"), 1),
        (Model("line", family="poisson"), 2),
        (Model("line", noise="proportional"), 2),
        (Model("line", random_effects="slope"), 2),
        (Model(["line", "line"], share_variables=["age"]), 2),
        (Model("hill"), 2),
        (Model("a*erf(x)"), 2),
        (Model(lambda x, b, a=2: a * x + b), 2),
    ],
)
def test_format_2_is_written_only_for_newer_features(path, model, version):
    model.save(path)
    assert path.read_text(encoding="utf-8").startswith(f"format = {version}\n")
    assert Model.load(path) == model
