"""Work in a forked child that a kill or a full disk cuts short."""

import errno
import os
import signal
import traceback

import arrowgraph as ag

_FINISHED, _REFUSED = 0, 7


def strike(fault):
    """Die here if `fault` is "kill"; else fail as on a full disk."""
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupted(work, fault, arm, step):
    """Whether `fault` stopped `work` after `arm(step)`. Any other failure is an error."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stopped = -signal.SIGKILL if fault == "kill" else _REFUSED
        assert status in (_FINISHED, stopped), (step, status)
        return status == stopped
    try:
        arm(step)
        work()
        os._exit(_FINISHED)
    except ag.WriteError:
        os._exit(_REFUSED)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
