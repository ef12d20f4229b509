"""``unbraid fit`` on a batch of groups."""

from dataclasses import asdict

from unbraid._cli.fit.records import build_batch_record, describe_source, refit_groups
from unbraid._cli.fit.request import FitRequest
from unbraid._cli.progress import show_progress
from unbraid._cli.terminal import (
    EXIT_SOME_GROUPS_FAILED,
    print_blocks,
    print_json,
    print_notes,
    print_warnings,
)
from unbraid._core.errors import InputError
from unbraid._display.batch import build_batch_blocks, build_run_overview
from unbraid._display.numbers import format_count
from unbraid._storage.saved_fit import write_fits
from unbraid._streaming import BatchSummary, OutputPaths, fit_streaming
lazy from unbraid._cli.fit.figures import draw_batch

_MAX_PRINTED_GROUPS = 20


def run_batch(request: FitRequest, scheduler: str | None) -> int:
    _check_flags(request, scheduler)
    outputs, summary = request.outputs, _fit_batch(request, scheduler)
    overview = build_run_overview(summary)
    if outputs.save is not None and summary.fits is not None:
        with show_progress("saving"):
            write_fits(refit_groups(summary.fits), outputs.save, describe_source(request.source))
    if outputs.report or outputs.plot:
        draw_batch(request, summary, overview)
    if outputs.json:
        print_json(build_batch_record(summary, request.expressions))
    if outputs.prints_summary:
        print_blocks(build_batch_blocks(overview, _MAX_PRINTED_GROUPS))
    print_warnings(_build_warnings(request, summary))
    if outputs.output is None and not outputs.json:
        print_notes("To keep every group's parameters, add -o FILE.")
    return EXIT_SOME_GROUPS_FAILED if summary.failed else 0


def _fit_batch(request: FitRequest, scheduler: str | None) -> BatchSummary:
    paths = OutputPaths(*request.outputs.tables)
    try:
        with show_progress("fitting") as state:
            return fit_streaming(
                request.source,
                request.curves,
                options=request.options,
                outputs=paths,
                workers=request.workers,
                scheduler=scheduler,
                progress=lambda progress: state.update(**asdict(progress)),
                derive=request.expressions,
            )
    except KeyboardInterrupt:
        if paths.first_file is not None:
            print_notes("Completed chunks of groups are kept. Run the same command to resume.")
        raise


def _check_flags(request: FitRequest, scheduler: str | None) -> None:
    outputs, is_streamed = request.outputs, request.source.is_streamed
    if request.held_out.has_files:
        raise InputError(
            "--validation and --test are for one data set, but these data have groups. "
            "Fit one group alone."
        )
    if scheduler is not None and "shared_params" in request.options:
        raise InputError(
            "--shared-param cannot be combined with --scheduler: a global fit runs on one "
            "machine's cores. Drop one of the two."
        )
    if request.held_out.bootstrap is not None:
        raise InputError(
            "--bootstrap tests one data set, but these data have groups. Fit one group alone."
        )
    if any(outputs.diagnostics) or outputs.pair:
        raise InputError(
            "--plot-residuals, --plot-posterior, --pair and --plot-ranking draw one data set, but "
            "these data have groups. Use --plot or --report, or fit one group alone."
        )
    if is_streamed and outputs.save is not None:
        raise InputError("These data are too large for --save. Use -o and --details.")
    if is_streamed and not any(outputs.tables):
        raise InputError("These data have too many results to print. Add -o FILE to keep them.")


def _build_warnings(request: FitRequest, summary: BatchSummary) -> list[str]:
    messages = []
    if summary.dropped:
        messages.append(f"{format_count(summary.dropped, 'row')} could not be used.")
    if summary.warned:
        groups = format_count(summary.warned, "group")
        messages.append(f"{groups} had warnings; --details FILE lists them.")
    if summary.failed:
        group, reason = summary.failures[0]
        messages.append(
            f"{format_count(summary.failed, 'group')} failed, such as {group}: {reason}"
        )
    for name in request.expressions:
        if summary.failed < summary.groups and not summary.sample[name].count():
            messages.append(f"--derive {name} is undefined in every group. Check its formula.")
    return messages
