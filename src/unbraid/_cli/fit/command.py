"""The entry point of ``unbraid fit``."""

from typing import Annotated

from unbraid._cli.fit.flags import ColumnFlags, HeldOutFlags, ModelFlags, OutputFlags
from unbraid._cli.flags import RUNNING, TablePath, define_flag
from unbraid._cli.terminal import print_notes
from unbraid._core.errors import InputError
lazy from unbraid._cli.files import check_paths, plan_reading
lazy from unbraid._cli.fit.batch import run_batch
lazy from unbraid._cli.fit.request import FitRequest
lazy from unbraid._cli.fit.single import run_single
lazy from unbraid._cli.values import parse_definitions
lazy from unbraid._streaming import open_source


def run_fit(
    data: TablePath,
    /,
    *,
    model: ModelFlags = ModelFlags(),  # noqa: B008
    columns: ColumnFlags = ColumnFlags(),  # noqa: B008
    held_out: HeldOutFlags = HeldOutFlags(),  # noqa: B008
    outputs: OutputFlags = OutputFlags(),  # noqa: B008
    seed: Annotated[int, define_flag("N", RUNNING)] = 0,
    workers: Annotated[int | None, define_flag("N", RUNNING)] = None,
    scheduler: Annotated[str | None, define_flag("ADDRESS", RUNNING)] = None,
) -> int:
    """Separate the curves in a table of points.

    Built-in curves:
      constant line quadratic cubic poly(N) exp log sine power logistic
      saturation hill gompertz peak lorentzian voigt hinge

    Examples:
      unbraid fit data.csv --curve line -k 2 --plot fit.png --report fit.html
      unbraid fit wind.xlsx --x speed --y power --curve logistic --curve constant
      unbraid fit decay.csv --curve "a*exp(-x/tau)" --derive "half_life=log(2)*tau"
      unbraid fit spectrum.csv --curve peak --curve peak --curve line --sum
      unbraid fit visits.csv --subject patient --curve line -k auto
      unbraid fit train.csv --curve line -k auto --validation val.csv --test test.csv
      unbraid fit plate.csv --group sample --curve hill --shared-param top
      unbraid fit fleet.parquet --group turbine --curve logistic -o params.csv

    Parameters
    ----------
    data
        A table (CSV, TSV, text, Excel, ODS, Parquet), a directory of them, or - for standard input.
    seed
        Of the search. The same seed gives the same result; the default is 0.
    workers
        The number of cores to use. By default, all.
    scheduler
        Fit the groups on this Dask cluster.
    """
    curves, options = model.load_curves(), model.parse_options() | {"seed": seed}
    expressions, pair = parse_definitions(outputs.derive), outputs.parse_pair()
    held_out.check_combinations()
    check_paths(
        [data, model.model, held_out.validation, held_out.test],
        tables=outputs.tables,
        figures=outputs.figures,
        others=[outputs.save, outputs.report],
        prints_json=outputs.json,
    )
    read_options, variables = plan_reading(curves, columns, model.share_variable)
    fitted_curves = model.build_sum() if model.sum else curves
    source = open_source(data, read_options, variables=variables)
    print_notes(*source.notes)
    request = FitRequest(
        data, source, read_options, fitted_curves, options, expressions, held_out, outputs, workers
    )
    if source.is_grouped:
        return run_batch(request, scheduler)
    if scheduler is not None:
        raise InputError("--scheduler distributes groups, but the data have none. Add --group COL.")
    if model.shared_param:
        raise InputError(
            "--shared-param is for groups, but the data have none. Add --group COL, or use --tie "
            "to share a parameter between curves."
        )
    return run_single(request, pair)
