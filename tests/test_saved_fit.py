import json
import math
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

from unbraid import Curve, Fit, InputError, Model
from unbraid._core.stored import read_json
from unbraid._display.summary import format_fit_summary
from unbraid._results import Candidate, FittedCurve
from unbraid._results.curve import ParameterDistribution
from unbraid._results.mixing import Mixing
from unbraid._storage.saved_fit import (
    decode_batch_document,
    decode_fit_document,
    write_fit,
    write_fits,
)

STORED_PATH = Path(__file__).parent / "stored" / "fit-format-1.json"
SOURCE = {"x_names": ["date"], "times": {"x": {"unit": "days", "origin": "2024-01-01T00:00:00"}}}


def read_fit_and_source(path):
    return decode_fit_document(read_json(path, "fit"), path)


def build_two_line_fit():
    """Return a fit of 1 + 2x and 12 - x/2 with NaN, infinity and numpy values, which JSON lacks."""
    curves = tuple(
        FittedCurve(
            name=name,
            formula="slope*x + intercept",
            params={"slope": slope, "intercept": intercept},
            sd={"slope": 0.1 / 3, "intercept": math.inf},
            share=np.float64(0.5),
            noise=0.5,
            origin=0.0,
            x_range=(0.0, 10.0),
            variables=("x",),
            limits=np.add.outer([slope, intercept], np.outer([-0.1, 0.1], [1, 2, 3])),
            bounds=np.array([[-np.inf, np.inf]] * 2),
            distribution=ParameterDistribution(
                0.0, np.array([slope, intercept]), np.eye(2) / 10, np.empty((0, 2)), 20.0
            ),
        )
        for name, slope, intercept in (("nan", 2.0, 1.0), ("line", -0.5, 12.0))
    )
    constant_term, unbounded = np.array([1.0, 0, 0]), np.array([[-np.inf, np.inf]] * 2)
    log_noise = np.outer([-0.7, -0.7], constant_term)
    log_share = np.outer([0, 0, -9], constant_term)
    return Fit(
        model=Model([Curve("line", "nan", bounds={"slope": (0, None)}), "line"]),
        curves=curves,
        noise_model="shared",
        shares_model="constant",
        outlier_share=None,
        log_likelihood=-1 / 3,
        free_parameters=np.int64(6),
        points=2.0,
        best_params={
            "nan.slope": 2.0,
            "nan.intercept": math.nan,
            "line.slope": -0.5,
            "line.intercept": 12.0,
        },
        x={"x": np.array([0.0, np.nan, 10.0])},
        y=np.array([1.1, 5.0, 7.1]),
        labels=np.array([0, -1, 1], dtype=np.int32),
        probabilities=np.array([[1.0, 0, 0], [0, 0, 1]]).T,
        dropped=np.array([1]),
        warnings=("Dropped 1 row ≠ 2.",),
        mixing=Mixing(np.array([[0.0, 10]]), log_noise, log_share, unbounded, 0.0, 0.0, 1.0),
        ranking=(Candidate(("line", "line"), 6, -1 / 3, math.inf),),
        criterion="BIC",
    )


def convert_to_comparable(value):
    if is_dataclass(value):
        return {
            field.name: convert_to_comparable(getattr(value, field.name)) for field in fields(value)
        }
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return [(key, convert_to_comparable(entry)) for key, entry in value.items()]
    if isinstance(value, tuple):
        return tuple(map(convert_to_comparable, value))
    return value.hex() if isinstance(value, float) else value


@pytest.fixture
def path(tmp_path):
    write_fit(build_two_line_fit(), tmp_path / "fit.json", SOURCE)
    return tmp_path / "fit.json"


def edit_document(path, modify_document):
    document = json.loads(path.read_text())
    modify_document(document)
    path.write_text(json.dumps(document))


def test_every_field_round_trips_exactly(path):
    fit, source = read_fit_and_source(path)
    assert convert_to_comparable(fit) == convert_to_comparable(build_two_line_fit())
    assert source == SOURCE


def test_batch_round_trips_by_group(path):
    fits = {"1.10": build_two_line_fit(), "1.1": replace(build_two_line_fit(), points=7.0)}
    write_fits(fits, path, SOURCE)
    assert convert_to_comparable(
        decode_batch_document(read_json(path, "batch"), path)
    ) == convert_to_comparable((fits, SOURCE))


