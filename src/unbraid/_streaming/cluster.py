"""A Dask cluster as an executor. Scheduling and retries are left to Dask."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from distributed import Client, KilledWorker

from unbraid._api.chunks import check_version
from unbraid._core.errors import InputError
from unbraid._core.version import __version__

CONNECT_TIMEOUT_SECONDS = 10.0
WORKER_TIMEOUT_SECONDS = 60.0
POLL_INTERVAL_SECONDS = 1.0
_PENDING_COUNT_RANGE = (4, 128)


@dataclass(frozen=True)
class _Task:
    """A Dask future whose failures are reported as `InputError`."""

    future: Any
    address: str

    def result(self) -> Any:
        try:
            return self.future.result()
        except KilledWorker:
            cause = "Workers crashed repeatedly on one chunk. Check their memory limit and logs"
        except CancelledError, OSError:
            cause = f"Lost the scheduler at {self.address}. Restart it"
        raise InputError(f"{cause}, then run the same command to resume.")

    def cancel(self) -> None:
        # Unlike `Future.cancel`, this does not wait for a scheduler that may be gone.
        self.future.release()


class Cluster:
    def __init__(self, client: Client, address: str) -> None:
        self._client, self._address = client, address
        # Two chunks per worker thread hide the network's latency.
        thread_count = sum(client.nthreads().values())
        self.max_pending_count = int(np.clip(2 * thread_count, *_PENDING_COUNT_RANGE))
        self.has_workers = True
        self.on_worker_change: Callable[[], None] = lambda: None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> _Task:
        return _Task(self._client.submit(function, *arguments, pure=False), self._address)

    def monitor_workers(self, closed: threading.Event) -> None:
        """Keep ``has_workers`` current. Dask itself waits for new workers without any message."""
        while not closed.wait(POLL_INTERVAL_SECONDS):
            with suppress(Exception):  # the tasks report a lost scheduler
                if self.has_workers != bool(self._client.nthreads()):
                    self.has_workers = not self.has_workers
                    self.on_worker_change()


@contextmanager
def connect_cluster(address: str) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs Dask. Run: pip install 'unbraid[cluster]'") from None
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. "
            "Start one with `dask scheduler`, and give its address as tcp://HOST:PORT."
        ) from None
    closed = threading.Event()
    try:
        _check_workers(client, address)
        cluster = Cluster(client, address)
        threading.Thread(target=cluster.monitor_workers, args=(closed,), daemon=True).start()
        yield cluster
    finally:
        closed.set()
        _close_client(client)


def _close_client(client: Client) -> None:
    """Close without the traceback that a reconnecting client logs."""
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        client.close()
    finally:
        logger.disabled = was_disabled


def _check_workers(client: Client, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise InputError(
            f"The scheduler at {address} has no workers. Start one with `dask worker {address}`."
        ) from None
    versions: Any = client.get_versions(packages=["unbraid"])
    hosts = {f"The worker at {worker}": info for worker, info in versions["workers"].items()}
    for host, info in (hosts | {f"The scheduler at {address}": versions["scheduler"]}).items():
        check_version(host, info["packages"].get("unbraid"), __version__)
