import datetime as dt
import gzip
import io
import json
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unbraid import InputError
from unbraid._tables import (
    ReadOptions,
    delimited,
    describe_times,
    read_parameters,
    read_points,
    read_table,
)

pytest_plugins = ["table_files"]

GROUPS = ["1.1", "1.10", "01", "NA"]
X = [1.0, -2.25, 1.2e-12, 4.0]
Y = [1234.5, 0.125, -17.75, 8.0]
REFERENCE = "group_id,x,y\n1.1,1,1234.5\n1.10,-2.25,0.125\n01,1.2e-12,-17.75\nNA,4,8\n"
HEADER, BODY = REFERENCE.split("\n", 1)
EUROPEAN = "group_id;x;y\n1.1;1;1234,5\n1.10;-2,25;0,125\n01;1,2E-12;-17,75\nNA;4;8\n"
PROPERTY_SETTINGS = settings(
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def assert_equals_reference(points):
    assert (points.groups.tolist(), points.x.tolist(), points.y.tolist()) == (GROUPS, X, Y)


VARIANTS = {
    "reference": REFERENCE,
    "tabs": REFERENCE.replace(",", "\t"),
    "bars": REFERENCE.replace(",", "|"),
    "spaces": REFERENCE.replace(",", " "),
    "aligned": "".join(f"  {line.replace(',', '   ')} \n" for line in REFERENCE.splitlines()),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5"),
    "thousands spaces": EUROPEAN.replace("1234,5", "1\u202f234,5"),
    "thousands commas": REFERENCE.replace("1234.5", '"1,234.5"'),
    "typographic minus": REFERENCE.replace(",-", ",−"),
    "fortran exponent": REFERENCE.replace("e-12", "D-12"),
    "windows line ends": REFERENCE.replace("\n", "\r\n"),
    "old mac line ends": REFERENCE.replace("\n", "\r"),
    "no final line end": REFERENCE.strip(),
    "byte-order mark": REFERENCE.encode("utf-8-sig"),
    "utf-16": REFERENCE.replace(",", "\t").encode("utf-16"),
    "windows-1252": f"Messung bei 20 °C\n{REFERENCE}".encode("cp1252"),
    "gzip": gzip.compress(REFERENCE.encode()),
    "title": f"Run 7, second try\n\n{REFERENCE}",
    "metadata": f"Operator,AB\nPoints,4\nDate,2024-01-05\n,,\n{REFERENCE}",
    "long preamble": "".join(f"setting {i} = on\n" for i in range(400)) + REFERENCE,
    "separator line": f"sep=;\n{EUROPEAN}",
    "comments": f"# made by a logger\n{HEADER}\n# pause, then, more, text\n{BODY}#end\n",
    "commented header": f"# {REFERENCE}",
    "commented row": REFERENCE + "# 01,5,6\n",
    "units": f"{HEADER}\n,s,m/s\n{BODY}",
    "dashes for units": f"{HEADER}\n,-,-\n{BODY}",
    "blank rows": REFERENCE.replace("\n", "\n\n  \n,,\n"),
    "padded": REFERENCE.replace(",", " , "),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in REFERENCE.splitlines()),
    "quoted and padded": REFERENCE.replace(",8", ', "8" '),
    "trailing separators": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "other case": REFERENCE.replace(HEADER, "Group ID,X (s),Y"),
    "total": REFERENCE + "Total,2.75,1224.875\n",
    "footer": REFERENCE + "End of export\n",
    "row names from R": "group_id x y\n"
    + "".join(f'"{i}" {row.replace(",", " ")}\n' for i, row in enumerate(BODY.split(), 1)),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_dialect_variant_equals_reference_file(write_file, content):
    assert_equals_reference(read_points(write_file(content)))


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_result_is_independent_of_block_size(write_file, monkeypatch, content):
    rows = read_table(write_file(content)).row_numbers.tolist()
    monkeypatch.setattr(delimited, "BLOCK_BYTES", max(len(content) - 24, 60) // 4 * 4)
    points = read_points(write_file(content))
    assert_equals_reference(points)
    assert points.table.row_numbers.tolist() == rows[:4]


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2\n3,4.25\n5,6\n",
        "1,5;2\n3;4,25\n5;6\n",
        "1,5 2\n3 4,25\n5 6\n",
        "My data\n1.5, 2\n3, 4.25\n5, 6\n",
        "# time signal\n1.5 2\n3 4.25\n5 6\n",
        "2theta,counts\n1.5,2\n3,4.25\n5,6\n",
        "Wind speed\tPower out\n1.5\t2\n3\t4.25\n5\t6\n",
        "site,t,v\nSite 1,1.5,2\nSite 2,3,4.25\nSite 3,5,6\n",
        ",t,v\n0,1.5,2\n1,3,4.25\n2,5,6\n",
        "y,t\n2,1.5\n4.25,3\n6,5\n",
        't,v,note\n1.5,2,5" pipe\n3,4.25,6" pipe\n5,6,"two\n# lines"\n',
    ],
)
def test_two_numeric_columns_are_inferred_as_x_and_y(write_file, content):
    points = read_points(write_file(content))
    assert (points.x.tolist(), points.y.tolist()) == ([1.5, 3, 5], [2, 4.25, 6])


