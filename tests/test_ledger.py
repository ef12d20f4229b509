"""The guarantees of the test-set ledger."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from unbraid import InputError, make_wave, select
from unbraid._holdout.fingerprint import Fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")

TRAIN, VALIDATION, TEST = np.random.default_rng(0).normal(size=(3, 2, 50))


def fit_polynomial(degree, x, y):
    return np.polynomial.Polynomial.fit(x, y, degree)


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "unbraid-ledger.json"


@pytest.fixture
def open_test(ledger):
    def select_and_open_test(degrees=(1,), test=TEST, train=TRAIN, fit=fit_polynomial, **options):
        return select(degrees, train, VALIDATION, test, fit=fit).open_test(ledger, **options)

    return select_and_open_test


def test_same_analysis_returns_recorded_result_and_different_analysis_raises(open_test, ledger):
    first = open_test()
    original_bytes = ledger.read_bytes()
    repeated = open_test(train=TRAIN[:, ::-1])
    assert (repeated.error, repeated.time, repeated.openings) == (first.error, first.time, 1)
    assert repeated.repeated and not first.repeated
    for change in ({"degrees": [2]}, {"train": TRAIN[:, 1:]}, {"fit": lambda *_: np.sin}):
        with pytest.raises(InputError, match="already opened once") as exception_info:
            open_test(**change)
        assert first.time in str(exception_info.value) and f"{first.error:.6g}" in str(
            exception_info.value
        )
    assert ledger.read_bytes() == original_bytes


def round_test_set(pattern):
    return np.char.mod(pattern, TEST).astype(float)


@pytest.mark.parametrize(
    "test",
    [
        TEST[:, ::-1],
        TEST[::-1],
        round_test_set("%.15g"),
        round_test_set("%.9g"),
        TEST.astype(np.float32),
        TEST[:, 5:],
        np.hstack([TEST, TEST[:, :1], [[9], [9]]]),
    ],
    ids=["reordered", "columns", "15 digits", "9 digits", "single", "fewer rows", "more rows"],
)
def test_set_is_recognised_after_reordering_or_rounding(open_test, test):
    first = open_test()
    with pytest.raises(InputError, match="already opened"):
        open_test([2], test)
    assert open_test([1], test).error == first.error


def test_edited_test_set_warns_that_result_is_the_recorded_one(open_test):
    first = open_test()
    assert not open_test(test=round_test_set("%.15g")).warnings
    assert "differ slightly" in open_test(test=TEST[:, 1:]).warnings[0]
    assert open_test(test=TEST[:, 1:], reopen="a bad row").error != first.error


def test_new_test_sets_do_not_match_recorded_fingerprints(open_test):
    rng = np.random.default_rng(1)
    same_x = [(TEST[0], rng.normal(size=50)) for _ in range(2)]
    coarse = [rng.integers(0, 3, (2, 60)) for _ in range(2)]
    fine = [(TEST[0] + 1e9, 1e7 + rng.normal(0, 0.01, 50)) for _ in range(2)]
    for degree, test in enumerate([TEST, *same_x, *coarse, *fine]):
        score = open_test([degree], test)
        assert (score.openings, score.repeated, score.warnings) == (1, False, ())


def test_overlap_is_estimated_for_sets_larger_than_the_sketch(open_test, ledger):
    rows = np.random.default_rng(2).normal(size=(2, 30_000))
    open_test([1], rows[:, :20_000])
    assert ledger.stat().st_size < 20_000
    with pytest.raises(InputError, match="already opened"):
        open_test([2], rows[:, 100:20_100])
    overlap_percent = open_test([2], rows[:, 10_000:]).warnings[0].split()[1]
    assert int(overlap_percent.rstrip("%")) == pytest.approx(50, abs=6)


def test_reopening_is_recorded_and_counted(open_test, ledger):
    open_test()
    with pytest.raises(InputError, match="needs a reason"):
        open_test([2], reopen=" ")
    assert open_test([2], reopen="wrong degree").openings == 2
    for score in (open_test(), open_test([2]), open_test([2], reopen="wrong degree")):
        assert score.openings == 2 and "2 times" in score.warnings[0]
    with pytest.raises(InputError, match="wrong degree"):
        open_test([3])
    stored = json.loads(ledger.read_text())
    assert stored["format"] == 1
    assert [entry["reason"] for entry in stored["openings"]] == [None, "wrong degree"]


def test_analysis_and_result_round_trip_through_json(open_test):
    analysis = {"bounds": (0, np.inf), "k": np.int64(2), "noise": np.nan}
    options = {"analysis": analysis, "fit": lambda *_: lambda x: np.where(x == TEST[0], np.inf, 0)}
    open_test(**options)
    repeated = open_test(**options)
    assert repeated.repeated and repeated.error == np.inf
    with pytest.raises(InputError, match="mapping of numbers"):
        open_test(analysis={"fit": len})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "broken"),
        ('{"format": 1, "kind": "led', "broken"),
        ("[]", "no format"),
        ('{"format": 1, "kind": "ledger", "openings": [{}]}', "corrupt"),
        ('{"format": 1, "kind": "ledger"}', "corrupt"),
        ('{"format": 3}', "format 3"),
    ],
)
def test_invalid_ledger_raises_and_is_kept(open_test, ledger, content, message):
    ledger.write_text(content)
    with pytest.raises(InputError, match=message):
        open_test(reopen="even so")
    assert ledger.read_text() == content


def test_failed_write_returns_no_result_and_keeps_the_ledger(open_test, ledger, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    open_test()
    original_bytes = ledger.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space"):
        patch.setattr(os, "fsync", raise_disk_full)
        open_test([2], reopen="again")
    assert ledger.read_bytes() == original_bytes
    assert open_test([2], reopen="again").openings == 2


OPEN_TEST_SCRIPT = """
import os, sys, time, unbraid
sets = [unbraid.make_wave(20, seed) for seed in range(3)]
def loss(model, x, y):
    if y.tolist() == sets[2][1]:
        os._exit(9) if sys.argv[2] == "crash" else time.sleep(0.4)
    return y
selection = unbraid.select([sys.argv[2]], *sets, fit=lambda *_: None, loss=loss)
try:
    selection.open_test(sys.argv[1])
except unbraid.InputError:
    sys.exit(2)
"""


def test_lock_is_released_by_a_crash_and_admits_one_process(ledger, open_test):
    def start_process(name):
        return subprocess.Popen([sys.executable, "-c", OPEN_TEST_SCRIPT, str(ledger.parent), name])

    assert start_process("crash").wait() == 9
    processes = [start_process(name) for name in "abc"]
    assert sorted(process.wait() for process in processes) == [0, 2, 2]
    assert len(json.loads(ledger.read_text())["openings"]) == 1
    with pytest.raises(InputError, match="already opened once"):
        open_test(test=make_wave(20, 2))


def test_fingerprints_never_change():
    fingerprint = Fingerprint.from_sample((np.array([-0.0, 1.5]), np.array([0.1, -2e9])))
    assert fingerprint.digest == "49f3d6d238f1fcc9f6beaef30633843318c0697c1d94a3e5438f123ae97dd78d"
    assert fingerprint.sketch.tolist() == [11051266102653565662, 13901981270602000154]
