"""Batches from files: chunking, spilling to disk, checkpoints and output tables."""

import errno
import io
import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from batches import FAILING_GROUP, GROUP_COUNT, OPTIONS, generate_batch, run_batch, use_small_chunks
from polars.testing import assert_frame_equal

import unbraid
from unbraid import InputError
from unbraid._cli.fit.single import build_row_columns
from unbraid._streaming import OutputPaths, fit_streaming, open_source, outputs, source
from unbraid._tables import ReadOptions, delimited, read, write_table

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")
DATA = generate_batch()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The result of fitting the batch in memory, as one chunk."""
    directory = tmp_path_factory.mktemp("reference")
    DATA.write_csv(directory / "data.csv")
    return run_batch(directory / "data.csv", directory / "out")


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The same batch, with size limits that force many blocks, chunks and output parts."""
    use_small_chunks(monkeypatch)
    monkeypatch.setattr(source, "HELD_ROWS", 100)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**14)
    monkeypatch.setattr(read, "BLOCK_CELLS", 1500)
    monkeypatch.setattr(outputs, "_MAX_BUFFERED_ROWS", 10)
    DATA.write_csv(tmp_path / "data.csv")
    return tmp_path / "data.csv"


def parse_table(text):
    return pl.read_csv(text.encode(), schema_overrides={"note": pl.String})


def make_interrupting_callback(group_count):
    def raise_at_group_count(state):
        if state.stage == "fitting" and state.done >= group_count:
            raise InputError("stopped")

    return raise_at_group_count


def test_output_tables_match_fit_groups(reference):
    params, points, details = map(parse_table, reference[1])
    fits = unbraid.fit_groups(DATA["x"], DATA["y"], DATA["group_id"], "line", **OPTIONS)
    assert_frame_equal(params, fits.table(), check_exact=True)
    assert params["group_id"].equals(DATA["group_id"].unique(maintain_order=True))
    assert_frame_equal(points.drop("curve", "probability"), DATA, check_exact=True)
    curves = [None if label < 0 else f"line{label + 1}" for label in fits.labels]
    assert points["curve"].to_list() == curves
    np.testing.assert_array_equal(points["probability"], fits.probability)
    fitted = details.filter(status="ok")
    np.testing.assert_array_equal(fitted["sd"], fits.sd[~np.isnan(fits.sd)])
    assert details.filter(pl.col("status") != "ok")["group_id"].to_list() == [FAILING_GROUP]


def test_group_result_matches_single_fit(reference):
    params, points, _ = map(parse_table, reference[1])
    group_rows = points.filter(group_id="g03")
    fit = unbraid.fit(group_rows["x"], group_rows["y"], "line", **OPTIONS)
    assert params.filter(group_id="g03").row(0)[1:] == tuple(fit.params.values())
    assert_frame_equal(
        group_rows.select("curve", "probability"), pl.DataFrame(build_row_columns(fit))
    )


def test_summary_counts_rows_and_ranks_groups(reference):
    summary, fits = reference[0], reference[0].fits
    assert (summary.groups, summary.rows) == (GROUP_COUNT, len(DATA))
    assert (summary.dropped, summary.failed) == (DATA["y"].null_count(), 1)
    assert [group for group, _ in summary.failures] == [FAILING_GROUP]
    mean_log_likelihood = fits.log_likelihood / fits.points
    fitted = [index for index, status in enumerate(fits.status) if status == "ok"]
    fitted.sort(key=lambda index: (not fits.warnings[index], mean_log_likelihood[index]))
    assert [note.group for note in summary.worst] == [fits.groups[i] for i in fitted[:10]]
    assert summary.worst[0].fit.params == fits[summary.worst[0].group].params


