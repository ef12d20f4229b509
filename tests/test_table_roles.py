import io

import numpy as np
import pytest

from unbraid import InputError
from unbraid._streaming import open_source
from unbraid._streaming.partition import Partition, unpack_records
from unbraid._tables import ReadOptions, read_points

pytest_plugins = ["table_files"]

CONTENT = (
    "group_id,x,y,n,limit,dx,mouse,age,kind\n"
    "a,1,2,10,,0.1,01,30,\n"
    "b,2,3,20,-1,0.2,1.0,40,-1\n"
    "a,3,4,30,1,0.3,,50,wild type\n"
)
OPTIONS = ReadOptions(
    trials="n",
    censored="limit",
    x_error="dx",
    subjects="mouse",
    labels="kind",
    share_variables=("age",),
)
EXPECTED = {
    "trials": [10, 20, 30],
    "censored": [0, -1, 1],
    "x_error": [0.1, 0.2, 0.3],
    "subjects": ["01", "1.0", None],
    "labels": [None, None, "wild type"],
}


def convert_to_lists(columns):
    return {name: values.tolist() for name, values in columns.items()}


def test_every_role_is_read(write_file):
    points = read_points(write_file(CONTENT), OPTIONS)
    assert convert_to_lists(points.per_point) == EXPECTED
    assert convert_to_lists(points.x) == {"x": [1, 2, 3], "age": [30, 40, 50]}


def test_partition_preserves_every_role_across_blocks(write_file, tmp_path):
    header, *rows = CONTENT.splitlines(keepends=True)
    for index, row in enumerate(rows):
        write_file(header + row, f"{index}.csv")
    partition = Partition(io.BytesIO())
    for block in open_source(tmp_path, OPTIONS).iterate_blocks():
        partition.add_block(block)
    x, per_point = unpack_records(partition.load_chunk(*partition.build_chunks()))
    assert convert_to_lists(per_point) == EXPECTED
    assert convert_to_lists(x) == {"x": [1, 2, 3], "age": [30, 40, 50]}
    assert convert_to_lists(read_points(tmp_path, OPTIONS).per_point) == EXPECTED


def test_integer_labels_are_indices(write_file):
    path = write_file("x,y,k\n1,2,0\n2,3,1.0\n3,4,NA\n4,5,-1\n5,6,\n")
    assert read_points(path, ReadOptions(labels="k")).labels.tolist() == [0, 1, -1, -1, -1]


def test_invalid_censoring_code_is_reported_by_row(write_file):
    with pytest.raises(InputError, match=r"row 3: column c holds '2'.*-1, 0 or 1"):
        read_points(write_file("x,y,c\n1,2,0\n2,3,2\n"), ReadOptions(censored="c"))


def test_replicate_columns_are_stacked_without_empty_cells(write_file):
    path = write_file("dose,r1,r2,r3\n1,10,11,12\n2,,21,\n3,,,\n")
    points = read_points(path, ReadOptions(y=("r1", "r2", "r3")))
    np.testing.assert_array_equal([points.x, points.y], [[1, 1, 1, 2, 3], [10, 11, 12, 21, np.nan]])
    assert points.with_columns({})["replicate"].to_list() == ["r1", "r2", "r3", "r2", "r1"]
