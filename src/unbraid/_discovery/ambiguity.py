"""Warnings that other candidates explain the data almost as well, in a different way."""

from collections.abc import Sequence

import numpy as np

from unbraid._discovery.candidates import CandidateFit
from unbraid._results import Candidate

_MAX_SCORE_GAP = 4.0  # odds of about 7 to 1
_MIN_PROBABILITY = 0.8  # rows near a crossing have less, and change curves at no cost
_MIN_REASSIGNED_FRACTION = 0.1
_MAX_LISTED = 3


def describe_ambiguity(ranked: Sequence[CandidateFit]) -> tuple[str, ...]:
    """Curve types that look alike are no ambiguity, if they assign the rows alike."""
    close = [fit for fit in ranked[1:] if fit.score < ranked[0].score + _MAX_SCORE_GAP]
    alternatives = [fit.build_record() for fit in close if is_different(ranked[0], fit)]
    return describe_alternatives(ranked[0].build_record(), alternatives, "BIC")


def describe_alternatives(
    selected: Candidate, alternatives: Sequence[Candidate], criterion: str
) -> tuple[str, ...]:
    if not alternatives:
        return ()
    listed = alternatives[:_MAX_LISTED]
    names = "; ".join(candidate.name for candidate in listed)
    if any(len(candidate.curves) != len(selected.curves) for candidate in listed):
        subject, remedy = "number of curves", "Set k if you know it"
    else:
        subject, remedy = "assignment of rows", "Name the curves, or label some rows"
    return (
        f"The winner is not clear, and neither is the {subject}: by {criterion}, the data are "
        f"explained almost as well by {names}. {remedy}.",
    )


def is_different(first: CandidateFit, second: CandidateFit) -> bool:
    """Whether two fits to the same rows differ in their curve counts or in many labels."""
    count, outputs = first.curve_count, (first.output, second.output)
    if count != second.curve_count:
        return True
    is_confident = np.all(
        [(output.labels >= 0) & (output.probability > _MIN_PROBABILITY) for output in outputs], 0
    )
    pairs = (count * first.output.labels + second.output.labels)[is_confident]
    table = np.bincount(pairs, minlength=count**2).reshape(count, count)
    agreement = min(table.max(axis=0).sum(), table.max(axis=1).sum())
    return bool(len(pairs) - agreement > _MIN_REASSIGNED_FRACTION * len(pairs))
