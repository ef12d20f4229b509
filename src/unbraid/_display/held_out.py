"""The error on a test set."""

from collections.abc import Callable, Mapping

from unbraid._display.blocks import Block, Heading, Table
from unbraid._display.numbers import format_count, format_number
from unbraid._results.final_score import FinalScore, format_frequency


def build_test_error_blocks(
    test: FinalScore, measures: Mapping[str, Callable[[float], float]]
) -> list[Block]:
    """A row for each of ``measures``, which are increasing functions of the mean loss."""
    low, high = test.interval()
    rows = [
        [
            name,
            format_number(measure(test.error)),
            f"{format_number(measure(low), 3)} to {format_number(measure(high), 3)}",
        ]
        for name, measure in measures.items()
    ]
    table = Table(["", f"on {format_count(test.points, 'point')}", "95% interval"], rows)
    repeated = f" This repeats the result recorded on {test.time}." if test.repeated else ""
    return [Heading("Test error"), table, describe_evaluation_count(test.openings) + repeated]


def describe_evaluation_count(openings: int) -> str:
    return f"The test set has been opened {format_frequency(openings)}."
