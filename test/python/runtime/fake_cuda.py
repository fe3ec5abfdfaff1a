"""A stand-in for libcuda.so.1, below the real cuda-bindings, that records what it is asked to do.

Its functions have the C signatures of cuda.h. Loading it changes the whole process.
"""

import ctypes
import functools
import struct
import subprocess
import tempfile
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path

SHIM = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
  *function = resolve(name);
  if (status) *status = !*function;
  return 0;
}
"""

INVALID_VALUE, INVALID_IMAGE, INVALID_CONTEXT, INVALID_CLUSTER_SIZE = 1, 200, 201, 912
_LAUNCH_ATTRIBUTES = {
    1: ("accessPolicyWindow", "QQfii"),
    2: ("cooperative", "i"),
    4: ("clusterDim", "III"),
    6: ("programmaticStreamSerializationAllowed", "i"),
}
MULTIPROCESSORS, BLOCKS_PER_MULTIPROCESSOR = 132, 2
#: Clusters leave some multiprocessors idle.
BLOCKS_IN_CLUSTERS = 240
MOST_PERSISTING_BYTES, WIDEST_WINDOW_BYTES = 1000, 4096
#: Each device's compute capability, and the shared memory that a block may ask for.
DEVICES = [((9, 0), 232448), ((9, 0), 232448), ((8, 6), 101376)]


@dataclass
class Function:
    name: str
    image: bytes
    device: int
    module: int
    shared_limit: int = 48 * 1024
    largest_cluster: int = 8


@dataclass
class Launch:
    function: Function
    grid: tuple
    block: tuple
    shared_bytes: int
    stream: int
    arguments: list
    #: Those of `cuLaunchKernelEx`, by their names in cuda.h.
    attributes: dict | None = None


@dataclass
class State:
    #: The `struct` format of each argument that a launch is expected to have.
    formats: list = field(default_factory=list)
    refuses_cubins: bool = False
    launch_status: int = 0
    is_capturing: bool = False
    #: What fills each tensor map, if not its number.
    map_byte: int = 0
    #: Each value that the limit on persisting lines has had.
    persisting_bytes: list = field(default_factory=lambda: [0])
    contexts: list = field(default_factory=list)
    launches: list = field(default_factory=list)
    cooperative_launches: list = field(default_factory=list)
    tensor_maps: list = field(default_factory=list)
    #: The size of each allocation, and each request that concerns one: a verb, its address and the stream.
    allocations: list = field(default_factory=list)
    memory_requests: list = field(default_factory=list)
    unloaded: list = field(default_factory=list)
    #: The modules that have been launched since the last wait.
    running: set = field(default_factory=set)


state = State()
_images, _functions, _entries = [], [], {}


def context_of(device):
    return 0x1000 + device


def _entry(*types):
    def register(function):
        _entries[function.__name__] = ctypes.CFUNCTYPE(c_int, *types)(lambda *values: function(*values) or 0)

    return register


@_entry(c_uint)
def cuInit(flags):
    pass


@_entry(c_int, POINTER(c_char_p))
def cuGetErrorString(status, text):
    text[0] = b"a fake failure"


@_entry(POINTER(c_int))
def cuDeviceGetCount(count):
    count[0] = len(DEVICES)


@_entry(POINTER(c_int), c_int)
def cuDeviceGet(device, ordinal):
    device[0] = ordinal


@_entry(c_void_p, c_int, c_int)
def cuDeviceGetName(name, length, device):
    ctypes.memmove(name, b"Fake GPU\0junk", 13)


@_entry(POINTER(c_int), c_int, c_int)
def cuDeviceGetAttribute(value, attribute, device):
    (major, minor), shared_bytes = DEVICES[device]
    cache = {108: MOST_PERSISTING_BYTES, 109: WIDEST_WINDOW_BYTES}
    value[0] = {16: MULTIPROCESSORS, 75: major, 76: minor, 97: shared_bytes, **cache}[attribute]


@_entry(POINTER(c_void_p), c_int)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = context_of(device)


@_entry(POINTER(c_void_p))
def cuCtxGetCurrent(context):
    context[0] = state.contexts[-1] if state.contexts else None


@_entry(c_void_p)
def cuCtxPushCurrent(context):
    state.contexts.append(context)


@_entry(POINTER(c_void_p))
def cuCtxPopCurrent(context):
    context[0] = state.contexts.pop()


@_entry(POINTER(c_int))
def cuCtxGetDevice(device):
    if not state.contexts:
        return INVALID_CONTEXT
    device[0] = state.contexts[-1] - context_of(0)


@_entry(POINTER(c_uint64), c_size_t, c_void_p)
def cuMemAllocAsync(address, size_bytes, stream):
    state.allocations.append(size_bytes)
    address[0] = len(state.allocations) << 32
    state.memory_requests.append(("allocate", address[0], stream))


@_entry(c_uint64, ctypes.c_ubyte, c_size_t, c_void_p)
def cuMemsetD8Async(address, value, count, stream):
    state.memory_requests.append((f"fill {count} with {value}", address, stream))


@_entry(c_uint64, c_void_p)
def cuMemFreeAsync(address, stream):
    state.memory_requests.append(("free", address, stream))


@_entry(c_void_p)
def cuModuleUnload(module):
    state.unloaded.append(module)


@_entry()
def cuCtxSynchronize():
    if not state.contexts or state.is_capturing:
        return INVALID_CONTEXT
    state.running.clear()


@_entry(POINTER(c_void_p), c_char_p)
def cuModuleLoadData(module, image):
    if not state.contexts:
        return INVALID_CONTEXT
    if state.refuses_cubins and image.startswith(b"\x7fELF"):
        return INVALID_IMAGE
    _images.append((image, state.contexts[-1] - context_of(0)))
    module[0] = len(_images)


@_entry(POINTER(c_void_p), c_void_p, c_char_p)
def cuModuleGetFunction(function, module, name):
    _functions.append(Function(name.decode(), *_images[module - 1], module))
    function[0] = len(_functions)


@_entry(c_void_p, c_int, c_int)
def cuFuncSetAttribute(function, attribute, value):
    if attribute == 8:
        _functions[function - 1].shared_limit = value
    elif attribute == 14:
        _functions[function - 1].largest_cluster = 16 if value else 8
    else:
        return INVALID_VALUE


@_entry(POINTER(c_size_t), c_int)
def cuCtxGetLimit(value, limit):
    value[0] = {6: state.persisting_bytes[-1]}[limit]


@_entry(c_int, c_size_t)
def cuCtxSetLimit(limit, value):
    if limit != 6 or value > MOST_PERSISTING_BYTES or not state.contexts:
        return INVALID_VALUE
    state.persisting_bytes.append(value)


@_entry(c_void_p, POINTER(c_int))
def cuStreamIsCapturing(stream, status):
    status[0] = state.is_capturing


@_entry(POINTER(c_int), c_void_p, c_int, c_size_t)
def cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes):
    blocks[0] = BLOCKS_PER_MULTIPROCESSOR if shared_bytes <= _functions[function - 1].shared_limit else 0


@_entry(POINTER(c_int), c_void_p, c_void_p)
def cuOccupancyMaxActiveClusters(clusters, function, config):
    *_, first, _ = struct.unpack("7IQQI", ctypes.string_at(config, 52))
    kind, size = struct.unpack("i4xI", ctypes.string_at(first, 12))
    assert _LAUNCH_ATTRIBUTES[kind][0] == "clusterDim"
    clusters[0] = BLOCKS_IN_CLUSTERS // size


@_entry(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
def cuLaunchKernel(*arguments):
    return _launch(state.launches, *arguments)


@_entry(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p))
def cuLaunchCooperativeKernel(*arguments):
    return _launch(state.cooperative_launches, *arguments)


@_entry(c_void_p, c_void_p, POINTER(c_void_p), c_void_p)
def cuLaunchKernelEx(config, handle, pointers, extra):
    *shape, stream, first, count = struct.unpack("7IQQI", ctypes.string_at(config, 52))
    attributes = {}
    for kind, value in struct.iter_unpack("i4x64s", ctypes.string_at(first, 72 * count)):
        if kind:
            name, format = _LAUNCH_ATTRIBUTES[kind]
            attributes[name] = struct.unpack_from(format, value)
    x, y, z = attributes.get("clusterDim", (1, 1, 1))
    if x * y * z > _functions[handle - 1].largest_cluster or shape[0] % x or shape[1] % y or shape[2] % z:
        return INVALID_CLUSTER_SIZE
    if not 0 < attributes.get("accessPolicyWindow", (0, 1))[1] <= WIDEST_WINDOW_BYTES:
        return INVALID_VALUE
    if status := _launch(state.launches, handle, *shape, stream, pointers, extra):
        return status
    state.launches[-1].attributes = attributes


def _launch(launches, handle, x, y, z, width, height, depth, shared_bytes, stream, pointers, extra=None):
    function = _functions[handle - 1]
    if state.contexts[-1:] != [context_of(function.device)]:
        return INVALID_CONTEXT
    if shared_bytes > function.shared_limit or 0 in (x, y, z) or extra or function.module in state.unloaded:
        return INVALID_VALUE
    state.running.add(function.module)
    arguments = [
        struct.unpack(format, ctypes.string_at(pointers[number], struct.calcsize(format)))[0]
        for number, format in enumerate(state.formats)
    ]
    launches.append(Launch(function, (x, y, z), (width, height, depth), shared_bytes, stream or 0, arguments))
    return state.launch_status


@_entry(c_void_p, c_int, c_uint, c_void_p, *[POINTER(c_uint64)] * 2, *[POINTER(c_uint)] * 2, *[c_int] * 4)
def cuTensorMapEncodeTiled(
    result, type, rank, address, sizes, strides, box, steps, interleave, swizzle, l2, fill
):
    if not state.contexts:
        return INVALID_CONTEXT
    is_aligned = (
        result % 64 == 0 and address and address % 16 == 0 and not any(s % 16 for s in strides[: rank - 1])
    )
    if not is_aligned or 0 in sizes[:rank] or steps[:rank] != [1] * rank or interleave or fill:
        return INVALID_VALUE
    fields = {"sizes": sizes[:rank], "strides": strides[: rank - 1], "box": box[:rank]}
    state.tensor_maps.append({"type": type, "address": address, **fields, "swizzle": swizzle})
    ctypes.memset(result, state.map_byte or len(state.tensor_maps), 128)


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def _resolve(name):
    return ctypes.cast(_entries.get(name.decode()), c_void_p).value


@functools.cache
def load():
    """Returns False if a real libcuda was loaded first, in which case the bindings will use that."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=SHIM, text=True, check=True)
        library = ctypes.CDLL(str(path))
    _entries["cuGetProcAddress"] = library.cuGetProcAddress_v2
    c_void_p.in_dll(library, "resolve").value = ctypes.cast(_resolve, c_void_p).value
    return hasattr(ctypes.CDLL("libcuda.so.1"), "resolve")
