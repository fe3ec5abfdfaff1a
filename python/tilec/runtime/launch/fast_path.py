"""Keeps the recorded calls of a kernel or an eager function, and decides when to record another.

C++ replays a recording for any call that it fits. Any other call comes back to Python, which records it too
or, if it cannot, logs the reason and launches it itself.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import weakref
from collections.abc import Callable
from typing import Any

from tilec.errors import TilecError
from tilec.runtime import torch_state
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.tape import Untraceable
from tilec.runtime.launch.recording import Recording
from tilec.runtime.log import logger

#: The most recordings that a callable keeps.
CAPACITY = 128
#: Recording costs about as much as this many calls in Python. If it did not pay, that many pass before the
#: next try.
PAUSE = 64


class FastPath:
    def __init__(self) -> None:
        #: Takes a call's arguments and keywords. It returns NotImplemented if no recording holds for them.
        self.call: Callable[[tuple[Any, ...], dict[str, Any]], Any] = lambda *_: NotImplemented
        self._dispatcher: Any = None
        self._pause = 0
        #: For each kernel that has plans here, a reference whose callback drops them.
        self._kernels: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def __len__(self) -> int:
        return 0 if self._dispatcher is None else len(self._dispatcher)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since recordings hold this process's addresses."""
        return FastPath, ()

    def learn(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        record: Callable[[Recording], Any],
        kernel: Any,
        latest: list[Any],
    ) -> Any:
        """Like `call`, after adding the plan that `record` makes of these arguments.

        The plan sets `latest`, and lasts no longer than `kernel`.
        """
        if self._pause > 0:
            self._pause -= 1
            return NotImplemented
        try:
            plan = record(Recording(_reader(), arguments, keywords))
        except TilecError:
            return NotImplemented  # The caller's own path raises it.
        except Untraceable as reason:
            logger.info("tilec: a call is launched from Python, because %s", reason)
            self._pause = PAUSE
            return NotImplemented

        if self._dispatcher is None:
            from tilec.runtime import _launch

            self._dispatcher = _launch.Dispatcher(_reader(), CAPACITY)
        dispatcher = self._dispatcher
        if kernel not in self._kernels:
            self._kernels[kernel] = weakref.ref(kernel, lambda _: dispatcher.forget(latest))
        dispatcher.add(arguments, keywords, plan)
        self.call = dispatcher.call
        result = self.call(arguments, keywords)
        if result is NotImplemented or len(dispatcher) == CAPACITY:
            self._pause = PAUSE
        return result


@functools.cache
def _reader() -> Any:
    from tilec.runtime import _launch

    torch = importlib.import_module("torch")
    # A subclass may redefine its attributes, so it is asked for them.
    plain_types = [torch.Tensor, torch.nn.Parameter]
    exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    return _launch.Reader(torch.Tensor, plain_types, exchange_api, _describe, _native_torch(torch))


def _native_torch(torch: Any) -> Any:
    """The `_launch.Torch`. It calls functions of libtorch, some of which are not in its stable interface."""
    from tilec.runtime import _launch

    libraries, tensor = ctypes.CDLL(torch._C.__file__), torch.empty(0, device="cpu")

    def address_of(symbol: str) -> int:
        try:
            return ctypes.cast(libraries[symbol], ctypes.c_void_p).value or 0
        except AttributeError:
            raise Untraceable(f"this PyTorch lacks the symbol {symbol}") from None

    fields = (ctypes.c_uint64 * (torch.Tensor.__basicsize__ // 8)).from_address(id(tensor))
    return _launch.Torch(
        address_of,
        8 * list(fields).index(tensor._cdata),
        [*map(int, torch_state.tracing_keys())],
        vars(torch.autograd.forward_ad),
    )


def _describe(tensor: Any) -> tuple[Any, ...] | None:
    try:
        device, address = tensor.device, tensor.data_ptr()
        if device.type != "cuda" or tensor.is_neg() or not arrays.fits_storage(tensor):
            return None
        if torch_state.is_differentiating([tensor]):
            return None
        return tensor.dtype, device.index, address, *tensor.shape, *tensor.stride()
    except RuntimeError:
        return None  # It is sparse, or has no memory for some other reason.