@pytest.mark.parametrize("workers", [1, 3])
def test_streamed_output_matches_in_memory_output(reference, data, tmp_path, workers):
    states = []
    summary, texts = run_batch(data, tmp_path / "out", workers=workers, progress=states.append)
    assert open_source(data).is_streamed
    assert texts == reference[1]
    assert [note.group for note in summary.worst] == [note.group for note in reference[0].worst]
    assert len(list((tmp_path / "out").iterdir())) == 3
    counts = [state.done for state in states if state.stage == "fitting"]
    assert counts == sorted(counts) and counts[-1] == GROUP_COUNT
    assert list(dict.fromkeys(s.stage for s in states)) == ["reading", "fitting", "writing"]


def test_groups_may_span_files_of_any_format(reference, data, tmp_path):
    (tmp_path / "in").mkdir()
    for part, name in zip(DATA.iter_slices(700), ["a.parquet", "b.tsv", "c.xlsx"], strict=True):
        write_table(part, tmp_path / "in" / name)
    assert run_batch(tmp_path / "in", tmp_path / "out")[1] == reference[1]


def test_standard_input_is_buffered_and_chunk_results_are_concatenated(
    reference, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.read_bytes())))
    summary, texts = run_batch("-", tmp_path / "out")
    assert texts == reference[1]
    expected = unbraid.fit_groups(DATA["x"], DATA["y"], DATA["group_id"], "line", **OPTIONS)
    for field in "groups", "estimates", "high", "status", "labels", "probability":
        np.testing.assert_array_equal(getattr(summary.fits, field), getattr(expected, field))
    assert summary.fits["g33"].params == expected["g33"].params


def test_streaming_supports_weights_dates_and_null_group_ids(data, tmp_path):
    days = pl.datetime(2024, 1, 1) + pl.duration(seconds=(pl.col("x") * 86400).cast(int))
    group_index = pl.col("group_id").str.slice(1).cast(int)
    frame = DATA.with_columns(
        x=days, group_id=pl.when(group_index != 5).then(group_index), n=group_index % 3 + 1
    )
    frame.write_parquet(tmp_path / "data.parquet")
    input_source = open_source(tmp_path / "data.parquet", ReadOptions(weights="n"))
    paths = OutputPaths(tmp_path / "params.parquet", tmp_path / "points.parquet")
    summary = fit_streaming(input_source, "line", OPTIONS, paths)
    grouped_rows = frame.drop_nulls("group_id")
    x = (grouped_rows["x"].dt.epoch("s") - 1_704_067_200).to_numpy() / 86400
    fits = unbraid.fit_groups(
        x, grouped_rows["y"], grouped_rows["group_id"], "line", weights=grouped_rows["n"], **OPTIONS
    )
    assert_frame_equal(pl.read_parquet(paths.params), fits.table(), check_exact=True)
    assert summary.dropped == len(frame) - len(frame.drop_nulls())
    points = pl.read_parquet(paths.points)
    assert_frame_equal(points.drop("curve", "probability"), frame)
    assert points.filter(pl.col("group_id").is_null())["curve"].count() == 0


