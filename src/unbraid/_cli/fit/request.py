"""The resolved arguments of ``unbraid fit``."""

from typing import Any, NamedTuple

from unbraid._cli.fit.flags import HeldOutFlags, OutputFlags
from unbraid._model import Curve, Model
from unbraid._streaming import Source
from unbraid._tables import ReadOptions


class FitRequest(NamedTuple):
    data_path: str
    source: Source
    read_options: ReadOptions
    curves: Model | Curve | list[str] | None
    options: dict[str, Any]  # keywords of `fit`
    expressions: dict[str, str]  # of the derived quantities, by name
    held_out: HeldOutFlags
    outputs: OutputFlags
    workers: int | None
