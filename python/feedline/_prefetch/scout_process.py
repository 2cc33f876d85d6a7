"""Starts and ends a scout's process."""

import contextlib
import gc
import os
import signal
import threading
import time
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

from .order import Epoch, PredictedOrder, Progress, random_states
from .outcome import Outcome, ScoutExit
from .sandbox import detach_from_job
from .scout import scout_epoch

# A scout that is told to end has this long to withdraw its hints.
STOP_SECONDS = 0.05


class ScoutProcess:
    """The scout ends with this object, and with the job."""

    def __init__(self, epoch: Epoch, programs_folder: str) -> None:
        self.progress = Progress()
        states, parent = random_states(), os.getpid()
        is_main_thread = threading.current_thread() is threading.main_thread()
        with _quiet_fork():
            self._pid = os.fork()
            if self._pid == 0:
                _run_scout(epoch, self.progress, states, programs_folder, parent, is_main_thread)
        self.stop = weakref.finalize(self, _stop, self._pid, parent)

    def ask_to_end(self) -> None:
        """Doesn't wait, since freeing the copy of a large process takes long. `stop` collects it."""
        if self.stop.alive and self.poll() is None:
            os.kill(self._pid, signal.SIGTERM)

    def poll(self) -> Outcome | None:
        """Why the scout has ended, if it has."""
        try:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
        except ChildProcessError:  # The job ignores SIGCHLD, or waits for any child.
            pid, status = self._pid, 0
        if pid == 0:
            return None
        self.stop.detach()
        code = os.waitstatus_to_exitcode(status)
        return Outcome(code) if code in list(Outcome) else Outcome.CRASHED


@contextlib.contextmanager
def _quiet_fork() -> Iterator[None]:
    """Until the child has set itself up, it must run none of the job's signal handlers and finalizers."""
    with contextlib.ExitStack() as restore:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        if gc.isenabled():
            gc.disable()
            restore.callback(gc.enable)
        # Without this variable, Hugging Face's tokenizers print a warning in each forked child.
        if "TOKENIZERS_PARALLELISM" not in os.environ:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
            restore.callback(os.environ.pop, "TOKENIZERS_PARALLELISM")
        # `catch_warnings` would make the job's warnings that have been shown once show again.
        ignored = ("ignore", None, Warning, None, 0)
        filters: Any = warnings.filters
        filters.insert(0, ignored)
        restore.callback(filters.remove, ignored)
        yield


def _run_scout(
    epoch: Epoch,
    progress: Progress,
    states: list[tuple[Any, Any]],
    programs_folder: str,
    parent: int,
    is_main_thread: bool,
) -> NoReturn:
    outcome = Outcome.CRASHED
    try:
        detach_from_job(dies_with_thread=is_main_thread)
        scout_epoch(epoch, PredictedOrder(epoch, progress, states), progress, programs_folder, parent)
    except ScoutExit as stop:
        outcome = stop.outcome
    finally:
        os._exit(outcome)


def _stop(pid: int, parent: int) -> None:
    # A forked worker has a copy of the finalizer, but the scout is not its child.
    if os.getpid() != parent:
        return
    with contextlib.suppress(ChildProcessError):
        deadline, number = time.monotonic() + STOP_SECONDS, int(signal.SIGTERM)
        while os.waitpid(pid, os.WNOHANG)[0] == 0:
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                return
            os.kill(pid, number)
            number = 0
            time.sleep(0.001)