@pytest.mark.parametrize(
    "name", ["Müller", "Søren µm", "啦拜", "Нору", "#3", "#N/A", "a, b", "Total"]
)
def test_group_names_are_read_verbatim(write_file, name):
    text = f"group_id;x;y\n{name};1;2\n7;3;4\n{name};5;6\n"
    for encoding in "utf-8", "utf-16", "cp1252":
        if encoding != "cp1252" or max(name) < "Ā":
            assert read_points(write_file(text.encode(encoding))).groups.tolist() == [
                name,
                "7",
                name,
            ]


def test_encoding_option_overrides_detection(write_file):
    path = write_file("group_id,x,y\nНору,1,2\n".encode("cp1251"))
    assert "--encoding" in read_points(path).notes[0]
    assert read_points(path, ReadOptions(encoding="cp1251")).groups.tolist() == ["Нору"]


def test_fraction_after_many_integers_is_preserved(write_file):
    assert read_points(write_file("x;y\n" + "1;2\n" * 5000 + "1,5;2\n")).x[-1] == 1.5


def test_missing_values_become_nan_and_keep_their_rows(write_file):
    points = read_points(write_file("x,y\n1,\nNA,2\n#N/A,n/a\n3\n4,5\n"))
    np.testing.assert_array_equal(points.x, [1, np.nan, np.nan, 3, 4])
    np.testing.assert_array_equal(points.y, [np.nan, 2, np.nan, np.nan, 5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nx,y\n1,2\n\n3,4 V\n", "row 6: column y holds '4 V'"),
        ("t,v\n1.5 s,2.5 V\n3,4\n5,6\n7,8\n", "row 2: column t holds '1.5 s'"),
        ("x,y\n1,2\n3,#DIV/0!\n", "row 3: column y holds '#DIV/0!'"),
        ("x,y\n1,2\n3,10²\n", "holds '10²'"),
        ("x,y\n1,2\n1,5,2,5\n", "row 3: '1,5,2,5' has 4 cells"),
        ("x y z\n1 2 3\n4  6\n7 8 9\n", "row 3: '4  6' has 2 cells"),
        ('x,y,n\n1,2,"open\n3,4,a\n', "row 2: .* quotation mark"),
        ("x;y\n1,5;2\n2.5;3\n3,5;4\n", "row 3: column x holds '2.5'"),
        ("x\ty\n1,234\t2\n5\t3\n", "'1,234'.*--decimal"),
        ("x;y\n1.234;2,5\n5;3\n", "'1.234'.*--decimal"),
        ("x;y\n1.234;2\n5,5;3\n", "'1.234'.*--decimal"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "'01/02/2024'.*--date-format"),
        ("x,y\n2024-01-05,1\n2024-02-30,2\n", "row 3: column x holds '2024-02-30'"),
        ("x,y\n2024-01-05T10:00Z,1\n2024-01-05T11:00,2\n", "row 3.*time zone"),
        ("a,b,c\n1,2,3\n", "columns are: a, b, c.*--x COLUMN and --y COLUMN"),
        ("x,y,y\n1,2,3\n", "several columns called y"),
        ("x,y\n", "no rows of data"),
        ("", "no rows of data"),
        (b"PAR1 cut short", "Cannot read"),
        (b"PK\x03\x04 cut short", "as a spreadsheet"),
        (gzip.compress(REFERENCE.encode())[:30], "Cannot read"),
        (REFERENCE.encode("utf-16-le"), "--encoding"),
    ],
)
def test_invalid_content_raises_error_with_cause(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_points(write_file(content))


def test_decimal_option_resolves_ambiguous_mark(write_file):
    path = write_file("x\ty\n1,234\t2\n5\t3\n")
    assert read_points(path, ReadOptions(decimal="point")).x[0] == 1234
    assert read_points(path, ReadOptions(decimal="comma")).x[0] == 1.234


def test_columns_are_selected_by_name_or_position(write_file):
    path = write_file("Site,Speed,Power,err,n,known\na,1,2,0.1,3,\nb,3,4,0.2,1,1\n")
    options = ReadOptions(("SPEED",), "3", "site", "err", "n", "known")
    points = read_points(path, options)
    assert (points.x_names, points.y_name, points.group_name) == (("Speed",), "Power", "Site")
    assert points.y_error.tolist() == [0.1, 0.2]
    assert (points.weights.tolist(), points.labels.tolist()) == ([3, 1], [-1, 1])
    with pytest.raises(InputError, match=r"no column 'wind'.*Site, Speed, Power"):
        read_points(path, ReadOptions(("wind",), "Power"))


@pytest.mark.parametrize(
    ("options", "variables", "expected"),
    [
        (ReadOptions(), ("t", "c"), {"t": 1, "c": 2}),
        (ReadOptions(x=("c", "t")), ("x",), {"c": 2, "t": 1}),
        (ReadOptions(x=("c", "t")), ("t", "c"), {"t": 1, "c": 2}),
        (ReadOptions(x=("c", "t")), ("u", "v"), {"u": 2, "v": 1}),
        (ReadOptions(x=("v=c", "u=t")), ("u", "v"), {"u": 1, "v": 2}),
        (ReadOptions(maybe_variables=("a", "c", "y", "t")), ("x",), {"c": 2, "t": 1}),
    ],
)
def test_columns_are_assigned_to_several_variables(write_file, options, variables, expected):
    points = read_points(write_file("t,c,y\n1,2,3\n"), options, variables=variables)
    assert {name: column[0] for name, column in points.x.items()} == expected


def test_y_may_be_absent_for_prediction(write_file):
    points = read_points(write_file("x\n1,5\n2,5\n"), need_y=False)
    assert (points.x.tolist(), points.y) == ([1.5, 2.5], None)


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_dates_are_converted_relative_to_reported_origin(write_file, pattern):
    days = [0.25, 0.5, 10.75, 33]
    timestamps = [dt.datetime(2024, 1, 28) + dt.timedelta(day) for day in days]
    points = read_points(write_file("when;v\n" + "".join(f"{m:{pattern}};1\n" for m in timestamps)))
    assert points.x.tolist() == days
    assert "x is when, in days since 2024-01-28." in points.notes


@pytest.mark.parametrize(
    ("cells", "options", "x", "description"),
    [
        (["9:00", "13:30:00"], ReadOptions(), [9, 13.5], "hours since 0:00"),
        (["2024-01", "2024-03"], ReadOptions(), [0, 60], "days since 2024-01-01"),
        (
            ["2024-03-31T01:30+01:00", "2024-03-31T03:30+0200", "2024-03-30T22:10-03:30"],
            ReadOptions(),
            [30, 90, 100],
            "minutes since 2024-03-31 UTC",
        ),
        (
            ["01/02/2024", "02/02/2024"],
            ReadOptions(date_format="%d/%m/%Y", time_unit="seconds"),
            [0, 86400],
            "seconds since 2024-02-01",
        ),
        (
            ["20240131", "20240204"],
            ReadOptions(date_format="%Y%m%d"),
            [0, 4],
            "days since 2024-01-31",
        ),
    ],
)
def test_clock_times_zones_and_explicit_formats_are_parsed(
    write_file, cells, options, x, description
):
    points = read_points(write_file("x,y\n" + "".join(f"{cell},1\n" for cell in cells)), options)
    assert (points.x.tolist(), describe_times(points.times["x"])) == (x, description)


def test_second_file_uses_axis_and_date_format_of_first(write_file):
    times = json.loads(
        json.dumps(read_points(write_file("x,y\n20/01/2024,1\n30/01/2024,2\n")).times)
    )
    assert read_points(write_file("x,y\n01/02/2024,1\n"), times=times).x.tolist() == [12]
    assert read_points(write_file("x,y\n2024-01-19 12:00,1\n"), times=times).x.tolist() == [-0.5]
    for content, previous in ("x,y\n45296,1\n", times), ("x,y\n2024-01-05,1\n", {}):
        with pytest.raises(InputError, match="row 2: column x"):
            read_points(write_file(content), times=previous)


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EUROPEAN.encode("utf-16"))))
    assert_equals_reference(read_points("-"))


