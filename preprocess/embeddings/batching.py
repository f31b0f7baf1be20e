"""One batch from the clips of many threads, since a single clip leaves a GPU mostly idle."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

import numpy as np


class SharedBatches:
    """Whichever thread gets the network next also runs the frames that others have queued meanwhile."""

    def __init__(self, network: Callable[[np.ndarray], np.ndarray]) -> None:
        self._network, self._running = network, threading.Lock()
        self._waiting: SimpleQueue[tuple[np.ndarray, Future[np.ndarray]]] = SimpleQueue()

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        result: Future[np.ndarray] = Future()
        self._waiting.put((frames, result))
        with self._running:
            if not result.done():
                self._run_waiting()
        return result.result()

    def _run_waiting(self) -> None:
        clips, results = zip(*(self._waiting.get() for _ in range(self._waiting.qsize())))
        try:
            features = self._network(np.concatenate(clips))
        except BaseException as error:
            for result in results:
                result.set_exception(error)
            return
        for result, own in zip(results, np.split(features, np.cumsum([len(clip) for clip in clips])[:-1])):
            result.set_result(own)
