"""Random tables in random dialects are read exactly or rejected, by both parsers alike."""

import csv
import io
from unittest import mock

import numpy as np
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from unbraid import InputError
from unbraid._tables import delimited, read_points

NAMES = st.sampled_from(
    ["01", "1.10", "NA", "#3", "SD", "2024-01-05", "1,5", "x", "a b"]
) | st.text('ab1 ,;|\t\n"é', min_size=1, max_size=5).filter(lambda name: name == name.strip())
NUMBERS = st.one_of(st.integers(-3000, 3000), st.integers(), st.floats(-1e7, 1e7))
HEADERS = [("x", "y"), ("Time (s)", "Air temperature"), ("dose, raw", "Signal\n(mV)"), ("t", "v")]


@st.composite
def draw_file(draw):
    """Return the file's bytes, and the groups, x and y that it contains."""
    separator, mark = draw(st.sampled_from(",;\t| ")), draw(st.sampled_from(".,"))
    thousands = draw(st.sampled_from(["", "", " ", "," if mark == "." else "."]))
    precision = draw(st.sampled_from(["", ".0f", ".2f", ".3f", ".3e"]))
    rows = draw(st.lists(st.tuples(NAMES, NUMBERS, NUMBERS), min_size=1, max_size=6))
    marks = str.maketrans({".": mark, ",": thousands})
    cells = [[name, *(f"{v:,{precision}}".translate(marks) for v in xy)] for name, *xy in rows]
    values = [[float(f"{v:{precision}}") for v in xy] for _, *xy in rows]
    has_groups = draw(st.booleans())
    header = ["group_id", *draw(st.sampled_from(HEADERS))]
    file = io.StringIO()
    newline = draw(st.sampled_from(["\n", "\r\n"]))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(file, delimiter=separator, lineterminator=newline, quoting=quoting)
    file.write(draw(st.sampled_from(["", "Run 7, second try\n\n", "# exported\n"])))
    for row in [header, *cells]:
        writer.writerow(row[not has_groups :])
        file.write(draw(st.sampled_from(["", "", "", newline])))
    file.write(draw(st.sampled_from(["", "End of the export\n"])))
    content = file.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    # With only integers above 999, 1.234 is also a valid file with a decimal point.
    is_decidable = (
        thousands != "." or separator == ";" or any("," in c for r in cells for c in r[1:])
    )
    return content, ([name for name, *_ in rows] if has_groups else None, values), is_decidable


def read_or_reject(path):
    try:
        points = read_points(path)
    except InputError as error:
        return str(error)
    groups = None if points.groups is None else points.groups.tolist()
    return groups, np.column_stack([points.x, points.y]).tolist()


def test_random_dialect_is_read_exactly_or_rejected(tmp_path):
    path, was_read = tmp_path / "data.csv", []

    @seed(0)
    @settings(deadline=None, database=None, max_examples=150)
    @given(draw_file().filter(lambda file: file[2]))
    def check_file(file):
        content, expected, _ = file
        path.write_bytes(content)
        result = read_or_reject(path)
        with mock.patch.object(delimited._BlockParser, "parse_with_polars", return_value=None):
            assert read_or_reject(path) == result
        assert isinstance(result, str) or result == expected
        was_read.append(result == expected)

    check_file()
    assert np.mean(was_read) > 0.8
