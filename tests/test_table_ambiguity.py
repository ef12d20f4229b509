"""Input with more than one interpretation is read correctly, or raises an error with the remedy."""

import base64
import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from unbraid import InputError
from unbraid._tables import ReadOptions, Roles, read_parameters, read_points, write_table

pytest_plugins = ["table_files"]


@pytest.fixture
def write_workbook(tmp_path):
    def write(rows):
        options = {"default_date_format": "dd/mm/yyyy"}
        with xlsxwriter.Workbook(tmp_path / "data.xlsx", options) as book:
            sheet = book.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        return tmp_path / "data.xlsx"

    return write


def get_pairs(points):
    return list(zip(points.x.tolist(), points.y.tolist(), strict=True))


def test_name_with_another_unit_does_not_match(write_file):
    path = write_file("x,ln(a)\n1,2\n")
    assert read_points(path, ReadOptions(y="ln")).y_name == "ln(a)"
    with pytest.raises(InputError, match=r"ln\(b\).*ln\(a\)"):
        read_points(path, ReadOptions(y="ln(b)"))


@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions(x=("time",))])
def test_files_of_a_directory_must_agree_in_unit(write_file, options):
    write_file("Time (s),y\n1,2\n", "in/a.csv")
    with pytest.raises(InputError, match=r"Time \(s\).*Time \(min\)"):
        read_points(write_file("Time (min),y\n1,2\n", "in/b.csv").parent, options)


@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions(y="signal"), ReadOptions(y="2")])
def test_new_data_must_agree_in_unit_with_fitted_data(write_file, options):
    reference = Roles({"x": "t"}, "Signal (mV)")
    with pytest.raises(InputError, match=r"Signal \(V\).*Signal \(mV\)"):
        read_points(write_file("t,Signal (V)\n1,2\n"), options, reference=reference, need_y=False)


