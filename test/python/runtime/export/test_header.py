"""Headers are compiled against NVIDIA's cuda.h, and call the stand-in driver. They must do as Python does."""

import ctypes
import itertools
import math
import random
import re
import shutil
import struct
import subprocess
from types import SimpleNamespace

import fake_cuda
import pytest
import torch
from saved_programs import product, twice

import tilec
import tilec.language as T
from tilec.compiler import Assumptions
from tilec.dtypes import dtype
from tilec.ir.host import HostCode, LaunchSite, Parameter, Signature, arithmetic
from tilec.ir.host.routine import FLOAT_TYPES, INTEGER_TYPES, Block, Op, Routine
from tilec.plan import TensorMap
from tilec.runtime.driver.cuda import CudaDevice
from tilec.runtime.driver.interface import Arguments
from tilec.runtime.export import c_code, header
from tilec.runtime.export.bundle import Bundle
from tilec.targets.nvidia.toolchain import find_ptxas

INCLUDE = (find_ptxas() or fake_cuda.Path("/bin/ptxas")).parents[1] / "include"
pytestmark = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("c++") and (INCLUDE / "cuda.h").exists()),
    reason="needs C and C++ compilers, and cuda.h",
)
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror", "-isystem", INCLUDE]
STREAM, RESIDENT_BLOCKS = 0x500, fake_cuda.MULTIPROCESSORS * fake_cuda.BLOCKS_PER_MULTIPROCESSOR
C_TYPES = {"CUdeviceptr": "uint64", "bool": "bool", "float": "float", "double": "double"}


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char_p))


class Launcher:
    """Builds a header named `k` into a library whose calls of the driver reach `fake_cuda`."""

    def __init__(self, path, variants):
        text = path.read_text()
        lines = ["#include <cuda.h>", "void (*(*resolve)(const char *))(void);"]
        for name in sorted(set(re.findall(r"\b(cu[A-Z]\w+)\(", text))):
            lines += [f"#undef {name}", f'#define {name} ((__typeof__(&{name}))resolve("{name}"))']
        lines += [f'#include "{path.name}"', "k_module loaded;"]
        lines += [f"__typeof__(&k_{name}) {name} = k_{name};" for name in ("load", "launch", "unload")]
        source, library = path.with_suffix(".c"), path.with_suffix(".so")
        source.write_text("\n".join([*lines, ""]))
        checks = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
        command = ["cc", "-std=c11", *STRICT, *checks, "-shared", "-fPIC", source, "-o", library, "-lm"]
        subprocess.run(command, check=True)
        self._library = ctypes.CDLL(str(library))
        self._pointer("resolve").value = ctypes.cast(fake_cuda._resolve, ctypes.c_void_p).value
        self._module = ctypes.addressof(self._pointer("loaded"))
        declared = re.search(r"^k_launch\(.*CUstream stream(.*)\) \{", text, re.MULTILINE)[1].split()[1::2]
        self._types = [getattr(ctypes, f"c_{C_TYPES.get(type, type[:-2])}") for type in declared]
        self._sites = {site.kernel: site for site in variants[0].host.sites}
        self.variants = variants

    def _pointer(self, name):
        return ctypes.c_void_p.in_dll(self._library, name)

    def _call(self, name, result, types=(), arguments=()):
        function = ctypes.CFUNCTYPE(result, ctypes.c_void_p, *types)(self._pointer(name).value)
        return function(self._module, *arguments)

    def load(self, device=0):
        fake_cuda.state.contexts[:] = [] if device is None else [fake_cuda.context_of(device)]
        return self._call("load", Status).message.decode()

    def unload(self):
        self._call("unload", None)

    def launch(self, *arguments):
        """Returns the message, which is empty on success."""
        status = self._call("launch", Status, [ctypes.c_void_p, *self._types], [STREAM, *arguments])
        assert bool(status.code) == bool(status.message)
        return status.message.decode()

    def check(self, monkeypatch, *arguments, variant=0, held=None):
        """Launches, and compares the driver's record with what that variant's Python plans."""
        state, host, maps = fake_cuda.state, self.variants[variant].host, []
        del state.launches[:], state.tensor_maps[:], state.allocations[:], state.memory_requests[:]
        sizes = itertools.count(1)
        services = SimpleNamespace(
            scratch=lambda size: next(sizes) << 32 if size else 0,
            tensor_map=lambda *fields: maps.append(fields) or bytes([len(maps)]) * 128,
        )
        planned = [each for each in host.plan(services, *held or arguments) if min(each[1])]
        layouts = iter([Arguments(host.sites[each[0]].argument_types) for each in planned])

        def launch(*fields, real=fake_cuda._launch):
            state.formats = [f"{size}s" for size in next(layouts).sizes]
            return real(*fields)

        with monkeypatch.context() as patch:
            patch.setattr(fake_cuda, "_launch", launch)
            assert self.launch(*arguments) == ""
        for actual, (number, grid, values, _) in zip(state.launches, planned, strict=True):
            site = host.sites[number]
            grid = (min(grid[0], RESIDENT_BLOCKS), 1, 1) if site.is_persistent else grid
            assert (actual.function.name, actual.grid, actual.stream) == (site.kernel, grid, STREAM)
            assert (actual.block, actual.shared_bytes) == ((site.threads, 1, 1), site.shared_bytes)
            for position, (type, found) in enumerate(zip(site.argument_types, actual.arguments, strict=True)):
                assert same(unpack(type, found), values[position]), (position, arguments)
        return maps


