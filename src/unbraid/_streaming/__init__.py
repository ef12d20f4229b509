"""Batches of any size: from files, through chunks of complete groups, to tables."""

from unbraid._results.batch_summary import BatchSummary, GroupNote
from unbraid._streaming.batch import fit_streaming
from unbraid._streaming.fitter import Progress
from unbraid._streaming.outputs import OutputPaths
from unbraid._streaming.source import Source, open_source

__all__ = [
    "BatchSummary",
    "GroupNote",
    "OutputPaths",
    "Progress",
    "Source",
    "fit_streaming",
    "open_source",
]
