"""Tables of estimates with their uncertainty."""

from collections.abc import Mapping

from unbraid._display.blocks import Block, Heading, Table
from unbraid._display.numbers import format_rounded
from unbraid._results.uncertainty import Quantity

UNCERTAINTY_HEADER = ("sd", "95% low", "95% high")


def format_quantity(quantity: Quantity[float]) -> list[str]:
    numbers = quantity.value, quantity.sd, quantity.low, quantity.high
    return [format_rounded(number, quantity.sd) for number in numbers]


def build_quantity_blocks(title: str, quantities: Mapping[str, Quantity[float]]) -> list[Block]:
    rows = [[name, *format_quantity(quantity)] for name, quantity in quantities.items()]
    return [Heading(title), Table(["name", "estimate", *UNCERTAINTY_HEADER], rows)] if rows else []