def test_reference_selects_columns_by_name(write_file):
    reference = Roles({"x": "t"}, "v", per_point={"trials": "n", "subjects": "absent"})
    points = read_points(write_file("n,v,t\n9,2,1\n"), reference=reference)
    assert (get_pairs(points), list(points.per_point)) == ([(1, 2)], ["trials"])


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_partition_directories_become_a_column(tmp_path, extension):
    for name in "01", "a%2Fb", "__HIVE_DEFAULT_PARTITION__":
        (tmp_path / f"group_id={name}").mkdir()
        write_table({"x": [1.0], "y": [2.0]}, tmp_path / f"group_id={name}" / f"0.{extension}")
    assert read_points(tmp_path).groups.tolist() == ["01", "", "a/b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1;950\n2;1.900\n3;2.850\n", "row 3.*'1.900'.*--decimal"),
        ("x;y\n1;950\n2;1,900\n3;2,850\n", "row 3.*'1,900'.*--decimal"),
        ("x\ty\n1\t950\n2\t1.900\n3\t2.850\n", "row 3.*'1.900'.*--decimal"),
        ("x;y\n" + "1;950\n" * 200 + "2;1.234\n", "row 202.*--decimal"),
        ('group_id,x,y\n1.10,1,"1,000"\n', "row 2.*'1,000'.*--decimal"),
        ("x,y\n1,1,250\n2,2,500\n3,3,750\n", "row 2.* has 3 cells"),
        ("x;y\n1;10;5\n2;20;6\n3;30;7\n", "row 2.* has 3 cells"),
        ("id,x,y\na,1,2\nb,2,3\nMean,1.5,2.5\nSpread,1,1\n", r"row 4 \('Mean'\) is a summary"),
        ("conc,signal\n<LOD,<LOD\n2,0.1\n3,0.2\n", "row 2: column conc holds '<LOD'"),
        ("x,y\n24-03-01,1\n24-03-02,2\n", "--date-format .*%y-%m-%d"),
        ("x,y\n24/03/01,1\n24/03/02,2\n", "--date-format .*%y/%m/%d"),
        ("x,y\n28/02/24,1\n30/02/24,2\n", "row 3.*--date-format"),
        ("x,y\n28/02/55,1\n28/02/45,2\n", "century.*--date-format"),
        ("x,y\nJan-24,1\nFeb-24,2\n", "row 2.*--date-format"),
        ("x,y\n23:55,1\n00:05,2\n", "--date-format"),
        ("x,y\n23:55:00,1\n00:05:00,2\n", "row 3.*next day.*--date-format"),
        ("x,y\n05:30,1\n12:10,2\n", "--date-format .*%M:%S"),
    ],
)
def test_ambiguous_content_raises_error_with_remedy(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_points(write_file(content))


@pytest.mark.parametrize(
    ("cells", "date_format", "expected", "origin"),
    [
        (["24-03-01", "24-03-09"], "%y-%m-%d", [0, 8 * 86400], "2024-03-01"),
        (["31/12/69", "31/12/71"], None, [0, 730 * 86400], "1969-12-31"),
        (["Jan 2024", "March 2024"], None, [0, 60 * 86400], "2024-01-01"),
        (["05:30", "75:00.5", "1:20:00"], "%M:%S", [330, 4500.5, 4800], "1970-01-01"),
        (["05:30", "23:00"], "%H:%M", [19800, 82800], "1970-01-01"),
        (["0530", "2300"], "%H%M", [19800, 82800], "1970-01-01"),
        (["23:55:00", "00:05:00"], "%T", [86100, 300], "1970-01-01"),
        (["23:55:00", "24:05:00"], None, [86100, 86700], "1970-01-01"),
    ],
)
def test_times_are_converted_in_fitted_and_new_data(
    write_file, cells, date_format, expected, origin
):
    path = write_file("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    points = read_points(path, ReadOptions(date_format=date_format, time_unit="seconds"))
    assert (points.x.tolist(), points.times["x"]["origin"][:10]) == (expected, origin)
    assert read_points(path, times=points.times).x.tolist() == expected


@pytest.mark.parametrize("dtype", [pl.Duration("ns"), pl.Datetime("ns")])
def test_nanoseconds_are_preserved(tmp_path, dtype):
    write_table(
        {"x": pl.Series([5, 250, 1001]).cast(dtype), "y": [1, 2, 3]}, tmp_path / "a.parquet"
    )
    np.testing.assert_allclose(read_points(tmp_path / "a.parquet").x, [5e-9, 250e-9, 1001e-9])


@pytest.mark.parametrize(
    ("content", "decimal", "x", "y"),
    [
        ("volts\n1002,5\n1008,75\n", None, [1002.5, 1008.75], None),
        ("Sensor voltage\n1.5\n2.5\n", None, [1.5, 2.5], None),
        ("Sensor voltage\n1,5\n2,5\n", None, [1.5, 2.5], None),
        ("Voltage, raw\n1.5\n2.5\n", None, [1.5, 2.5], None),
        ("volts\n1 002\n1 008\n", None, [1002, 1008], None),
        ("1002,5\n1008,75\n", "comma", [1002.5, 1008.75], None),
        ("1002,5\n1008,75\n", "point", [1002, 1008], [5, 75]),
        ("t,v\n1002,5\n1008,75\n", None, [1002, 1008], [5, 75]),
        ("when\n2024-01-01 12:00\n2024-01-09 00:00\n", None, [0.5, 8], None),
    ],
)
def test_single_column_is_not_split(write_file, content, decimal, x, y):
    points = read_points(write_file(content), ReadOptions(decimal=decimal), need_y=False)
    assert (points.x.tolist(), None if points.y is None else points.y.tolist()) == (x, y)


def test_headerless_number_or_pair_requires_decimal_option(write_file):
    with pytest.raises(InputError, match=r"'1002,5'.*--decimal"):
        read_points(write_file("1002,5\n1008,75\n"), need_y=False)


def test_only_y_is_read_without_variables(write_file):
    points = read_points(write_file("signal\n1,5\n2,5\n"), variables=())
    assert (points.variables, points.y.tolist()) == ({}, [1.5, 2.5])


FOOTERS = [
    "Mean,2.5,5.05\nSD,1.29,2.6\n",
    "N,3,3\nAverage:,2,3\nStd. dev.,1,1\n",
    "Total,6,9\nChecked by the operator,,\n",
    "Total,6,9\n\nChecked,,\n",
    "End of export,,\n",
    "Checked, signed, sealed, delivered\n",
]


@pytest.mark.parametrize("footer", FOOTERS)
def test_footer_is_skipped_with_note(write_file, write_workbook, footer):
    rows = [("id", "x", "y"), ("a", 1, 2), ("b", 2, 3), ("c", 3, 4)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows) + footer
    workbook = write_workbook([*rows, *(line.split(",") for line in footer.splitlines())])
    for path in write_file(text), workbook:
        points = read_points(path)
        assert get_pairs(points) == [(1, 2), (2, 3), (3, 4)]
        assert footer.split(",")[0] in " ".join(points.notes)


@pytest.mark.parametrize("name", ["SD", "Max", "N"])
def test_name_of_a_statistic_without_an_aggregate_is_data(write_file, name):
    assert len(read_points(write_file(f"id,x,y\na,1,2\nb,2,3\n{name},3,4\n")).y) == 3


def test_parameter_table_footer_is_skipped(write_file):
    table = read_parameters(write_file("g,a\nb,1\nc,2\nMean,1.5\nSD,0.7\n"))
    assert table.groups == ("b", "c")


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("conc,signal\nND,ND\n0.5,0.25\n1.5,0.75\n", ("conc", "signal")),
        ("conc,signal\nn.d.,BLQ\n0.5,0.25\n1.5,0.75\n", ("conc", "signal")),
        ("Title,\nm,g\n0.5,0.25\n1.5,0.75\n", ("m", "g")),
        ("t,v,id\n0.5,0.25,a\n1.5,0.75,b\n1,0.5,Mean value\n0.7,0.3,SD\n", ("t", "v")),
        ("<b>volts</b>,<E>\n0.5,0.25\n1.5,0.75\n", ("<b>volts</b>", "<E>")),
        ("0,1\n0.5,0.25\n1.5,0.75\n", ("0", "1")),
        (",0,1\n0,0.5,0.25\n1,1.5,0.75\n", ("0", "1")),
        ('"Time\n(s)","Air\r\ntemperature"\n0.5,0.25\n1.5,0.75\n', ("Time (s)", "Air temperature")),
        ("Time,Temp\ns,°C\n(mean),(max)\n0.5,0.25\n1.5,0.75\n", ("Time", "Temp")),
        ("x,y\nsecond,volt\nSmp,Avg\n0.5,0.25\n1.5,0.75\n", ("x", "y")),
        ("Time (s)  Temp (C)\n0.5  0.25\n1.5  0.75\n", ("Time (s)", "Temp (C)")),
        ("# Time [s] Temp [C]\n0.5 0.25\n1.5 0.75\n", ("Time [s]", "Temp [C]")),
        ("Wind speed   Power out\n0.5 0.25\n1.5 0.75\n", ("Wind speed", "Power out")),
        ("t,v\n0.5,0.25\n1.5,0.75\nEnd of export,\n", ("t", "v")),
    ],
)
def test_header_is_found(write_file, content, names):
    points = read_points(write_file(content))
    assert (*points.x_names, points.y_name) == names
    assert get_pairs(points) == [(0.5, 0.25), (1.5, 0.75)]