def test_interrupted_run_resumes(reference, data, tmp_path):
    with pytest.raises(InputError, match="stopped"):
        run_batch(data, tmp_path / "out", workers=1, progress=make_interrupting_callback(18))
    assert not list((tmp_path / "out").glob("*.csv"))
    checkpoint_paths = sorted((tmp_path / "out").glob(".*/*.npz"))
    checkpoint_paths[0].write_bytes(checkpoint_paths[0].read_bytes()[:-40])
    summary, texts = run_batch(data, tmp_path / "out", workers=2)
    assert summary.resumed == 4 * (len(checkpoint_paths) - 1) >= 12
    assert texts == reference[1]
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize("change", ["values", "options", "curves"])
def test_changed_input_invalidates_checkpoints(data, tmp_path, change):
    with pytest.raises(InputError, match="stopped"):
        run_batch(data, tmp_path / "out", workers=1, progress=make_interrupting_callback(18))
    curves = "a*x + b" if change == "curves" else "line"
    options = OPTIONS | {"noise": "separate"} if change == "options" else OPTIONS
    if change == "values":  # preserve the file's size and modification time
        stat = data.stat()
        data.write_text(data.read_text().replace("x,y", "y,x"))
        os.utime(data, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    summary, texts = run_batch(data, tmp_path / "out", curves, options)
    assert summary.resumed == 0
    assert texts == run_batch(data, tmp_path / "fresh", curves, options)[1]


def test_run_resumes_after_full_disk(reference, data, tmp_path, monkeypatch):
    append = outputs.TableBuffer.append

    def raise_disk_full(buffer, frame):
        if "probability" in frame.columns:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        append(buffer, frame)

    with monkeypatch.context() as patched:
        patched.setattr(outputs.TableBuffer, "append", raise_disk_full)
        with pytest.raises(InputError, match=r"No space left.*resume"):
            run_batch(data, tmp_path / "out")
    assert not list((tmp_path / "out").glob("*.csv"))
    summary, texts = run_batch(data, tmp_path / "out")
    assert (summary.resumed, texts) == (GROUP_COUNT, reference[1])


def test_input_modified_during_run_is_rejected(data, tmp_path):
    def append_row(state):
        if state.stage == "fitting" and state.done == 0:
            data.write_text(DATA.write_csv() + "g00,1,2,\n")

    with pytest.raises(InputError, match="changed during the run"):
        run_batch(data, tmp_path / "out", progress=append_row)


def test_two_runs_cannot_share_an_output(reference, data, tmp_path):
    def start_concurrent_run(state):
        if state.stage == "writing":
            with pytest.raises(InputError, match="Another run is writing"):
                run_batch(data, tmp_path / "out")

    assert run_batch(data, tmp_path / "out", progress=start_concurrent_run)[1] == reference[1]


def test_invalid_cell_in_last_block_is_reported_without_output(data, tmp_path):
    data.write_text(data.read_text() + "g00,1,oops,\n")
    with pytest.raises(InputError, match=f"row {len(DATA) + 2}: column y holds 'oops'"):
        run_batch(data, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_invalid_row_option_is_reported_with_its_input_index(data):
    DATA.with_columns(n=np.where(np.arange(len(DATA)) == 1500, -2, 1)).write_csv(data)
    with pytest.raises(InputError, match="weights is -2 at index 1500"):
        fit_streaming(open_source(data, ReadOptions(weights="n")), "line")
    DATA.with_columns(s=pl.when(pl.int_range(len(DATA)) != 1500).then(1)).write_csv(data)
    with pytest.raises(InputError, match="empty cell at index 1500"):
        fit_streaming(open_source(data, ReadOptions(subjects="s")), "line")


# The command, made to stall in its fifth chunk so that the signal always arrives mid-run. A chunk
# is identified by its rows in reading order, so the blocks are those of the `data` fixture.
STALLING_COMMAND = """
import sys, time
from unbraid._cli import main
from unbraid._streaming import job, partition, source
from unbraid._tables import delimited

partition.CHUNK_GROUPS, delimited.BLOCK_BYTES, source.HELD_ROWS = (4, 4), 2**14, 100
fit_in_memory, calls = job.fit_in_memory, []

def stall(*arguments, **options):
    calls.append(None)
    if len(calls) == 5:
        print("stalled", flush=True)
        time.sleep(600)
    return fit_in_memory(*arguments, **options)

job.fit_in_memory = stall
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(("signal_name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_command_resumes_after_a_signal(reference, data, tmp_path, signal_name, status):
    (tmp_path / "out").mkdir()
    flags = "--curve line -k 2 --noise shared --shares constant --no-outliers --workers 1"
    flags += " --points points.csv"
    command = [
        sys.executable,
        "-c",
        STALLING_COMMAND,
        "fit",
        data,
        *flags.split(),
        "-o",
        "params.csv",
    ]
    with subprocess.Popen(command, cwd=tmp_path / "out", stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"stalled\n"
            process.send_signal(getattr(signal, signal_name))
            assert process.wait(60) == status
        finally:
            process.kill()
    assert not (tmp_path / "out" / "params.csv").exists()
    summary, texts = run_batch(data, tmp_path / "out", ["line"], OPTIONS | {"seed": 0})
    assert (summary.resumed, texts) == (16, reference[1])
