"""Convert dates and times to timestamps, and timestamps to x in a unit from an origin."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple, TypedDict

import numpy as np
import polars as pl

from unbraid._core.errors import InputError
from unbraid._tables.cells import TIME, nullify_missing
from unbraid._tables.numbers import check_cells

_EPOCH = datetime(1970, 1, 1)
_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "years": 31_557_600}
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
# The default unit is the largest in which the range of the data reaches this value.
_MIN_RANGE = {"years": 10, "days": 3, "hours": 3, "minutes": 3}
_YEAR_LAST = ["%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d.%m.", "%d %B ", "%d-%B-", "%B %d, "]
_DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%B %Y", "%B-%Y", "%B %d %Y"),
    *(prefix + year for prefix in _YEAR_LAST for year in ("%Y", "%y")),
    *("%y-%m-%d", "%y/%m/%d", "%y.%m.%d"),
]


class TimeAxis(TypedDict):
    """The conversion of times to numbers, in JSON types so that a saved fit can store it."""

    unit: str
    origin: str
    kind: str  # "date", "utc" (dates with a zone) or "clock" (no date)
    format: str | None


class Timestamps(NamedTuple):
    nanoseconds: pl.Series  # Int128, since 1970, or since 0:00 for kind "clock"
    kind: str
    format: str | None = None


def describe_times(axis: TimeAxis) -> str:
    """For example ``days since 2024-01-01``."""
    date = axis["origin"].removesuffix("T00:00:00").replace("T", " ")
    origin = {"clock": "0:00", "utc": f"{date} UTC"}.get(axis["kind"], date)
    return f"{axis['unit']} since {origin}"


def choose_axis(timestamps: Timestamps, unit: str | None) -> TimeAxis:
    """Set the origin to the start of the first day, hour or minute, so that x is near zero."""
    if unit is not None and unit not in _SECONDS:
        raise InputError(f"--time-unit is {unit!r}; expected one of {', '.join(_SECONDS)}.")
    seconds = [value // 10**9 for value in timestamps.nanoseconds.drop_nulls()] or [0]
    first, last = min(seconds), max(seconds)
    units = (name for name, count in _MIN_RANGE.items() if last - first >= count * _SECONDS[name])
    default_unit = next(units, "seconds")
    step = _SECONDS[{"seconds": "minutes", "minutes": "hours"}.get(default_unit, "days")]
    _, kind, pattern = timestamps
    try:
        origin = _EPOCH + timedelta(seconds=0 if kind == "clock" else first - first % step)
    except OverflowError:
        raise InputError("A date in x is outside the years 1 to 9999. Correct it.") from None
    return TimeAxis(unit=unit or default_unit, origin=origin.isoformat(), kind=kind, format=pattern)


def convert_to_axis(timestamps: Timestamps, axis: TimeAxis) -> np.ndarray:
    origin = (datetime.fromisoformat(axis["origin"]) - _EPOCH) // timedelta(microseconds=1)
    # Integer microseconds convert exactly, which the ledger's fingerprints of x depend on.
    values = pl.lit(timestamps.nanoseconds)
    microseconds = (values // 1000 - origin).cast(pl.Float64) + values % 1000 / 1000
    return pl.select(microseconds).to_series().to_numpy() / (_SECONDS[axis["unit"]] * 10**6)


def parse_times(cells: pl.Series, pattern: str | None, axis: TimeAxis | None) -> Timestamps:
    """``pattern`` is the user's format, and ``axis`` that of data read previously."""
    if cells.dtype.is_temporal():
        return convert_temporal(cells)
    cells, previous = nullify_missing(cells), axis["format"] if axis else None
    for candidate in filter(None, [pattern or previous]):
        if not candidate.startswith("%M"):  # polars cannot parse minutes without hours
            parsed = _apply_format(cells, candidate)
            if parsed.null_count() == cells.null_count():
                return convert_temporal(parsed)._replace(format=candidate)
    parts = cells.str.extract_groups(TIME).struct.unnest()
    has_date, has_zone, is_present = (
        c.is_not_null() for c in (parts["date"], parts["zone"], cells)
    )
    cause = 'which is not a date or time. Correct it, or give --date-format, such as "%d/%m/%Y"'
    check_cells(is_present & ~has_date & parts["hour"].is_null(), cause)
    clock = _compute_clock_time(parts).set(~is_present, None)
    if has_zone.any():
        check_cells(is_present & ~has_zone, "with no time zone, unlike other rows. Add it")
    if not has_date.any():
        pattern = pattern or previous
        if not pattern and not axis:
            _check_clock_times(parts, clock)
        if (pattern or "").startswith("%M"):
            clock = clock.zip_with(
                parts["second"].is_not_null(), pl.select(pl.lit(clock) // 60)[:, 0]
            )
        return Timestamps(clock, "clock", pattern)
    check_cells(is_present & ~has_date, "with no date, unlike other rows. Add it")
    dates = parts["date"]
    if pattern:  # a typed cell among text cells has the ISO format, whatever ``pattern`` is
        days = _apply_format(dates, re.split(r"T?,? *%[HIRT]", pattern)[0] or "%F")
        days = days.fill_null(_apply_format(dates.str.extract(r"^(\d{4}-.*)"), "%F"))
    else:
        pattern = _infer_date_format(dates, previous)
        days = _apply_format(dates, pattern)
    cause = f'which is not a date in the format "{pattern}". Correct it, or give --date-format'
    check_cells(is_present & days.is_null(), cause)
    kind = "utc" if has_zone.any() else "date"
    return Timestamps(convert_temporal(days).nanoseconds + clock, kind, pattern)


def convert_temporal(cells: pl.Series) -> Timestamps:
    cells = cells.cast(pl.Datetime("ms")) if cells.dtype == pl.Date else cells
    factor = _NANOSECONDS[getattr(cells.dtype, "time_unit", "ns")]
    kind = "utc" if getattr(cells.dtype, "time_zone", None) else "date"
    is_clock = cells.dtype in (pl.Time, pl.Duration)
    nanoseconds = pl.select(pl.lit(cells).to_physical().cast(pl.Int128) * factor).to_series()
    return Timestamps(nanoseconds, "clock" if is_clock else kind)


def _apply_format(cells: pl.Series, pattern: str) -> pl.Series:
    try:
        if re.fullmatch(r"([^%]|%\.?\d?[HIMSpfRT])*", pattern):
            return cells.str.to_time(pattern, strict=False)
        parsed = cells.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        raise InputError(f'--date-format "{pattern}" is invalid. Example: "%d/%m/%Y".') from None
    if "%y" not in pattern:  # %Y also accepts the 24 of 01/02/24, as a year of the first century
        return parsed.set((parsed.dt.year() < 100).fill_null(False), None)
    return parsed.dt.offset_by("-100y").zip_with(parsed.dt.year() >= 2050, parsed)


def _compute_clock_time(parts: pl.DataFrame) -> pl.Series:
    """Return the nanoseconds since 0:00 UTC."""
    hour, minute, second = (
        pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second")
    )
    meridiem = pl.col("meridiem").str.to_lowercase()
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    zone = pl.col("zone").str.replace(":", "").str.extract(r"^([+-]\d+)$").str.pad_end(5, "0")
    offset = zone.cast(pl.Int64).fill_null(0)
    offset = offset.sign() * (offset.abs() // 100 * 60 + offset.abs() % 100)
    seconds = (hour * 60 + minute - offset) * 60 + second
    return parts.select((seconds * 1e9).round().cast(pl.Int128)).to_series()


def _check_clock_times(parts: pl.DataFrame, clock: pl.Series) -> None:
    if not parts["second"].count() and not parts["meridiem"].count():
        cause = 'which is ambiguous. Give --date-format "%H:%M" (time of day) or "%M:%S"'
        check_cells(clock.is_not_null(), cause)
    hours = clock.cast(pl.Float64).forward_fill() / 3600e9
    cause = 'which may be on the next day. Add dates, or give --date-format "%T" for time of day'
    check_cells((hours.diff() < -12) & (hours < 24).all(), cause)


def _infer_date_format(dates: pl.Series, previous: str | None) -> str:
    """Return the format that parses the most dates, unless another gives different dates."""
    distinct = dates.drop_nulls().unique(maintain_order=True)
    year = "%Y" if distinct.str.contains(r"\d{4}").any() else "%y"
    parsed = {f: _apply_format(distinct, f).dt.epoch("d") for f in _DATE_FORMATS if year in f}
    ranges = {f: np.ptp(days.to_numpy()) for f, days in parsed.items() if not days.has_nulls()}
    if previous in ranges:
        return previous
    best = min((f for f in parsed if f[:2] != "%y"), key=lambda f: parsed[f].null_count())
    for other, days in ranges.items() if best in ranges else ():
        # With / or . a leading two-digit year is rare, so it competes only with a smaller range.
        if not other.startswith(("%y/", "%y.")) or days < ranges[best]:
            cause = f'which is ambiguous. Give --date-format "{best}" or "{other}"'
            check_cells(
                dates.is_in(distinct.filter(parsed[other] != parsed[best]).to_list()), cause
            )
    if year == "%y" and ranges.get(best, 0) > 50 * 365:
        cause = (
            f'whose century is ambiguous. Use four digits, or --date-format "{best}" (1950–2049)'
        )
        check_cells(dates.is_not_null(), cause)
    return best