def test_format_1_still_opens():
    fit, source = read_fit_and_source(STORED_PATH)
    assert fit.predict([4.0]).values.tolist() == [[9, 10]]
    assert fit.classify([0, 0], [1, 12]).tolist() == [0, 1]
    assert (fit.labels.tolist(), fit.sd["nan.intercept"], source) == ([0, -1, 1], math.inf, SOURCE)


def test_json_is_strict(path):
    document = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert (document["format"], document["kind"]) == (1, "fit")


def test_log_density_is_identical_in_another_process(path):
    code = "import sys, unbraid; print(unbraid.Fit.load(sys.argv[1]).log_density([4.3], [9.7])[0])"
    output = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert float(output) == build_two_line_fit().log_density([4.3], [9.7])[0]


def test_rows_are_stored_compactly(path):
    y = np.random.default_rng(0).random(10_000)
    rows = {"x": {"x": y}, "y": y, "probabilities": np.c_[y, y], "labels": y.astype(np.int8)}
    replace(build_two_line_fit(), **rows).save(path)
    assert path.stat().st_size < 1.4 * 33 * len(y)


def test_optional_fields_may_be_absent_and_unknown_ones_present(path):
    edit_document(path, lambda d: (d.pop("ranking"), d.pop("source"), d.update(later=1)))
    assert Fit.load(path).ranking == ()


@pytest.mark.parametrize(
    ("modify_document", "message"),
    [
        (lambda d: d.update(format=3), "format 3, which is newer"),
        (lambda d: d.pop("format"), "not a saved fit"),
        (lambda d: d.update(kind="calibration"), "its kind is 'calibration'"),
        (lambda d: d.pop("mixing"), "damaged.*mixing"),
        (lambda d: d.update(points="many"), "damaged"),
        (lambda d: d.update(y=d["dropped"]), "damaged"),
        (lambda d: d["y"].update(base64="AAAA"), "damaged"),
        (lambda d: d["curves"].pop(), "damaged"),
        (lambda d: d["curves"][0].update(formula="a*x"), "damaged"),
        (lambda d: d["curves"][0].update(formula="import os"), "damaged"),
    ],
)
def test_invalid_document_raises(path, modify_document, message):
    edit_document(path, modify_document)
    with pytest.raises(InputError, match=f"fit.json.*{message}"):
        Fit.load(path)


def test_truncated_file_raises(path):
    path.write_text(path.read_text()[:500])
    with pytest.raises(InputError, match="JSON is broken"):
        Fit.load(path)


def test_sorting_the_keys_changes_no_prediction(tmp_path):
    fit, path = build_two_line_fit(), tmp_path / "fit.json"
    fit.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    loaded = Fit.load(path)
    np.testing.assert_array_equal(loaded.predict([3.0]).values, fit.predict([3.0]).values)
    assert loaded.interval() == fit.interval()


def test_edited_parameter_is_rejected_by_name(path):
    edit_document(path, lambda d: d["curves"][1]["params"].update(slope=3))
    with pytest.raises(InputError, match=r"params\.slope is 3, but the fitted value is -0\.5"):
        Fit.load(path)


def list_key_paths(value, prefix=()):
    is_record = isinstance(value, dict) and "base64" not in value
    keys = value if is_record else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*prefix, key)
        yield from list_key_paths(value[key], (*prefix, key))


def test_any_edited_value_gives_an_input_error_or_a_usable_fit(path):
    text = path.read_text()
    one_element_array = {"dtype": "<f8", "shape": [1], "base64": "AAAAAAAA8D8="}
    for *parents, key in list_key_paths(json.loads(text)):
        for replacement in None, -1, 0, "text", "nan", [], {}, one_element_array:
            document = json.loads(text)
            reduce(getitem, parents, document)[key] = replacement
            try:
                fit, _ = decode_fit_document(document, path)
            except InputError:
                continue
            assert format_fit_summary(fit), (parents, key)
            assert fit.predict([1.0]).values.shape == (1, 2)
            assert fit.residuals.shape == (3,)