def unpack(type, data):
    if type == "bf16":
        return struct.unpack("f", b"\0\0" + data)[0]
    if type in FLOAT_TYPES:
        return struct.unpack({2: "e", 4: "f", 8: "d"}[len(data)], data)[0]
    return data if type == "tensor_map" else int.from_bytes(data, "little", signed=True)


def same(a, b):
    return a == b or (a != a and b != b)


@pytest.fixture(autouse=True)
def state(monkeypatch):
    monkeypatch.setattr(fake_cuda, "state", fake_cuda.State())
    return fake_cuda.state


def launcher(program, folder, targets="sm_90a"):
    kernel = tilec.compile(program, target="sm_90a")
    kernel.save_header(folder / "k.h", targets)
    built = Launcher(folder / "k.h", kernel.variants_to_save("sm_90a"))
    assert built.load() == ""
    return built


def test_a_product_gets_its_tensor_maps_its_variant_and_its_target(tmp_path, monkeypatch, state):
    k = launcher(product, tmp_path, ["sm_80", "sm_90a"])
    a, b, c = 1 << 40, 2 << 40, 3 << 40
    for variant, rows in ((0, 64), (0, 2**20), (1, 77)):
        maps = k.check(monkeypatch, a, b, c, rows, variant=variant)
        assert len(maps) >= 2 and state.launches[0].function.image.startswith(b"\x7fELF")
        assert state.tensor_maps == [
            {
                "type": {2: 1, 4: 2}[element_bytes],
                "address": address,
                "sizes": list(sizes[::-1]),
                "strides": list(strides[-2::-1]),
                "box": list(box[::-1]),
                "swizzle": {0: 0, 32: 1, 64: 2, 128: 3}[swizzle_bytes],
            }
            for address, element_bytes, sizes, strides, box, swizzle_bytes in maps
        ]
    assert k.check(monkeypatch, a + 2, b, c, 64, variant=2) == []

    del state.launches[:]
    assert k.launch(0, b, 0, 0) == "" and state.launches == []
    assert ("fill 128 with 0", 1 << 32, STREAM) in state.memory_requests
    assert k.launch(0, b, c, 64) == "argument `A` is null"
    assert k.launch(a, b, c + 2, 64) == "argument `C` is not aligned to its elements"
    assert k.launch(a, b, c, -1) == "argument `m` is negative"
    state.launch_status = 719
    assert k.launch(a, b, c, 64) == "cuLaunchKernelEx"

    k.unload()
    assert len(state.unloaded) == 5 and k.launch(a, b, c, 64) == "the module is not loaded"
    state.launch_status, state.refuses_cubins, state.formats = 0, True, []
    for device, target in ((0, b".target sm_90a"), (2, b".target sm_80")):
        assert k.load(device) == "" == k.launch(a, b, c, 64)
        assert target in state.launches[-1].function.image


def test_blackwells_small_tensor_maps_lose_bit_85(tmp_path, monkeypatch, state):
    monkeypatch.setattr(fake_cuda, "DEVICES", [((9, 0), 232448), ((12, 0), 101376)])
    k, state.map_byte = launcher(product, tmp_path, ["sm_90a", "sm_120"]), 0xFF
    for device, rows, cleared in ((0, 1008, 0), (1, 1008, 2**85), (1, 1024, 0)):
        target = tilec.compile(product, target=("sm_90a", "sm_120")[device])
        first = target.variant.host.sites[0].argument_types.index("tensor_map")
        state.formats, state.tensor_maps = ["B"] * first + ["128s"], []
        assert k.load(device) == "" == k.launch(1 << 40, 2 << 40, 3 << 40, rows)
        assert state.tensor_maps[0]["address"] == 1 << 40
        assert int.from_bytes(state.launches[-1].arguments[-1], "little") == 2**1024 - 1 - cleared


