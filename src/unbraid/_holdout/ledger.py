"""The log of every evaluation of a test set. It prevents accidents, not tampering."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
lazy from filelock import FileLock, Timeout

from unbraid._core.columns import Array, Sample
from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, check_outputs
from unbraid._core.stored import read_json, write_json
from unbraid._holdout.fingerprint import Fingerprint
from unbraid._results.final_score import FinalScore, format_frequency

# One ledger serves a directory, so that renaming or converting a test file there changes nothing.
LEDGER_NAME = "unbraid-ledger.json"
_LOCK_TIMEOUT_SECONDS = 60
# A set with this fraction of rows from a logged one is that set, edited or saved with fewer digits.
_MIN_SAME_SET_OVERLAP = 0.8


@dataclass(frozen=True)
class _Evaluation:
    digest: str
    sketch: Array
    analysis: dict[str, Any]
    reason: str | None
    score: FinalScore

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> _Evaluation:
        result = entry["result"]
        score = FinalScore(
            float(result["error"]),
            float(result["sd"]),
            int(result["points"]),
            bool(result["squared"]),
            entry["time"],
        )
        sketch = np.frombuffer(bytes.fromhex(entry["row_hashes"]), ">u8").astype(np.uint64)
        return cls(entry["fingerprint"], sketch, dict(entry["analysis"]), entry["reason"], score)

    def to_entry(self) -> dict[str, Any]:
        score = self.score
        # JSON has no infinity or NaN; their names read back through float().
        error, sd = (v if np.isfinite(v) else str(v) for v in (score.error, score.sd))
        return {
            "time": score.time,
            "reason": self.reason,
            "analysis": self.analysis,
            "result": {"error": error, "sd": sd, "points": score.points, "squared": score.squared},
            "fingerprint": self.digest,
            "row_hashes": self.sketch.astype(">u8").tobytes().hex(),
        }

    def matches(self, values: Fingerprint) -> bool:
        # Coarse readings repeat by chance, so only an exact match counts for them.
        return self.digest == values.digest or (
            values.mostly_distinct and values.estimate_overlap(self.sketch) >= _MIN_SAME_SET_OVERLAP
        )


class Ledger:
    """A JSON file of evaluations. It is replaced atomically, so reading needs no lock.

    ``known_as`` replaces a set whose numbers depend on how its file was read.
    """

    def __init__(self, path: PathLike, known_as: Sample | None = None) -> None:
        self._known_as = known_as
        self._path = Path(path).resolve()
        if self._path.is_dir():
            self._path /= LEDGER_NAME

    @classmethod
    def at(cls, location: PathLike | Ledger) -> Ledger:
        return location if isinstance(location, Ledger) else cls(location)

    def count(self, sample: Sample) -> int:
        """How often this set was opened."""
        evaluations = self._read()
        return (
            len(_filter_by_set(evaluations, Fingerprint.from_sample(self._known_as or sample)))
            if evaluations
            else 0
        )

    def open(
        self,
        sample: Sample,
        analysis: Mapping[str, Any],
        measure: Callable[[], FinalScore],
        reopen: str | None = None,
    ) -> FinalScore:
        """Repeat the result of this analysis, or measure and record it, or raise InputError."""
        if reopen is not None and not reopen.strip():
            raise InputError("Reopening a test set needs a reason. Say why, in a few words.")
        values = Fingerprint.from_sample(self._known_as or sample)
        json_analysis = _round_trip_json(analysis)
        # Reading first without the lock lets a result be repeated from a read-only directory.
        if score := self._find_recorded(self._read(), values, json_analysis, reopen):
            return score
        with self._lock():
            evaluations = self._read()
            if score := self._find_recorded(evaluations, values, json_analysis, reopen):
                return score
            evaluation = _Evaluation(values.digest, values.sketch, json_analysis, reopen, measure())
            self._write([*evaluations, evaluation])
        return _add_history(evaluation, [*evaluations, evaluation], values)

    def _find_recorded(
        self,
        evaluations: list[_Evaluation],
        values: Fingerprint,
        analysis: dict[str, Any],
        reopen: str | None,
    ) -> FinalScore | None:
        earlier = _filter_by_set(evaluations, values)
        same = [evaluation for evaluation in earlier if evaluation.analysis == analysis]
        exact = [evaluation for evaluation in same if evaluation.digest == values.digest]
        if exact or (same and reopen is None):
            return replace(_add_history((exact or same)[-1], evaluations, values), repeated=True)
        if earlier and reopen is None:
            raise InputError(self._format_rejection(earlier, analysis))
        return None

    def _format_rejection(self, earlier: list[_Evaluation], analysis: dict[str, Any]) -> str:
        lines = [f"This test set was already opened {format_frequency(len(earlier))}:"]
        for evaluation in earlier:
            lines.append(f"  {evaluation.score.time}: test error {evaluation.score.error:.6g}")
            lines.append(f"    for {_format_analysis(evaluation.analysis)}")
            if evaluation.reason:
                lines.append(f"    reopened because: {evaluation.reason}")
        last = earlier[-1].analysis
        changed = [key for key in {**analysis, **last} if analysis.get(key) != last.get(key)]
        lines.append(
            f"This analysis differs in: {', '.join(changed)}. A second look makes the test error "
            "optimistic. Explore without the test set, use fresh test data, or go on with "
            f"--reopen REASON (in Python, reopen=), which is recorded in {self._path}."
        )
        return "\n".join(lines)

    def _read(self) -> list[_Evaluation]:
        if not self._path.exists():
            return []
        try:
            entries = read_json(self._path, "ledger")["openings"]
            return [_Evaluation.from_entry(entry) for entry in entries]
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            cause = error if isinstance(error, InputError) else f"{self._path} is corrupt."
            raise InputError(
                f"The ledger cannot be used, so the test set stays closed. {cause} Restore a "
                "corrupt ledger from a copy, or move it away to start afresh."
            ) from error

    def _write(self, evaluations: list[_Evaluation]) -> None:
        write_json(self._path, "ledger", {"openings": [each.to_entry() for each in evaluations]})

    @contextmanager
    def _lock(self) -> Iterator[None]:
        closed = "The opening cannot be recorded, so the test set stays closed."
        try:
            check_outputs([self._path], [])
            lock = FileLock(self._path.with_name(f".{self._path.name}.lock"), _LOCK_TIMEOUT_SECONDS)
            lock.acquire()
        except Timeout as error:
            raise InputError(f"{closed} Another run holds {self._path}: try again.") from error
        except (InputError, OSError) as error:
            raise InputError(f"{closed} {error}") from error
        try:
            yield
        finally:
            lock.release()


def _filter_by_set(evaluations: list[_Evaluation], values: Fingerprint) -> list[_Evaluation]:
    return [evaluation for evaluation in evaluations if evaluation.matches(values)]


def _add_history(
    evaluation: _Evaluation, evaluations: list[_Evaluation], values: Fingerprint
) -> FinalScore:
    count = len(_filter_by_set(evaluations, values))
    others = [other for other in evaluations if not other.matches(values)]
    overlap = max((values.estimate_overlap(other.sketch) for other in others), default=0.0)
    warnings = []
    if count > 1:
        warnings.append(
            f"This test set has been opened {format_frequency(count)}, so its error may be "
            "optimistic."
        )
    if evaluation.digest != values.digest:
        warnings.append(
            f"The test values differ slightly from those opened on {evaluation.score.time}, and "
            "the result shown is the one recorded then. To measure again, reopen with a reason."
        )
    if overlap >= 0.1 and values.mostly_distinct:
        warnings.append(f"About {overlap:.0%} of the rows were in a test set opened earlier.")
    return replace(evaluation.score, openings=count, warnings=tuple(warnings))


def _round_trip_json(analysis: Mapping[str, Any]) -> dict[str, Any]:
    """The analysis as it will read back, so that a tuple equals the list it is stored as."""
    try:
        text = json.dumps(dict(analysis), default=lambda value: value.tolist())
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The analysis must be a mapping of numbers, text and lists of them: {error}."
        ) from error
    return json.loads(text, parse_constant=str)


def _format_analysis(analysis: dict[str, Any]) -> str:
    shown = {key: value for key, value in analysis.items() if value is not None}
    return "; ".join(f"{key} {shorten(str(value), 160)}" for key, value in shown.items())
