"""Run the user's command as if the shell had run it."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ccproxy.errors import CcproxyError

_EXIT_CANNOT_EXECUTE = 126
_EXIT_NOT_FOUND = 127
_SET_CHILD_SUBREAPER = 36


class CommandStartError(CcproxyError):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        # The exit code that a shell would give.
        self.exit_code = exit_code


def run_child(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Run `command` and return its exit code, or 128 plus the number of the signal that ended it."""
    program = shutil.which(command[0], path=env.get("PATH"))
    if not program:
        if Path(command[0]).name != command[0] and Path(command[0]).exists():
            raise CommandStartError(
                f"Cannot run {command[0]}: not executable. Check its permissions.", _EXIT_CANNOT_EXECUTE
            )
        raise CommandStartError(
            f"Cannot run {command[0]}: no such program. Check its name and your PATH.", _EXIT_NOT_FOUND
        )
    child: subprocess.Popen[bytes] | None = None
    pending_signals: list[int] = []

    def forward_signal(signal_number: int, _: object = None) -> None:
        if not child:
            pending_signals.append(signal_number)
        elif child.returncode is None:
            with contextlib.suppress(OSError):
                os.kill(child.pid, signal_number)

    def forward_unless_from_terminal(signal_number: int, _: object) -> None:
        # The terminal sends its signals to the child too. A handler, unlike SIG_IGN, is not inherited.
        if sys.platform != "win32" and _get_foreground_process_group() != os.getpgrp():
            forward_signal(signal_number)

    handlers = {
        **dict.fromkeys(("SIGINT", "SIGQUIT", "SIGTSTP", "SIGBREAK"), forward_unless_from_terminal),
        **dict.fromkeys(("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"), forward_signal),
    }
    previous_handlers = {}
    for name, handler in handlers.items():
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:
            previous_handlers[signal_number] = signal.signal(signal_number, handler)
    try:
        _become_subreaper()
        try:
            child = subprocess.Popen(command, executable=program, env=env, close_fds=False)
        except OSError as error:
            message = f"Cannot run {command[0]}: {error.strerror}. Check its #! line and its permissions."
            raise CommandStartError(message, _EXIT_CANNOT_EXECUTE) from error
        for signal_number in pending_signals:
            forward_signal(signal_number)
        exit_code = _wait_for_exit(child)
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
    return exit_code if exit_code >= 0 else 128 - exit_code


def _become_subreaper() -> None:
    """Keep the command's orphans as descendants of this process, so that they can be found on exit."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


if sys.platform == "win32":

    def _wait_for_exit(child: subprocess.Popen[bytes]) -> int:
        return child.wait()

else:

    def _get_foreground_process_group() -> int | None:
        """Return the terminal's foreground process group, or None without a terminal."""
        try:
            with Path("/dev/tty").open("rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno())
        except OSError:
            return None

    def _wait_for_exit(child: subprocess.Popen[bytes]) -> int:
        with _open_signal_wakeup_pipe() as wakeup_fd:
            return _wait_with_job_control(child, wakeup_fd)

    @contextlib.contextmanager
    def _open_signal_wakeup_pipe() -> Iterator[int]:
        """Yield a file descriptor that becomes readable on each signal.

        A blocking `waitpid` would miss a signal that another thread received, or that arrived before it.
        """
        wakeup_fd, write_fd = os.pipe()
        os.set_blocking(write_fd, False)
        previous_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        previous_wakeup_fd = signal.set_wakeup_fd(write_fd)
        try:
            # Force one iteration of the wait loop, for signals that arrived earlier.
            os.write(write_fd, b"\0")
            yield wakeup_fd
        finally:
            signal.set_wakeup_fd(previous_wakeup_fd)
            signal.signal(signal.SIGCHLD, previous_handler)
            os.close(wakeup_fd)
            os.close(write_fd)

    def _wait_with_job_control(child: subprocess.Popen[bytes], wakeup_fd: int) -> int:
        is_stopped = False
        while child.returncode is None:
            # Poll again after a stop: if the client stops the whole job, the stop is seen only after `fg`.
            changed_pid, status = os.waitpid(-1, os.WUNTRACED | os.WCONTINUED | os.WNOHANG)
            if changed_pid not in (0, child.pid):
                # An orphan, or the proxy.
                continue
            if not changed_pid and not is_stopped:
                os.read(wakeup_fd, 64)
                continue
            is_stopped = bool(changed_pid) and os.WIFSTOPPED(status)
            if changed_pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                child.returncode = os.waitstatus_to_exitcode(status)
            elif not changed_pid and _get_foreground_process_group() is not None:
                # The shell sees only this process: stop with the child, and continue it on `fg`.
                handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTSTP)
                signal.signal(signal.SIGTSTP, handler)
                os.kill(child.pid, signal.SIGCONT)
        return child.returncode