def test_default_header_above_integers_is_data_with_note(write_file):
    path = write_file("0,1\n1,0.37\n2,0.14\n")
    assert get_pairs(read_points(path))[0] == (0, 1)
    assert "--x 0 --y 1" in read_points(path).notes[0]
    assert get_pairs(read_points(path, ReadOptions(("0",), "1"))) == [(1, 0.37), (2, 0.14)]


@pytest.mark.parametrize("last_row", [(dt.date(2024, 2, 9), 2.5), ("09.02.2024", "2,5")])
def test_typed_cells_are_independent_of_text_options(write_workbook, last_row):
    path = write_workbook([("x", "y"), (dt.date(2024, 2, 1), 1.234), last_row, ("Remark",)])
    points = read_points(path, ReadOptions(decimal="comma", date_format="%d.%m.%Y"))
    assert get_pairs(points) == [(0, 1.234), (8, 2.5)]


def test_typed_number_among_grouped_text_keeps_its_value(write_workbook, write_file):
    rows = [(1, 1.234), (2, "1.000,5")]
    records = json.dumps([{"x": x, "y": y} for x, y in rows])
    for path in write_workbook([("x", "y"), *rows]), write_file(records, "a.json"):
        assert read_points(path).y.tolist() == [1.234, 1000.5]


