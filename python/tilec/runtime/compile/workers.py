"""Objects that live in processes of their own, so that a crash or a hang ends only that process.

A worker is a fresh interpreter. `multiprocessing` would either fork, which CUDA and threads do not survive,
or import `__main__` again, which runs an unguarded script twice; and its pools cannot kill one task.

A worker that is released waits a short while for its next user, since one that has loaded PyTorch and made a
GPU context took seconds to start.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilec.errors import TilecError
from tilec.runtime.compile.cache import is_cache_enabled

IDLE_SECONDS = 15
#: Libraries read the variables with these prefixes once, so a worker is not used again after one changes.
_FIXED_VARIABLES = ("CUDA", "HIP", "ROC", "PYTORCH")
#: Our own variables go with each call.
_OWN_VARIABLES = "TILE"
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import _serve; _serve(*sys.argv[1:3])"
_PR_SET_PDEATHSIG = 1
_LENGTH = struct.Struct("<Q")


class WorkerDied(TilecError):
    """The worker's process ended, or never started."""


class WorkerTimedOut(WorkerDied):
    """The worker did not answer in time, and was killed."""


class Worker:
    """An instance of `kind` in another process. One thread may call it, and any may kill it."""

    def __init__(self, kind: type) -> None:
        self._purpose = _purpose(kind)
        self._kind: type | None = kind
        self._socket, theirs = socket.socketpair()
        arguments = [theirs.fileno(), os.getpid(), *sys.path]
        with theirs:
            try:
                self._process = _launcher().submit(_launch, theirs.fileno(), arguments).result()
            except OSError as error:
                self._socket.close()
                raise WorkerDied(f"cannot start a process: {error}") from None

    @classmethod
    def acquire(cls, kind: type) -> Worker:
        """An idle worker, or else a new one. It does not wait for the process to be ready."""
        purpose = _purpose(kind)
        for worker in list(_idle):
            if worker._purpose == purpose and (timer := _idle.pop(worker, None)):
                timer.cancel()
                if worker.is_alive:
                    return worker
                worker.kill()
        return cls(kind)

    def release(self) -> None:
        """Offers the worker to `acquire`. No call may be under way."""
        timer = _idle[self] = threading.Timer(IDLE_SECONDS, self._retire)
        timer.daemon = True
        timer.start()

    def _retire(self) -> None:
        if _idle.pop(self, None):
            self.kill()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Returns or raises what the method does. NumPy arrays travel without a copy into the pickle."""
        settings = _variables(_OWN_VARIABLES) | (
            {} if is_cache_enabled() else {"TILELANG_DISABLE_CACHE": "1"}
        )
        request = _encode((self._kind, settings, method, arguments))
        try:
            self._socket.settimeout(timeout)
            _send(self._socket, request)
            value, error = _receive(self._socket)
        except TimeoutError:
            self.kill()
            raise WorkerTimedOut(f"it took more than {timeout:g} s") from None
        except (OSError, EOFError):
            # Python closes the socket before it exits, and the status is worth a moment's wait.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self.kill()
            raise WorkerDied(f"its process {_ending(self._process.returncode)}") from None
        except BaseException:
            self.kill()
            raise
        self._kind = None
        if error is not None:
            raise error
        return value

    def kill(self) -> None:
        """Returns once the process is gone, and with it whatever it was running on a GPU."""
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        # A wedged driver can keep even a killed process.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._socket.close()


_idle: dict[Worker, threading.Timer] = {}


@functools.cache
def _launcher() -> ThreadPoolExecutor:
    """Linux signals a child when the *thread* that started it ends, so one lasting thread starts them all."""
    return ThreadPoolExecutor(1, "tilec-launcher")


os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=_launcher.cache_clear)


def _purpose(kind: type) -> tuple[Any, ...]:
    return kind, _variables(_FIXED_VARIABLES), os.stat(".").st_ino


def _variables(prefixes: str | tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in os.environ.copy().items() if name.startswith(prefixes)}


def _launch(descriptor: int, arguments: list[Any]) -> subprocess.Popen[bytes]:
    # In a group of its own, a worker does not see the terminal's Ctrl-C, and is killed with its ptxas.
    return subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        process_group=0,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )


def _ending(status: int | None) -> str:
    if status is None or status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _serve(descriptor: str, parent: str) -> None:
    # The kernel delivers this even while the worker spins inside a driver.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != int(parent):
        return
    served = None
    with socket.socket(fileno=int(descriptor)) as channel, contextlib.suppress(ConnectionError, EOFError):
        channel.setblocking(True)
        while True:
            kind, settings, method, arguments = _receive(channel)
            for name in _variables(_OWN_VARIABLES):
                del os.environ[name]
            os.environ.update(settings)
            served = served if kind is None else kind()
            try:
                reply = _encode((getattr(served, method)(*arguments), None))
            except Exception as error:
                reply = _encode((None, _portable(error)))
            sys.stdout.flush()
            _send(channel, reply)
            del arguments, reply


def _portable(error: Exception) -> Exception:
    """Pickling drops a traceback, and not every exception survives it."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, TilecError):
        error.add_note(f"In the worker:\n{trace}")
    return error


def _encode(message: Any) -> list[memoryview]:
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    return [memoryview(head), *(buffer.raw() for buffer in buffers)]


def _send(channel: socket.socket, parts: list[memoryview]) -> None:
    lengths = b"".join(map(_LENGTH.pack, [len(parts), *map(len, parts)]))
    for part in (memoryview(lengths), *parts):
        # A program may have restored the default action of SIGPIPE, which is to die.
        channel.sendall(part, socket.MSG_NOSIGNAL)


def _receive(channel: socket.socket) -> Any:
    (count,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    lengths = _LENGTH.iter_unpack(_read(channel, count * _LENGTH.size))
    head, *buffers = [_read(channel, length) for (length,) in lengths]
    return pickle.loads(head, buffers=buffers)


def _read(channel: socket.socket, size_bytes: int) -> bytearray:
    data = bytearray(size_bytes)
    rest = memoryview(data)
    while rest:
        if not (received := channel.recv_into(rest)):
            raise EOFError
        rest = rest[received:]
    return data
