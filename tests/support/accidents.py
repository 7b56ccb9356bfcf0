"""Real accidents, in a forked child: a kill at a chosen change to the file system, or a write that fails."""

import errno
import os
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable

_CHANGES = {"os.rename", "os.link", "os.symlink", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}
KILLED, CRASHED = -signal.SIGKILL, 99


def in_child(work: Callable[[], int | None]) -> int:
    """The status that `work` returns, or the negative number of the signal that ended it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork beside threads
        child = os.fork()
    if not child:
        status = CRASHED
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)  # so that a hang fails
            status = work() or 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def press_ctrl_c():
    raise KeyboardInterrupt


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def with_accident(accident: Callable[[], None], step: int, work: Callable[[], int]) -> int:
    """`accident` happens just before the change numbered `step`. The status is 0 only if there are fewer."""
    changes = 0

    def audit(event, arguments):
        nonlocal changes
        if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            changes += 1
            if changes == step + 1:
                accident()

    def watched():
        sys.addaudithook(audit)
        return work() or changes > step

    return in_child(watched)


def with_file_size_limit(size: int, work: Callable[[], int | None]) -> int:
    """The system itself refuses to let any file grow past `size`."""

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        return work()

    return in_child(limited)