def test_parquet_keeps_its_types(tmp_path):
    days = [dt.date(2024, 1, 1), None, dt.date(2024, 1, 9)]
    frame = pl.DataFrame({"group_id": [7, 7, 8], "X": days, "y": [1.5, None, 2]})
    frame.write_parquet(tmp_path / "a.parquet")
    points = read_points(tmp_path / "a.parquet")
    assert points.groups.tolist() == ["7", "7", "8"]
    np.testing.assert_array_equal([points.x, points.y], [[0, np.nan, 8], [1.5, np.nan, 2]])


def test_directory_is_concatenated_by_column_name(write_file, tmp_path):
    write_file("\n".join(REFERENCE.splitlines()[:3]), "in/a.csv")
    write_file("Y;X;Group_ID;note\n-17,75;1,2e-12;01;ok\n8;4;NA;\n", "in/b.csv")
    write_file("What these files are.", "in/readme.txt")
    points = read_points(tmp_path / "in")
    assert_equals_reference(points)
    assert points.with_columns({})["note"].to_list() == [None, None, "ok", None]


def test_workbook_sheet_with_data_is_selected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet("Cover").write("A1", "Results")
        sheet = workbook.add_worksheet("Data")
        sheet.write("B1", "Run 7")
        for row_index, row in enumerate(
            [("Group_ID", "x", "y"), *zip(GROUPS, X, Y, strict=True)], 2
        ):
            sheet.write_row(row_index, 1, row)
        sheet = workbook.add_worksheet("Merged")
        date_style = workbook.add_format({"num_format": "dd/mm/yyyy hh:mm"})
        sheet.write_row(0, 0, ["group_id", "day", "v", "bad"])
        sheet.merge_range("A2:A3", 5)
        sheet.write_column("B2", [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 5, 12)], date_style)
        sheet.write_column("C2", [1, 2.5])
        sheet.write_formula("D3", "=1/0", None, "#DIV/0!")
    points = read_points(tmp_path / "a.xlsx")
    assert_equals_reference(points)
    assert "'Data'" in points.notes[0]
    merged = read_points(tmp_path / "a.xlsx", ReadOptions(sheet="merged"))
    assert (merged.groups.tolist(), merged.x.tolist()) == (["5", "5"], [0, 4.5])
    with pytest.raises(InputError, match="row 3: column bad holds '#DIV/0!'"):
        read_points(tmp_path / "a.xlsx", ReadOptions(y="bad", x=("v",), sheet="3"))
    with pytest.raises(InputError, match="Cover, Data, Merged"):
        read_points(tmp_path / "a.xlsx", ReadOptions(sheet="Raw"))


