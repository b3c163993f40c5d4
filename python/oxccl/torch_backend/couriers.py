"""The threads that complete the futures of calls on the CPU."""

import threading
from collections.abc import Callable, Hashable
from queue import SimpleQueue

Errand = Callable[[], None]


class Couriers:
    """One thread for each lane, made on first use.

    A lane's calls end in the order in which they were made. So its thread can block on one after the other, and no
    future is late, however long a call of another lane takes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lanes: dict[Hashable, tuple[threading.Thread, SimpleQueue[Errand | None]]] = {}

    def send(self, lane: Hashable, errand: Errand) -> None:
        with self._lock:
            if lane not in self._lanes:
                new: SimpleQueue[Errand | None] = SimpleQueue()
                self._lanes[lane] = threading.Thread(target=_serve, args=[new], name="oxccl-futures", daemon=True), new
                self._lanes[lane][0].start()
            thread, queue = self._lanes[lane]
        if thread is threading.current_thread():
            # A future's callback has made another call, and may be about to wait for its future, as PowerSGD does.
            errand()
        else:
            queue.put(errand)

    def dismiss(self) -> None:
        """Wait until every errand is done, and end the threads."""
        with self._lock:
            lanes, self._lanes = self._lanes, {}
        for thread, queue in lanes.values():
            queue.put(None)
            if thread is not threading.current_thread():
                thread.join()

    def __del__(self) -> None:
        # torch drops a group that it has aborted without shutting it down.
        for _, queue in self._lanes.values():
            queue.put(None)


def _serve(queue: SimpleQueue[Errand | None]) -> None:
    while errand := queue.get():
        errand()
        # It holds tensors, which should not live until the next one comes.
        del errand
