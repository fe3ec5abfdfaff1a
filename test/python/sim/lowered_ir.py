"""Wraps a few lines of `gpu`-stage IR in a kernel, and runs it on NumPy arrays."""

import re

import numpy as np

from tilec.dtypes import dtype
from tilec.plan import Allocation, TensorMap
from tilec.sim import Simulator

SOURCE = "kernel.py"


def element_of(array):
    return dtype(array.dtype).mlir.removeprefix("u")


def tensor_map(array, box, swizzle_bytes=0, atom_bytes=16, nibbles=""):
    sizes = (*array.shape[:-1], array.shape[-1] * (2 if nibbles else 1))
    return TensorMap(
        array.ctypes.data, array.itemsize, sizes, array.strides, box, swizzle_bytes, atom_bytes, nibbles
    )


def aligned(array):
    """A copy of `array` at a multiple of 256 bytes, as a GPU's allocator would give."""
    space = np.zeros(array.nbytes + 256, np.uint8)
    copy = space[-space.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def kernel_text(body, tensors, maps, shared, target="sm_90a"):
    """The body sees `%t` and `%i` (the thread, as i32 and index), `%block`, and each buffer by its name.

    `%c5` is the i32 5, `%x5` the index 5, and `$A` the type of `%A`. `@5` puts an op on line 5.
    """
    types = {name: f"memref<?x{element_of(array)}, 1>" for name, array in tensors.items()}
    parameters = [f"%{name}_pointer: !llvm.ptr<1>" for name in tensors]
    parameters += [f"%{name}: !llvm.ptr" for name in maps]
    lines, offset = [], 0
    for name, array in tensors.items():
        lines += [
            f"%{name}_size = arith.constant {array.size} : i64",
            f'%{name} = tile.memref_at "{name}" %{name}_pointer, %{name}_size : !llvm.ptr<1> to ${name}',
        ]
    for name, (count, element) in shared.items():
        types[name] = f"memref<{count}x{element}, 3>"
        lines.append(
            f'%{name} = memref.view %shared[%x{offset}][] {{tile.name = "{name}"}}'
            f" : memref<0xi8, 3> to {types[name]}"
        )
        offset += -(-count * dtype.from_mlir(element).bytes // 1024) * 1024
    body = re.sub(r"\$(\w+)", lambda match: types[match[1]], "\n".join([*lines, body]))
    body = re.sub(r"@(\d+)", rf'loc("{SOURCE}":\1:1)', body)
    constants = "\n".join(
        f"%{kind}{n} = arith.constant {n} : {'i32' if kind == 'c' else 'index'}"
        for kind, n in sorted(set(re.findall(r"%([cx])(-?\d+)\b", body)))
    )
    thread, block = ("nvvm.read.ptx.sreg.tid.x", "nvvm.read.ptx.sreg.ctaid.x")
    if target.startswith("gfx"):
        thread, block = "rocdl.workitem.id.x", "rocdl.workgroup.id.x"
    text = f"""module attributes {{tile.target = "{target}"}} {{
        memref.global @shared : memref<0xi8, 3>
        func.func @kernel({", ".join(parameters)}) {{
          {constants}
          %true = arith.constant true
          %false = arith.constant false
          %t = {thread} : i32
          %i = arith.index_cast %t : i32 to index
          %block = {block} : i32
          %shared = memref.get_global @shared : memref<0xi8, 3>
          {body}
          return
        }}
        }}"""
    return text, offset


def run(
    body, threads=32, blocks=1, shared=None, maps=None, sanitize=False, target="sm_90a", cluster=1, **tensors
):
    """Updates `tensors` and returns the simulator. `maps` gives each tensor map's tensor, box and swizzle."""
    copies, maps = {name: aligned(array) for name, array in tensors.items()}, maps or {}
    text, shared_bytes = kernel_text(body, copies, maps, shared or {}, target)
    arguments = [array.ctypes.data for array in copies.values()]
    arguments += [tensor_map(copies[name], *rest) for name, *rest in maps.values()]
    allocations = [
        Allocation(name, x.ctypes.data, x.nbytes, x.shape, x.strides) for name, x in copies.items()
    ]
    simulator = Simulator(text, sanitize)
    simulator.launch(
        "kernel", (blocks, 1, 1), threads, shared_bytes, arguments, allocations, cluster=(cluster, 1, 1)
    )
    for name, array in tensors.items():
        array[...] = copies[name]
    return simulator


def only(condition, body, otherwise=None):
    """An `scf.if` on a comparison such as `slt, %t, %c16`."""
    name = f"%only{abs(hash((condition, body)))}"
    text = f"{name} = arith.cmpi {condition} : i32\nscf.if {name} {{\n{body}\n}}"
    return f"{text} else {{\n{otherwise}\n}}\n" if otherwise else f"{text}\n"


def small_integers(shape, dtype, seed=0):
    lowest = 0 if np.dtype(dtype).kind == "u" else -3
    return np.random.default_rng(seed).integers(lowest, 4, shape).astype(dtype)
