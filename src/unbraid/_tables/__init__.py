"""The table reader and writer that all commands use."""

from unbraid._tables.options import ReadOptions
from unbraid._tables.parameters import Parameters, read_parameters
from unbraid._tables.points import TableColumns, append_columns, convert_columns, read_points
from unbraid._tables.read import read_table
from unbraid._tables.roles import Roles
from unbraid._tables.table import Table
from unbraid._tables.times import describe_times
from unbraid._tables.write import check_table_path, write_table

__all__ = [
    "Parameters",
    "ReadOptions",
    "Roles",
    "Table",
    "TableColumns",
    "append_columns",
    "check_table_path",
    "convert_columns",
    "describe_times",
    "read_parameters",
    "read_points",
    "read_table",
    "write_table",
]