def test_a_product_of_floats_gets_tensor_maps_that_round(tmp_path, monkeypatch, state):
    @T.prim_func
    def squared(A: T.Tensor((64, 64)), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float32"), T.alloc_fragment((64, 64), "float32")
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.gemm(a, a, c, transpose_B=True, clear_accum=k == 0)
            T.copy(c, C)

    maps = [TensorMap(*fields) for fields in launcher(squared, tmp_path).check(monkeypatch, 1 << 40, 2 << 40)]
    tfloat32, uint32 = 11, 2
    assert [(each["type"], each["strides"]) for each in state.tensor_maps] == [
        (tfloat32, [256]),
        (uint32, [256]),
    ]
    assert [CudaDevice.map_format(None, each)[0] for each in maps] == [tfloat32, uint32]


def test_an_authors_tensor_map_has_its_type(tmp_path, monkeypatch, state):
    rows = T.dynamic("rows")

    @T.prim_func
    def program(A: T.Tensor((rows, 64), "bfloat16")):
        with T.Kernel(1, threads=32):
            descriptor = T.create_tma_descriptor(9, 2, A.data, 64, rows, 2, 128, 32, 8, 1, 1, 0, 2, 0, 0)
            T.inline_asm("prefetch.tensormap [$0];", descriptor)

    (fields,) = launcher(program, tmp_path).check(monkeypatch, 1 << 40, 24)
    bfloat16 = 9
    assert [(each["type"], each["sizes"], each["strides"]) for each in state.tensor_maps] == [
        (bfloat16, [64, 24], [128])
    ]
    assert CudaDevice.map_format(None, TensorMap(*fields))[0] == bfloat16


def test_scratch_is_freed_and_a_refused_call_launches_nothing(tmp_path, monkeypatch, state):
    k = launcher(twice, tmp_path)
    k.check(monkeypatch, 0x1000, 1.5, 0x2000, 48)
    assert len(state.launches) == 2 and state.allocations == [4 * 48]
    assert state.memory_requests == [("allocate", 1 << 32, STREAM), ("free", 1 << 32, STREAM)]
    assert re.fullmatch(r".*saved_programs\.py:\d+: assertion failed: too long", k.launch(16, 1, 32, 1000))
    assert len(state.launches) == 2 and len(state.allocations) == 1
    assert k.load(2) == "this GPU runs none of the targets sm_90a"
    assert k.load(None) == "no CUDA context is current"


def test_a_persistent_launch_in_clusters_gets_cleared_counters(tmp_path, state):
    m = T.dynamic("m")

    @T.prim_func
    def main(A: T.Tensor((m, 2, 64, 8192), "float16"), C: T.Tensor((m, 2, 64, 64))):
        with T.Kernel(2, m, cluster_dims=2) as (x, y):
            a, c = T.alloc_shared((64, 256), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(32, num_stages=4):
                T.copy(A[y, x, 0, k * 256], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C[y, x, 0, 0])

    kernel = tilec.compile(main, target="sm_90a")
    bundle = Bundle(kernel.signature, (), {"sm_90a": [kernel.variant]})
    header.write(tmp_path / "k.h", bundle, None)
    k = Launcher(tmp_path / "k.h", [kernel.variant])
    assert k.load() == "" == k.launch(1 << 40, 2 << 40, 16)
    assert [verb for verb, *_ in state.memory_requests if "fill" in verb] == ["fill 128 with 0"]
    assert k.launch(1 << 40, 2 << 40, 132 * 16) == "" and len(state.allocations) == 2
    assert state.launches[1].grid == (fake_cuda.BLOCKS_IN_CLUSTERS, 1, 1)


def test_a_launch_finds_the_overlaps_that_python_does(tmp_path, state):
    rows, stride = T.dynamic("rows"), T.dynamic("stride")

    @T.prim_func
    def main(A: T.StridedTensor((rows, 16), (stride, 1), "int8"), target: T.ptr):
        B = T.make_tensor(target, (T.ceildiv(rows, 2), 16), "int8", (stride, 1))
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(T.ceildiv(rows, 2), 16):
                B[i, j] = A[2 * i, j]

    k, binder, generator = launcher(main, tmp_path), tilec.compile(main).binder, random.Random(0)
    memory, seen = torch.zeros(1024, dtype=torch.int8), set()
    for _ in range(200):
        count, step, start, other = (
            generator.choice(each) for each in ((1, 2, 5), (32, 48), *[range(0, 128, 8)] * 2)
        )
        a, target = memory.as_strided((count, 16), (step, 1), start), memory.data_ptr() + other
        assert k.launch(a.data_ptr(), target, count, step) == ""
        variant = k.variants[
            next(
                n
                for n, each in enumerate(fake_cuda._functions[-len(k.variants) :])
                if each is state.launches[-1].function
            )
        ]
        assert variant.assumptions.overlaps == binder.bind([a, target]).assumptions.overlaps
        seen.add(variant.assumptions.overlaps)
    assert seen == {(), ((0, 1),)}


def test_a_written_tensor_whose_own_elements_overlap_is_refused(tmp_path):
    stride = T.dynamic("stride")

    @T.prim_func
    def main(A: T.StridedTensor((4, 16), (stride, 1), "int8")):
        with T.Kernel(1, threads=32):
            T.fill(A, 1)

    k, refusal = launcher(main, tmp_path), "the kernel writes argument `A`, whose own elements overlap"
    assert [k.launch(256, step) for step in (0, 1, 15, 16, 17)] == [refusal] * 3 + ["", ""]


def test_launches_keep_their_attributes(tmp_path, monkeypatch, state):
    @T.prim_func
    def main(A: T.Tensor((2048,), "int32"), blocks: T.int32):
        with T.ClusterKernel(16, cluster_dims=16, threads=32) as block:
            T.annotate_l2_hit_ratio({A: 0.5})
            T.pdl_sync()
            A[block] = 1
        with T.Kernel(blocks, threads=32) as block:
            T.sync_grid()
            A[block] = 2

    k = launcher(main, tmp_path)
    k.check(monkeypatch, 0x1000, RESIDENT_BLOCKS // 16 * 16)
    first = {
        "accessPolicyWindow": (0x1000, fake_cuda.WIDEST_WINDOW_BYTES, 0.5, 2, 1),
        "clusterDim": (16, 1, 1),
        "programmaticStreamSerializationAllowed": (1,),
    }
    assert [each.attributes for each in state.launches] == [first, {"cooperative": (1,)}]
    assert "needs all the blocks to run at once" in k.launch(0x1000, RESIDENT_BLOCKS + 1)
    assert "the grid is negative" in k.launch(0x1000, -1)
    assert len(state.launches) == 2


def test_any_names_give_valid_c_and_cpp_and_headers_go_together(tmp_path):
    @T.prim_func
    def größe(int: T.Tensor((4,)), NULL: T.float16, π: T.bool, θ: T.uint8, module: T.int64, PREFIX: T.int32):
        assert module > 0, '*/ "??/\n\\ é PREFIX'
        with T.Kernel(1, threads=32):
            int[0] = NULL + π + θ + module + PREFIX

    kernel = tilec.compile(größe, target="sm_80")
    kernel.save_header(tmp_path / "2 words.h")
    kernel.save_header(tmp_path / "k.h")
    uses = "int main() { kernel_2_words_module a; k_module b; return k_load(&b).code + sizeof a; }"
    (tmp_path / "main.cc").write_text(f'#include "2 words.h"\n#include "k.h"\n#include "k.h"\n{uses}\n')
    subprocess.run(["c++", "-std=c++11", *STRICT, "-fsyntax-only", tmp_path / "main.cc"], check=True)
    k = Launcher(tmp_path / "k.h", kernel.variants_to_save("sm_80"))
    assert k.launch(16, 1, 1, 1, 0, 0) == "the module is not loaded"
    assert k.load() == "" and k.launch(16, 1, 1, 1, 0, 0).endswith('failed: */ "??/\n\\ é PREFIX')

    with pytest.raises(tilec.ArgumentError, match="must be a C identifier"):
        kernel.save_header(tmp_path / "k.h", name="a-b")
    with pytest.raises(tilec.UnsupportedError, match="cannot be for gfx942"):
        kernel.save_header(tmp_path / "k.h", "gfx942")


def every_operation():
    """A routine of two arguments of each type, which passes the result of every op to a kernel."""
    kinds = [*INTEGER_TYPES, *FLOAT_TYPES]
    types, ops, passed = [kind for kind in kinds for _ in "ab"], [], []
    arguments = tuple(range(len(types)))

    def new(type):
        types.append(type)
        return len(types) - 1

    def add(name, type, *operands, attributes=(), into=ops):
        into.append(Op(name, operands, (new(type),), attributes))
        passed.extend(into[-1].results * (into is ops))
        return len(types) - 1

    conversions = {"fptosi": "i32", "fptoui": "i64", "extui": "i64", "index_castui": "i64", "extf": "f64"}
    conversions |= {"extsi": "i64", "index_cast": "i64", "trunci": "i1", "truncf": "f16"}
    for number, type in enumerate(kinds):
        a, b, is_float = 2 * number, 2 * number + 1, type in FLOAT_TYPES
        for name, template in {**c_code._INTEGERS, **c_code._FLOATS}.items():
            takes_floats = name.startswith(("cmpf", "fpto", "is")) or (
                name in c_code._FLOATS and "itofp" not in name
            )
            # In f64, the last bit of a function depends on whose library it is.
            is_inexact = type == "f64" and re.match(r"(?!fm|fabs|is|sqrt|ceil|floor|copy)\w+\(", template)
            if takes_floats != is_float or is_inexact or (name, type) == ("extui", "i64"):
                continue
            result = "i1" if name.startswith(("cmp", "is")) else conversions.get(name, type)
            if name in c_code._DIVISIONS:
                add(name, result, a, add("ori", type, b, add("constant", type, attributes=(1,))))
            else:
                for each in ("f16", "f32", "f64") if "itofp" in name else [result]:
                    add(name, each, *(a, b)[: 1 + bool(re.search(r"\{[su]?b\}", template))])
        add("select", type, 0, a, b)
        for value in (-math.inf, math.nan, -0.5) if is_float else (-(2**63), 5):
            add("constant", type, attributes=(value,))
        if is_float:
            add("bitcast", type, add("bitcast", f"i{type[-2:]}", add("maxnumf", type, a, passed[-1])))

    # Swaps two values in each of up to 7 iterations, unless a branch adds them.
    zero, one, seven = (add("constant", "i8", attributes=(value,)) for value in (0, 1, 7))
    count, index, x, y, z, inner = add("andi", "i8", 4, seven), *map(new, ["i8"] * 4), []
    total = add("addi", "i8", x, index, into=inner)
    branch = Op("if", (0,), (z,), (), (Block((), tuple(inner), (total,)), Block((), (), (x,))))
    results = new("i8"), new("i8")
    ops.append(Op("for", (zero, count, one, 4, 5), results, (), (Block((index, x, y), (branch,), (y, z)),)))
    passed += results
    ops.append(Op("launch", (one, one, one, *passed), (), (0,)))

    site = LaunchSite("kernel", 32, 0, False, False, tuple(types[value] for value in passed), None)
    names = tuple(f"x{number}" for number in arguments)
    return HostCode("main", names, Routine(tuple(types), Block(arguments, tuple(ops), ())), (site,), ())


def test_every_operation_computes_what_python_does(tmp_path, monkeypatch):
    host = every_operation()
    assert {op.name for op in host.routine.body.walk()} >= arithmetic.OPS
    types = host.routine.types[: len(host.argument_names)]
    elements = [dtype.from_mlir(type) for type in types]
    parameters = tuple(Parameter(n, f"x{n}", "scalar", element) for n, element in enumerate(elements))
    kernels = {"kernel": SimpleNamespace(text="", binary=None)}
    variant = SimpleNamespace(host=host, assumptions=Assumptions(), lowered=SimpleNamespace(kernels=kernels))
    bundle = Bundle(Signature("main", parameters, (), {}, None), [], {"sm_80": [variant]})
    header.write(tmp_path / "k.h", bundle, None)
    k = Launcher(tmp_path / "k.h", [variant])
    assert k.load() == ""

    generator = random.Random(0)
    floats = [0.0, 1.0, -2.5, 0.1, 0.5, 65519.0, 65520.0, 3e38, -1e-40, 6e-8, 2049.0, math.inf, math.nan]
    for _ in range(60):
        given, held = [], []
        for type, element in zip(types, elements, strict=True):
            if element.is_float:
                given.append(ctypes.c_float(generator.choice([*floats, generator.uniform(-9, 9)])).value)
                held.append(arithmetic.rounded(given[-1], element))
            else:
                bits = INTEGER_TYPES[type]
                choices = [0, 1, -1, 3, -4, 1 << (bits - 1), generator.getrandbits(bits)]
                given.append(arithmetic.wrapper(bits)(generator.choice(choices)))
                held.append(given[-1])
        k.check(monkeypatch, *given, held=held)