def test_open_document_spreadsheet_is_read(tmp_path):
    def format_cell(value):
        if isinstance(value, float):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'

    rows = [HEADER.split(","), *zip(GROUPS, X, Y, strict=True)]
    body = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", f'<table:table table:name="S">{body}</table:table>')
    assert_equals_reference(read_points(tmp_path / "a.ods"))


@pytest.mark.parametrize(
    "content",
    [
        "group_id,a,B\n1.10,1.5,\nNA,2,3\n",
        "sample,a,B,status\n1.10,1.5,,few points\nNA,2,3,ok\n",
        "a;B;Group_ID\n1,5;;1.10\n2;3;NA\n",
        ",group_id,a,B\n0,1.10,1.5,\n1,NA,2,3\n",
        "group_id,a,B\n1.10,1.5,\nNA,2,3\nTotal,3.5,3\n",
    ],
)
def test_parameter_table_is_read(write_file, content):
    table = read_parameters(write_file(content))
    assert (table.groups, table.names) == (("1.10", "NA"), ("a", "B"))
    np.testing.assert_array_equal(table.values, [[1.5, np.nan], [2, 3]])


def test_parameter_table_has_one_row_per_group(write_file):
    assert read_parameters(write_file("g,a\nb,1\nc,2\nTotal,9\n")).groups[-1] == "Total"
    assert read_parameters(write_file("a,b\n1.5,2\n")).names == ("a", "b")
    with pytest.raises(InputError, match=r"row 3: .* 'b' a second time"):
        read_parameters(write_file("g,a\nb,1\nb,2\n"))


