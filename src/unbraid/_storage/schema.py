"""The keys of a saved fit. A field may be renamed, but its key never changes.

A field that is added needs a default, which files without its key then get. Readers ignore keys
that they do not know.
"""

from typing import Any

from unbraid._results import Candidate, FitResult, FittedCurve
from unbraid._results.curve import ParameterDistribution

# For each record, field name -> key.
_SCHEMAS: dict[type, dict[str, str]] = {
    FitResult: {
        "model": "model",
        "curves": "curves",
        "noise_model": "noise_model",
        "shares_model": "shares_model",
        "outlier_share": "outlier_share",
        "log_likelihood": "log_likelihood",
        "free_parameters": "free_parameters",
        "points": "points",
        "best_params": "best_params",
        "x": "x",
        "y": "y",
        "labels": "labels",
        "probabilities": "probabilities",
        "dropped": "dropped",
        "warnings": "warnings",
        "mixing": "mixing",
        "ranking": "ranking",
        "criterion": "criterion",
        "row_options": "row_options",
        "rss": "rss",
        "is_fully_labelled": "is_fully_labelled",
        "subjects": "subjects",
        "subject_indices": "subject_indices",
        "shared_params": "shared_params",
        "variance_factor": "variance_factor",
    },
    FittedCurve: {
        "name": "name",
        "formula": "formula",
        "params": "params",
        "sd": "sd",
        "share": "share",
        "noise": "noise",
        "origin": "origin",
        "x_range": "x_range",
        "variables": "variables",
        "limits": "limits",
        "bounds": "bounds",
        "distribution": "shape",
        "effective_parameter_count": "effective_parameter_count",
    },
    ParameterDistribution: {
        "origin": "origin",
        "values": "values",
        "covariance_factor": "factor",
        "draws": "draws",
        "degrees_of_freedom": "degrees_of_freedom",
    },
    Candidate: {
        "curves": "curves",
        "free_parameters": "free_parameters",
        "log_likelihood": "log_likelihood",
        "score": "score",
    },
}


def get_stored_keys(record_type: Any) -> dict[str, str]:
    """Return the schema above, or the one that the record declares as ``STORED_KEYS``."""
    schemas = (_SCHEMAS[base] for base in record_type.__mro__ if base in _SCHEMAS)
    return next(schemas, None) or record_type.STORED_KEYS
