"""Sharing work between joblib workers: processes, threads or a Dask cluster."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

import joblib

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.errors import errors_about, import_extra

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Workers:
    jobs: int | None = None  # None: every core
    scheduler: str | None = None  # a Dask scheduler's address

    @property
    def count(self) -> int:
        return self.jobs or joblib.cpu_count()

    def map(self, function: Callable[[T], R], tasks: Sequence[T], threads: bool = False) -> Iterator[R]:
        """Results in the order in which they finish."""
        with ExitStack() as stack:
            if self.scheduler:
                with errors_about(self.scheduler, ValueError):
                    stack.enter_context(import_extra("distributed", "cluster").Client(self.scheduler))
                config = {"backend": "dask", "n_jobs": -1}
            else:
                config = {"backend": "threading" if threads else "loky", "n_jobs": max(1, min(self.count, len(tasks)))}
                if not threads:
                    config |= {"initializer": _end_with, "initargs": (os.getpid(),)}
            stack.enter_context(joblib.parallel_config(**config))
            dispatch = "all" if self.scheduler else "2*n_jobs"  # a cluster may grow while it works
            parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1, pre_dispatch=dispatch)
            try:
                yield from parallel(joblib.delayed(function)(task) for task in tasks)
            except BrokenProcessPool as error:
                raise SmarthomeError(
                    "a worker was killed, perhaps for lack of memory. Repeat the command with fewer --jobs; "
                    "finished work is kept"
                ) from error


def _end_with(parent: int) -> None:
    """A worker whose command was killed must not go on writing into a set that it no longer holds."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