def test_formula_without_stored_value_raises_error_only_if_used(write_workbook):
    path = write_workbook([("x", "y", "z"), (1, "=A2*2", 5), (2, "=A3*2", 6)])
    assert read_points(path, ReadOptions(y="z")).y.tolist() == [5, 6]
    with pytest.raises(InputError, match=r"row 2: column y .* formula with no stored value"):
        read_points(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("extension", ["json", "jsonl", "ndjson"])
def test_json_with_nan_and_byte_order_mark(write_file, extension, encoding):
    records = [{"x": 1, "y": float("nan")}, {"y": 2.5, "x": 2}]
    text = json.dumps(records) if extension == "json" else "\r\n".join(map(json.dumps, records))
    points = read_points(write_file(text.encode(encoding), f"a.{extension}"))
    np.testing.assert_array_equal([points.x, points.y], [[1, 2], [np.nan, 2.5]])


def test_invalid_json_is_reported_by_line(write_file):
    with pytest.raises(InputError, match=r"not valid JSON.*line 2"):
        read_points(write_file('{"x": 1, "y": 2}\n{"x": 1 "y": 2}\n', "a.jsonl"))


def test_parquet_with_fixed_offset_zone(tmp_path):
    """polars cannot create this zone, so one of the same length is replaced in the schema."""
    path, times = tmp_path / "a.parquet", pl.Series([0, 4 * 3600 * 10**6])
    frame = pl.DataFrame({"x": times.cast(pl.Datetime("us", "Israel")), "y": [1, 2]})
    frame.write_parquet(path)
    schema = pl.read_parquet_metadata(path)["ARROW:schema"].encode()
    edited = base64.b64encode(base64.b64decode(schema).replace(b"Israel", b"+05:30"))
    assert edited != schema
    path.write_bytes(path.read_bytes().replace(schema, edited))
    points = read_points(path)
    assert (points.x.tolist(), points.times["x"]["kind"]) == ([0, 4], "utc")


def test_extreme_timestamp_in_unused_column(tmp_path):
    extreme = pl.Series([0, 1, 2**62]).cast(pl.Datetime("us"))
    write_table({"t": extreme, "x": [1, 2, 3], "y": [4, 5, 6]}, tmp_path / "a.parquet")
    points = read_points(tmp_path / "a.parquet")
    assert points.y.tolist() == [4, 5, 6]
    for extension in "csv", "xlsx", "json":
        write_table(points.with_columns({}), tmp_path / f"out.{extension}")
        assert read_points(tmp_path / f"out.{extension}").table.get_text("t")[2][:7] == "+148108"


def test_typed_and_text_files_share_group_names(write_file, write_workbook):
    write_workbook([("group_id", "x", "y"), (1.5, 1, 2), (2, 2, 3)])
    directory = write_file("group_id,x,y\n2,3,4\n").parent
    assert read_points(directory).groups.tolist() == ["2", "1.5", "2"]
