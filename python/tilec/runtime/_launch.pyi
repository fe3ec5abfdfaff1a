"""The launch fast path, from lib/Launch. Nothing checks registers' numbers: recording.py gets them right."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

class Op(enum.Enum):
    """The members are described in include/tilec/Launch/Tape.h."""

    add = ...
    sub = ...
    mul = ...
    floordiv = ...
    mod = ...
    lshift = ...
    rshift = ...
    and_ = ...
    or_ = ...
    xor = ...
    eq = ...
    ne = ...
    lt = ...
    le = ...
    require = ...
    to_double = ...
    to_single = ...
    call = ...

class Tape:
    def __init__(
        self,
        pins: dict[int, int],
        constants: list[int],
        instructions: Sequence[tuple[Op, int, int, int]],
        functions: Sequence[Callable[[int], int]],
        /,
    ) -> None:
        """The registers are the inputs and then `constants`. An instruction names its result first."""
    def run(self, inputs: list[int], /) -> list[int] | None:
        """Every register, or None if the tape does not hold for these inputs."""

class Torch:
    def __init__(
        self,
        address_of: Callable[[str], int],
        impl_offset: int,
        tracing_keys: Sequence[int],
        forward_ad: dict[str, Any],
        /,
    ) -> None:
        """`address_of` finds a symbol in PyTorch's libraries, and `forward_ad` is that module's namespace.

        A tensor's Python object has the address of its `TensorImpl` at byte `impl_offset`.
        """

class Reader:
    def __init__(
        self,
        tensor_type: type,
        plain_types: Sequence[type],
        exchange_api: object,
        describe: Callable[[Any], tuple[Any, ...] | None],
        torch: Torch,
    ) -> None:
        """Tensors of exactly the `plain_types` are read through DLPack's `exchange_api`, if it is usable.

        For the rest, `describe` gives the dtype, the GPU's index, the address, each size and each stride.
        """
    def words(self, value: object) -> list[int] | None:
        """The inputs that an argument adds to a tape, or None if it cannot be read."""

class Device: ...

class CudaDevice(Device):
    def __init__(
        self,
        index: int,
        failure: Callable[[str, int], Exception],
        cuStreamIsCapturing: int,
        context: int,
        cuCtxGetCurrent: int,
        cuCtxPushCurrent: int,
        cuCtxPopCurrent: int,
        cuTensorMapEncodeTiled: int,
        /,
    ) -> None: ...

class HipDevice(Device):
    def __init__(
        self,
        index: int,
        failure: Callable[[str, int], Exception],
        hipStreamIsCapturing: int,
        hipGetDevice: int,
        hipSetDevice: int,
        /,
    ) -> None: ...

class Convention(enum.Enum):
    plain = ...
    cooperative = ...
    extended = ...

class Function:
    def __init__(
        self,
        name: str,
        convention: Convention,
        entry: int,
        handle: int,
        threads: int,
        shared_bytes: int,
        layout: Sequence[tuple[int, int]],
        attributes: bytes,
        /,
    ) -> None: ...

# The fields of these four are described in include/tilec/Launch/Plan.h.

class Allocation:
    def __init__(
        self,
        result: int,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: object,
        allocate: Callable[..., Any],
        allocate_here: Callable[..., Any] | None,
    ) -> None: ...

class Encoding:
    def __init__(
        self,
        address: int,
        sizes: Sequence[int],
        strides_bytes: Sequence[int],
        box: Sequence[int],
        format: Sequence[int],
        cleared_bits: int,
        /,
    ) -> None: ...

class Launch:
    def __init__(
        self,
        function: Function,
        grid: Sequence[int],
        arguments: Sequence[int],
        window: tuple[int, int] | None,
        set_aside: Callable[[int, int], None],
        pin: Callable[[], None],
    ) -> None: ...

class Plan:
    def __init__(
        self,
        tape: Tape,
        allocations: Sequence[Allocation],
        outputs: int,
        written: Sequence[int],
        encodings: Sequence[Encoding],
        launches: Sequence[Launch],
        device: Device,
        current_stream: Callable[[int], int],
        latest: list[Any],
        variant: object,
        /,
    ) -> None: ...

class Dispatcher:
    def __init__(self, reader: Reader, capacity: int, /) -> None: ...
    def add(self, positional: tuple[Any, ...], keywords: dict[str, Any], plan: Plan, /) -> None:
        """Keeps `plan` for arguments of this form."""
    def forget(self, latest: list[Any], /) -> None:
        """Drops the plans that were made with `latest`."""
    def call(self, positional: tuple[Any, ...], keywords: dict[str, Any], /) -> Any:
        """Runs a plan that fits. With none, it launches nothing and returns NotImplemented."""
    def __len__(self) -> int: ...
