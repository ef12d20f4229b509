import csv
import datetime as dt
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from unbraid import InputError
from unbraid._core.files import check_outputs
from unbraid._tables import ReadOptions, check_table_path, read_parameters, read_points, write_table

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=kept"]
NAMES = [
    *FORMULAS,
    "1.10",
    "01",
    "NA",
    "-5",
    "# 3",
    "#4",
    'a, "b"',
    "two\nlines",
    "é啦",
    "http://a",
]
EXTENSIONS = ["csv", "CSV", "csv.gz", "tsv", "txt", "dat", "parquet", "xlsx", "json", "jsonl"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_names_and_numbers_round_trip(tmp_path, extension):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(len(NAMES), 2)) * 10.0 ** rng.integers(-200, 200, (len(NAMES), 2))
    values[-1] = np.nan
    path = tmp_path / f"out.{extension}"
    write_table({"group_id": np.array(NAMES, object), "a": values[:, 0], "=b": values[:, 1]}, path)
    table = read_parameters(path)
    assert (list(table.groups), table.names) == (NAMES, ("a", "=b"))
    np.testing.assert_array_equal(table.values, values)
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_formula_text_is_escaped(tmp_path):
    for name in "a.csv", "a.xlsx":
        write_table({"=g": FORMULAS, "note": FORMULAS}, tmp_path / name)
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows == [["'=g", "note"], *(["'" + text] * 2 for text in FORMULAS)]
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")


def test_standard_output_receives_unquoted_csv(capfd):
    write_table({"group_id": ["a", "-1"], "v": np.array([-0.1, np.nan])}, "-")
    assert capfd.readouterr().out == "group_id,v\na,-0.1\n-1,\n"


def test_appended_columns_preserve_input_columns(tmp_path):
    (tmp_path / "in.csv").write_text("id;x;y;Curve\n007;1,5;2;old\n1.10;3;;\n")
    frame = read_points(tmp_path / "in.csv").with_columns({"curve": ["line", None]})
    write_table(frame, tmp_path / "out.csv")
    expected = "id,x,y,Curve,curve_2\n007,1.5,2.0,old,line\n1.10,3.0,,,\n"
    assert (tmp_path / "out.csv").read_text() == expected


def test_failed_write_preserves_existing_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError, match="Cannot write"):
        write_table(pl.DataFrame({"lists": [[1, 2]]}), tmp_path / "out.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_check_table_path_rejects_unusable_format():
    with pytest.raises(InputError, match=r"\.csv.*\.parquet"):
        check_table_path("out.doc")
    with pytest.raises(InputError, match="1,048,575 rows"):
        check_table_path("out.xlsx", rows=2_000_000)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([dt.date(1850, 6, 1), dt.date(2024, 1, 1)], ["1850-06-01", "2024-01-01"]),
        ([dt.date(1900, 2, 28)], ["1900-02-28"]),
        ([dt.date(1900, 3, 1), dt.date(2024, 1, 1)], None),
        ([dt.datetime(2024, 1, 1, 12, 30)], None),
        ([dt.datetime(2024, 1, 1, 0, 0, 0, 5)], ["2024-01-01 00:00:00.000005"]),
        ([dt.timedelta(hours=36), dt.timedelta(minutes=1)], None),
        ([dt.timedelta(hours=-36, seconds=-1.5)], ["-36:00:01.500"]),
        ([dt.time(13, 30)], None),
        ([Decimal("12345678901234567891")], ["12345678901234567891"]),
        ([12345678901234567891], ["12345678901234567891"]),
        (["12345678901234567891"], None),
    ],
)
def test_excel_stores_value_exactly_or_as_text(tmp_path, values, expected):
    write_table({"id": ["a"] * len(values), "value": values}, tmp_path / "a.xlsx")
    sheet = CalamineWorkbook.from_path(tmp_path / "a.xlsx").get_sheet_by_index(
        0, load_merged_cells=False
    )
    assert [row[1] for row in sheet.to_python()[1:]] == (expected or values)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_duration_and_binary_columns_round_trip(tmp_path, extension):
    durations = [dt.timedelta(hours=36), None, dt.timedelta(seconds=1.5)]
    path = tmp_path / f"out.{extension}"
    write_table({"x": durations, "y": [1, 2, 3], "raw": [b"\xff", b"\x00\xaa", b"z"]}, path)
    points = read_points(path, ReadOptions(time_unit="seconds"))
    np.testing.assert_array_equal(points.x, [129600, np.nan, 1.5])
    assert points.table.frame["raw"][0] == (b"\xff" if extension == "parquet" else "ff")


def test_replaced_file_keeps_its_mode(tmp_path):
    for mode in 0o600, 0o664:
        (path := tmp_path / "out.csv").touch()
        path.chmod(mode)
        write_table({"x": [1]}, path)
        assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, "x\n1\n")


def test_output_cannot_extend_an_input_directory(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    for name in "data/points.csv", "link/points.xlsx":
        with pytest.raises(InputError, match="inside the input directory"):
            check_outputs([tmp_path / name], [tmp_path / "data"])
    with pytest.raises(InputError, match="would replace an input"):
        check_outputs([tmp_path / "data" / "a.csv"], [tmp_path / "data"])
    outputs = [tmp_path / "data" / name for name in ("_points.csv", "fit.json")]
    check_outputs(outputs, [tmp_path / "data"])
    for path in outputs:
        write_table({"x": [1], "y": [2]}, path)
    assert len(read_points(tmp_path / "data").y) == 1


def test_output_cannot_replace_redirected_standard_input(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n1,2\n")
    code = "import sys, unbraid._core.files as f; f.check_outputs(sys.argv[1:], ['-'])"
    with path.open() as file:
        result = subprocess.run([sys.executable, "-c", code, path], stdin=file, capture_output=True)
    assert b"would replace an input" in result.stderr
