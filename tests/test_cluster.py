"""A real Dask cluster, with its scheduler, workers and dashboard all on 127.0.0.1."""

import logging
import os
import socket
import subprocess
import sys

import numpy as np
import polars as pl
import psutil
import pytest
from batches import OPTIONS, generate_batch, run_batch, use_small_chunks

import unbraid
from unbraid import InputError
from unbraid._streaming import OutputPaths, fit_streaming, open_source
from unbraid._streaming import cluster as cluster_module
from unbraid._tables import ReadOptions

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")
DATA = generate_batch()


def start_cluster(worker_count):
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(2) as local_cluster:
        yield local_cluster


@pytest.fixture
def data(tmp_path, monkeypatch):
    use_small_chunks(monkeypatch)
    DATA.write_csv(tmp_path / "data.csv")
    return tmp_path / "data.csv"


def test_cluster_output_matches_local_output(cluster, data, tmp_path):
    _, expected = run_batch(data, tmp_path / "local")
    assert run_batch(data, tmp_path / "out", scheduler=cluster.scheduler_address)[1] == expected
    assert cluster.scheduler.n_tasks >= 10


def test_cluster_supports_row_options_and_derived_quantities(cluster, data, tmp_path):
    DATA.with_columns(s=pl.format("{}-{}", "group_id", pl.col("y") > 0).fill_null("s")).write_csv(
        data
    )
    options = OPTIONS | {"family": "student_t", "order": "share"}
    tables = []
    for scheduler in None, cluster.scheduler_address:
        source = open_source(data, ReadOptions(subjects="s"))
        paths = OutputPaths(tmp_path / "p.csv")
        derive = {"gap": "line2.slope - line1.slope"}
        fit_streaming(source, "line", options, paths, scheduler=scheduler, derive=derive)
        tables.append(pl.read_csv(paths.params))
    assert tables[0].equals(tables[1])
    assert tables[1]["gap"].abs().median() == pytest.approx(3, abs=0.05)


def test_client_is_accepted_as_executor(cluster):
    batch = (DATA["x"], DATA["y"], DATA["group_id"], "line")
    with distributed.Client(cluster, set_as_default=False) as client:
        remote = unbraid.fit_groups(*batch, executor=client, **OPTIONS)
    np.testing.assert_array_equal(remote.estimates, unbraid.fit_groups(*batch, **OPTIONS).estimates)


def test_invalid_option_raises_before_any_task(cluster, data, tmp_path):
    with pytest.raises(InputError, match="fix names 'q'"):
        run_batch(
            data, tmp_path / "out", "line", {"fix": {"q": 1}}, scheduler=cluster.scheduler_address
        )


def test_killed_worker_does_not_change_output(cluster, data, tmp_path):
    _, expected = run_batch(data, tmp_path / "local")
    processes_to_kill = [psutil.Process(next(iter(cluster.workers.values())).pid)]

    def kill_worker(state):
        if state.stage == "fitting" and state.done and processes_to_kill:
            processes_to_kill.pop().kill()

    _, texts = run_batch(
        data, tmp_path / "out", scheduler=cluster.scheduler_address, progress=kill_worker
    )
    assert not processes_to_kill and texts == expected


def test_progress_reports_waiting_while_cluster_has_no_workers(data, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "POLL_INTERVAL_SECONDS", 0.05)
    _, expected = run_batch(data, tmp_path / "local")
    with start_cluster(1) as temporary_cluster:
        (nanny,), states = temporary_cluster.workers.values(), []

        def kill_worker_once(state):
            if state.stage == "fitting":
                if not states:
                    psutil.Process(nanny.pid).kill()  # the nanny starts another
                states.append(state.is_waiting)

        address = temporary_cluster.scheduler_address
        _, texts = run_batch(data, tmp_path / "out", scheduler=address, progress=kill_worker_once)
    assert (any(states), states[-1], texts) == (True, False, expected)


def test_lost_scheduler_is_reported_and_run_resumes(data, tmp_path):
    _, expected = run_batch(data, tmp_path / "local")
    with start_cluster(1) as temporary_cluster:
        address, running_clusters = temporary_cluster.scheduler_address, [temporary_cluster]

        def stop_scheduler(state):
            if state.stage == "fitting" and state.done and running_clusters:
                running_clusters.pop().close()

        with pytest.raises(InputError, match=f"Lost the scheduler at {address}"):
            run_batch(data, tmp_path / "out", scheduler=address, progress=stop_scheduler)
    summary, texts = run_batch(data, tmp_path / "out")
    assert summary.resumed and texts == expected


def test_cluster_without_compatible_worker_is_rejected(data, tmp_path, monkeypatch):
    old_distribution = tmp_path / "older" / "unbraid-0.0.1.dist-info"
    old_distribution.mkdir(parents=True)
    (old_distribution / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: unbraid\nVersion: 0.0.1\n"
    )
    with start_cluster(0) as empty_cluster:
        address = empty_cluster.scheduler_address
        with monkeypatch.context() as patched, pytest.raises(InputError, match="has no workers"):
            patched.setattr(cluster_module, "WORKER_TIMEOUT_SECONDS", 0.2)
            run_batch(data, tmp_path / "out", scheduler=address)
        flags = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard --no-nanny"
        command = [sys.executable, "-m", "dask", "worker", address, *flags.split()]
        environment = os.environ | {"PYTHONPATH": str(old_distribution.parent)}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as worker:
            try:
                with pytest.raises(InputError, match=r"worker at tcp://127.* has unbraid 0\.0\.1"):
                    run_batch(data, tmp_path / "out", scheduler=address)
            finally:
                worker.kill()


@pytest.mark.parametrize("scheme", ["tcp", "nonsense"])
def test_unreachable_scheduler_is_reported(data, tmp_path, monkeypatch, scheme):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(InputError, match=f"Cannot reach a Dask scheduler at {address}"):
            run_batch(data, tmp_path / "out", scheduler=address)


def test_missing_extra_is_reported(data):
    code = "import sys; sys.modules['distributed'] = None; import unbraid._cli as c; c.main()"
    command = [sys.executable, "-c", code, "fit", data, "--curve", "line", "--scheduler", "unused"]
    assert "unbraid[cluster]" in subprocess.run(command, capture_output=True, text=True).stderr