TOKENS = [
    *"xy,;\t|\"# \n\r\n01.5-e:/\0−é'",
    "group_id",
    "NA",
    "2024-01-05",
    "1,5",
    "\n1,2",
    "Total",
]


@settings(PROPERTY_SETTINGS, max_examples=300)
@given(
    st.one_of(
        st.binary(max_size=40),
        st.text(max_size=40),
        st.lists(st.sampled_from(TOKENS), max_size=30).map("".join),
        st.lists(st.sampled_from(TOKENS), max_size=8).map(lambda end: "x,y\n" + "".join(end)),
    ),
    st.sampled_from([read_points, read_parameters]),
)
def test_any_content_returns_result_or_raises_input_error(write_file, content, read):
    try:
        result = read(write_file(content))
    except InputError as error:
        assert "data.csv" in str(error)
    else:
        values = result.y if read is read_points else result.values
        assert values.dtype == np.float64 and len(values)


@settings(PROPERTY_SETTINGS, max_examples=60)
@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False)] * 2), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), (" ", ".")]),
    st.sampled_from(["x{0}y\n", "A title\n\nt{0}v\n", ""]),
)
def test_numbers_round_trip_exactly(write_file, rows, marks, header):
    separator, decimal = marks
    body = "".join(f"{x!r}{separator}{y!r}\n".replace(".", decimal) for x, y in rows)
    points = read_points(write_file(header.format(separator) + body))
    assert list(zip(points.x.tolist(), points.y.tolist(), strict=True)) == rows


@pytest.mark.parametrize("separator", [",", " "])
def test_whitespace_inside_quotes_is_preserved(write_file, separator):
    text = 'group_id|x|y\n"a"" ,\tb \n c"|1|2\n"d" |3|4\n'
    points = read_points(write_file(text.replace("|", separator)))
    assert points.groups.tolist() == ['a" ,\tb \n c', "d"]
