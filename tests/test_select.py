"""The selection rule, on models other than ridge."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from unbraid import FitWarning, InputError, select


def generate_parabola(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, row_count)
    return x, 1 + x - 2 * x**2 + rng.normal(0, 0.1, row_count)


def fit_polynomial(degree, x, y):
    return np.polynomial.Polynomial.fit(x, y, degree)


def fit_zero(*_):
    return lambda x: 0.0


TRAIN, VALIDATION, TEST = (generate_parabola(40, seed) for seed in range(3))


def test_selection_matches_manual_computation():
    selection = select(range(6), TRAIN, VALIDATION, TEST, fit=fit_polynomial)
    x, y = VALIDATION
    errors = [np.mean((fit_polynomial(d, *TRAIN)(x) - y) ** 2) for d in range(6)]
    refit = fit_polynomial(np.argmin(errors), *np.hstack([TRAIN, VALIDATION]))
    assert selection.errors == pytest.approx(errors)
    assert selection.best == np.argmin(errors)
    assert selection.open_test().error == pytest.approx(np.mean((refit(TEST[0]) - TEST[1]) ** 2))


def test_test_set_is_evaluated_once_and_only_on_request():
    is_test_call = []

    def compute_loss(model, x, y):
        is_test_call.append(np.array_equal(y, TEST[1]))
        return np.abs(model(x) - y)

    selection = select(range(4), TRAIN, VALIDATION, TEST, fit=fit_polynomial, loss=compute_loss)
    assert not any(is_test_call)
    assert selection.open_test().error == selection.open_test().error
    assert sum(is_test_call) == 1


def test_precomputed_errors_skip_nan_and_break_ties_by_complexity():
    fit_calls = []

    def record_fit(candidate, x, y):
        fit_calls.append((candidate, x.tolist()))

    errors = [np.nan, -2.0, -2.0 + 1e-14, -1.9]
    options = {"fit": record_fit, "errors": errors, "loss": lambda *_: 0}
    select(["a", "bbb", "cc", "d"], ([1], [1]), ([2], [2]), complexity=len, **options)
    select(["a", "bbb", "cc", "d"], ([1], [1]), **options)
    assert fit_calls == [("cc", [1, 2]), ("bbb", [1])]


def test_folds_hold_out_each_row_once_independent_of_row_order():
    held_out_x = []

    def compute_errors(train, held_out):
        assert not set(train[0]) & set(held_out[0])
        held_out_x.append(sorted(held_out[0]))
        return [len(held_out_x)]

    assert select(
        [2], TRAIN, VALIDATION, fit=fit_polynomial, errors=compute_errors, folds=5
    ).errors == [3]
    assert sorted(np.concatenate(held_out_x)) == sorted([*TRAIN[0], *VALIDATION[0]])
    select([2], VALIDATION, TRAIN, fit=fit_polynomial, errors=compute_errors, folds=5)
    assert held_out_x[:5] == held_out_x[5:]


def test_one_standard_error_between_folds():
    fold_errors = iter([[1.7, 1.55, 0.0], [1.7, 1.55, 1.0], [1.7, 1.55, 2.0]])
    selection = select(
        "abc",
        TRAIN,
        fit=fit_zero,
        errors=lambda *_: next(fold_errors),
        folds=3,
        one_standard_error=True,
    )
    assert selection.standard_error == pytest.approx(3**-0.5)
    assert selection.best == "b"


def test_one_standard_error_between_validation_points():
    selection = select(range(9), TRAIN, VALIDATION, fit=fit_polynomial, one_standard_error=True)
    best_model = fit_polynomial(selection.errors.argmin(), *TRAIN)
    losses = (best_model(VALIDATION[0]) - VALIDATION[1]) ** 2
    assert selection.standard_error == pytest.approx(stats.sem(losses))
    assert selection.best == 2


def test_named_columns_and_extra_arrays_are_passed_to_fit():
    def generate_sample(seed):
        a, b = np.random.default_rng(seed).normal(size=(2, 20))
        return pl.DataFrame({"a": a, "b": b}), 3 * b, np.ones(20)

    def fit_slope(name, x, y, weights):
        slope = (weights * x[name]) @ y / ((weights * x[name]) @ x[name])
        return lambda x: slope * x[name]

    selection = select(
        "ab", generate_sample(0), generate_sample(1), generate_sample(2), fit=fit_slope, folds=4
    )
    assert selection.best == "b"
    assert selection.open_test().error < 1e-20


def test_duplicate_rows_are_reported():
    x, y = (column.copy() for column in TEST)
    x[3], y[3] = TRAIN[0][7], TRAIN[1][7]
    x[5], y[5] = VALIDATION[0][0], VALIDATION[1][0]
    x[6] = TRAIN[0][1]  # the same x alone is no duplicate
    with pytest.warns(FitWarning, match="Leak: 1 of the 40"):
        score = select([2], TRAIN, VALIDATION, (x, y), fit=fit_polynomial).open_test()
    assert score.leaked == (3, 5)
    assert "training" in score.warnings[0] and "validation" in score.warnings[1]


@pytest.mark.parametrize("row_count", [3, 30])
def test_interval_covers_the_true_error(row_count):
    draws = np.random.default_rng(0).normal(size=(500, row_count))
    scores = (select([0], TRAIN, TEST, (y, y), fit=fit_zero).open_test() for y in draws)
    covered = [low < 1 < high for low, high in (score.interval() for score in scores)]
    assert 0.93 <= np.mean(covered) <= 0.98


def test_custom_loss_uses_t_interval():
    score = select([0], TRAIN, VALIDATION, TEST, fit=fit_zero, loss=lambda _, x, y: y).open_test()
    assert score.interval(0.9) == pytest.approx(
        tuple(stats.ttest_1samp(TEST[1], 0).confidence_interval(0.9))
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"candidates": []}, "no candidates"),
        ({"validation": None}, "nothing to compare"),
        ({"validation": ({"u": [1]}, [1])}, "same columns"),
        ({"folds": 81}, "2 to 80"),
        ({"errors": [1]}, "one error for each"),
        ({"errors": [np.nan, np.inf]}, "finite"),
        ({"validation": ([0], [1]), "one_standard_error": True}, "at least two"),
        ({}, "no test set"),
    ],
)
def test_invalid_input_raises(overrides, message):
    arguments = {
        "candidates": [1, 2],
        "train": TRAIN,
        "validation": VALIDATION,
        "fit": fit_polynomial,
    }
    with pytest.raises(InputError, match=message):
        select(**arguments | overrides).open_test()
