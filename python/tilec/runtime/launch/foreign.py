"""Calls with the arrays of other libraries, such as CuPy and JAX, which are borrowed through DLPack.

DLPack makes a kernel wait for the work that fills its arguments, and an output's new owner wait for the
kernel. It does not keep the lender from reusing or reading an argument too early. That is done here.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tilec.errors import ArgumentError
from tilec.runtime.arguments import arrays

if TYPE_CHECKING:
    from tilec.ir.host import Parameter

#: DLPack's device types for CUDA, ROCm and CUDA's managed memory.
_GPU_TYPES = (2, 10, 13)
#: Tensors that kernels may still be using, each list with the event that follows its kernel.
_loans: list[tuple[Any, list[Any]]] = []
_lock = threading.Lock()


def call(kernel: Callable[..., Any], parameters: Sequence[Parameter], arguments: Sequence[Any]) -> Any:
    positions = [position for position, argument in enumerate(arguments) if arrays.is_foreign(argument)]
    like, borrowed = arguments[positions[0]], list(arguments)
    with _stream_of(like, is_mixed=any(map(arrays.is_torch, arguments))) as stream:
        for position in positions:
            borrowed[position] = _borrow(parameters[position], arguments[position])
        result = kernel(*borrowed)
        if stream is not None:
            _protect(stream, [(parameters[n], arguments[n], borrowed[n]) for n in positions])
        if isinstance(result, list):
            return [arrays.lend(output, like) for output in result]
        return None if result is None else arrays.lend(result, like)


def _borrow(parameter: Parameter, array: Any) -> Any:
    try:
        return arrays.borrow(array)
    except (BufferError, RuntimeError, TypeError) as error:
        advice = "" if arrays.has_torch() else "; GPU arrays and 16-bit floats need PyTorch installed"
        raise ArgumentError(f"argument `{parameter.name}` cannot be shared: {error}{advice}") from None


@contextlib.contextmanager
def _stream_of(array: Any, is_mixed: bool) -> Iterator[Any]:
    """Makes current the stream in which to launch: CuPy's for its arrays alone, and otherwise PyTorch's."""
    try:
        kind, index = array.__dlpack_device__()
    except (AttributeError, BufferError):
        kind = index = None  # Borrowing it will fail, and say why.
    torch = importlib.import_module("torch") if kind in _GPU_TYPES and arrays.has_torch() else None
    if torch is None or not torch.cuda.is_available():
        yield None
        return
    stream = _cupy_stream(array) if _is_cupy(array) and not is_mixed else torch.cuda.current_stream(index)
    with torch.cuda.device(index), torch.cuda.stream(stream):
        yield stream


def _protect(stream: Any, loans: Sequence[tuple[Parameter, Any, Any]]) -> None:
    """Keeps each lender off its array until the kernel that `stream` has just been given is done."""
    held, is_written = [], False
    for parameter, array, tensor in loans:
        if not _is_cupy(array):
            held.append(tensor)
            is_written |= parameter.is_written
        elif (theirs := _cupy_stream(array)).cuda_stream != stream.cuda_stream:
            theirs.wait_stream(stream)
    if not held or sys.modules["torch"].cuda.is_current_stream_capturing():
        return
    done = stream.record_event()
    if is_written:
        # The lender's stream is unknown, so nothing else can order its next read after this write.
        done.synchronize()
    with _lock:
        _loans[:] = [loan for loan in (*_loans, (done, held)) if not loan[0].query()]


def _is_cupy(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def _cupy_stream(array: Any) -> Any:
    """CuPy's current stream on the array's device, as a stream of PyTorch's."""
    cuda, index = sys.modules["torch"].cuda, array.device.id
    handle = sys.modules["cupy"].cuda.get_current_stream(index).ptr
    # Both 0 and 1 name the default stream.
    return cuda.ExternalStream(handle, index) if handle > 1 else cuda.default_stream(index)
