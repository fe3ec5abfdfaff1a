"""The HIP path, from a call down to the C interface of fake_hip.c."""

import ctypes
import json
import re
import shutil
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpu_calls import (
    build,
    on_gpu,
    pretend_to_have_gpus,
    require_no_gpu,
    rows,
    skip_the_compiler,
    with_scalars,
)

import tilec
import tilec.language as T
from tilec.compat import device as questions
from tilec.compat import targets
from tilec.runtime import driver

pytestmark = pytest.mark.usefixtures("either_path")

HSACO = b"\x7fELF\0with a zero byte"


class Hip:
    def __init__(self, library):
        self.library = library
        self._records = (ctypes.c_char * 2**16).in_dll(library, "records")
        self._records.value = b""
        self.expect([])
        self.fail("")
        self.capture(None)
        self.on_wait(lambda: None)
        library.hipSetDevice(0)

    def capture(self, stream):
        ctypes.c_void_p.in_dll(self.library, "capturingStream").value = stream

    def on_wait(self, work):
        self._work = ctypes.CFUNCTYPE(None)(work)
        address = ctypes.cast(self._work, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self.library, "onSynchronize").value = address

    def expect(self, sizes):
        (ctypes.c_int * 64).in_dll(self.library, "argumentSizes")[: len(sizes) + 1] = [*sizes, 0]

    def fail(self, function):
        (ctypes.c_char * 64).in_dll(self.library, "failingFunction").value = function.encode()

    def requests(self, *kinds):
        records = [SimpleNamespace(**json.loads(line)) for line in self._records.value.splitlines()]
        return [record for record in records if record.request in kinds]

    def current_device(self):
        device = ctypes.c_int()
        self.library.hipGetDevice(ctypes.byref(device))
        return device.value


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Loaded from a folder that no search would find, as PyTorch loads the copy that it ships."""
    require_no_gpu()
    version = Path("/usr/include/hip/hip_version.h")
    if not version.exists() or "HIP_VERSION_MAJOR 5" not in version.read_text():
        pytest.skip("the stand-in needs HIP 5's headers, from Debian's libamdhip64-dev")
    path = tmp_path_factory.mktemp("with a space") / "libamdhip64.so.6"
    source = Path(__file__).with_name("fake_hip.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Werror=incompatible-pointer-types", source, "-o", path], check=True
    )
    return ctypes.CDLL(str(path))


@pytest.fixture
def hip_and_compiler(library, monkeypatch):
    pretend_to_have_gpus(monkeypatch, driver.hip)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    return Hip(library)


@pytest.fixture
def hip(hip_and_compiler, monkeypatch):
    skip_the_compiler(monkeypatch, hsaco=HSACO)
    return hip_and_compiler


def unpack(launch, formats):
    pairs = zip(formats, launch.arguments, strict=True)
    return [struct.unpack(format, bytes.fromhex(text))[0] for format, (_, text) in pairs]


def test_a_launch_has_its_grid_arguments_and_stream(hip):
    hip.expect([8, 4])
    kernel, a = build(attributes="shared_bytes = 4096"), rows(5)
    kernel(a)
    kernel(a)
    (load,), (launch, _) = hip.requests("load"), hip.requests("launch")
    assert (launch.name, launch.grid, launch.block) == ("kernel", [5, 1, 1], [256, 1, 1])
    assert (launch.shared_bytes, launch.stream) == (4096, 0x500)
    assert unpack(launch, "Qi") == [a.data_ptr(), 5]
    assert ctypes.string_at(load.image, len(HSACO)) == HSACO
    assert hip.requests("wait", "allocate") == []


def test_scalars_arrive_in_their_own_formats_at_their_natural_alignment(hip):
    hip.expect([1, 8, 1, 2, 8, 2, 4, 2])
    kernel = with_scalars(["i1", "f64", "i8", "bf16", "i64", "f16", "f32", "i16"])
    kernel(rows(1), True, 0.1, -3, -1.5, -(2**40), 0.5, 2.5, -300)
    (launch,) = hip.requests("launch")
    assert unpack(launch, "BdbHqefh") == [1, 0.1, -3, 0xBFC0, -(2**40), 0.5, 2.5, -300]
    assert [offset for offset, _ in launch.arguments] == [0, 8, 16, 18, 24, 32, 36, 40]


def test_a_kernel_may_take_no_arguments(hip):
    build("")(rows(1))
    assert len(hip.requests("launch")) == 1


def test_the_tensors_choose_the_device_and_the_current_one_is_kept(hip):
    kernel = build()
    kernel(rows(1, index=1))
    assert hip.current_device() == 0
    kernel(rows(1, index=0))
    assert [(launch.device, launch.stream) for launch in hip.requests("launch")] == [(1, 0x501), (0, 0x500)]


def test_an_automatic_target_follows_the_device(hip):
    kernel = build()
    assert kernel.target == "gfx942"
    kernel(rows(1, index=2))
    assert kernel.variant.target == "gfx950"


@pytest.mark.parametrize(("target", "index"), [("gfx942", 2), ("gfx90a", 0), ("sm_80", 0), ("auto", 3)])
def test_code_for_another_architecture_is_refused(hip, target, index):
    with pytest.raises(tilec.ArgumentError, match=rf"which cuda:{index} \(Fake Instinct\) cannot run"):
        build(target=target)(rows(1, index))
    assert hip.requests("load") == []


def test_the_properties_are_read_from_their_places(hip):
    assert driver.device(2).attribute("L2_CACHE_SIZE") == 4 << 20
    assert (questions.get_num_sms(), questions.get_registers_per_block()) == (304, 65536)
    assert questions.get_max_dynamic_shared_size_bytes(2, "kb") == 160
    assert (targets.check_hip_availability(), targets.check_cuda_availability()) == (True, False)
    assert targets.determine_fp8_type() == "float8_e4m3fnuz"


def test_more_shared_memory_than_the_device_has_is_refused(hip):
    kernel = build(attributes="shared_bytes = 100000")
    kernel(rows(1, index=2))
    with pytest.raises(tilec.DriverError, match=r"needs 100000 bytes of shared memory, but .* has 65536"):
        kernel(rows(1))


def test_a_persistent_launch_starts_only_the_blocks_that_fit(hip):
    build(attributes="shared_bytes = 40000, persistent")(rows(1000))
    assert hip.requests("launch")[0].grid == [304, 1, 1]


def test_a_cooperative_launch_must_fit_on_the_device(hip):
    hip.expect([8, 4])
    kernel, a = build(attributes="shared_bytes = 0, cooperative"), rows(608)
    kernel(a)
    with pytest.raises(tilec.DriverError, match="all 609 blocks to run at once, but Fake Instinct holds 608"):
        kernel(rows(609))
    (launch,) = hip.requests("cooperate")
    assert (launch.grid, launch.stream, unpack(launch, "Qi")) == ([608, 1, 1], 0x500, [a.data_ptr(), 608])
    assert hip.requests("launch") == []


def test_a_grid_of_2_to_the_32_threads_is_refused(hip):
    function, *_ = build().variant.functions(driver.device(0))
    function.launch((2**24 - 1, 1, 1), (0, 0), 0)
    with pytest.raises(tilec.DriverError, match="16777216 blocks of 256 threads"):
        function.launch((2**24, 1, 1), (0, 0), 0)
    assert len(hip.requests("launch")) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("hipModuleLoadData", "hipModuleLoadData failed with hipErrorInvalidImage: a fake failure"),
        ("hipModuleGetFunction", "hipModuleGetFunction failed with hipErrorNotFound"),
        ("hipModuleLaunchKernel", "launching kernel failed with hipErrorLaunchOutOfResources"),
    ],
)
def test_a_failure_raises_hips_error_and_leaves_nothing_behind(hip, function, message):
    kernel = build()
    hip.fail(function)
    with pytest.raises(tilec.DriverError, match=message):
        kernel(rows(1, index=1))
    assert (hip.current_device(), hip.library.hipGetLastError()) == (0, 0)
    hip.fail("")
    kernel(rows(1, index=1))
    assert len(hip.requests("launch")) == 1


def metadata(hsaco, folder):
    """The fields of the kernel's note, and the offset and size of each argument that the runtime supplies."""
    readelf = (
        shutil.which("llvm-readelf") or shutil.which("llvm-readelf-22") or pytest.skip("needs llvm-readelf")
    )
    (path := folder / "kernel.hsaco").write_bytes(hsaco)
    note = subprocess.run([readelf, "--notes", path], capture_output=True, text=True, check=True).stdout
    arguments = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(\w+)", note)
    explicit = [(int(offset), int(size)) for offset, size, kind in arguments if not kind.startswith("hidden")]
    return dict(re.findall(r"^    \.(\w+): +(\S+)$", note, re.MULTILINE)), explicit


@pytest.mark.parametrize(("target", "index"), [("gfx942", 0), ("gfx950", 2)])
def test_a_compiled_kernels_metadata_agrees_with_its_launch(hip_and_compiler, tmp_path, target, index):
    hip, n = hip_and_compiler, T.dynamic("n")

    @T.prim_func
    def main(
        A: T.Tensor((n,), "float64"),
        p: T.bool,
        q: T.float64,
        r: T.int8,
        s: T.bfloat16,
        t: T.int64,
        u: T.float8_e4m3fnuz,
        v: T.float16,
        w: T.float32,
        x: T.uint16,
        y: T.int4,
    ):
        with T.Kernel(2, threads=128):
            staged = T.alloc_shared((128,), "float64")
            thread = T.get_thread_binding()
            staged[thread] = A[thread] + sum(T.float64(each) for each in (p, q, r, s, t, u, v, w, x, y))
            A[thread] = staged[127 - thread]

    kernel, a = tilec.compile(main, target=target), on_gpu(torch.zeros(128, dtype=torch.float64), index)
    scalars = (True, 0.25, -3, -1.5, -(2**40), 1.0, 0.5, 2.5, 65535, 7)
    kernel(a, *scalars)
    fields, arguments = metadata(kernel.asm["hsaco"], tmp_path)
    hip.expect([size for _, size in arguments])
    kernel(a, *scalars)

    launch, (load,) = hip.requests("launch")[-1], hip.requests("load")
    assert ctypes.string_at(load.image, len(kernel.asm["hsaco"])) == kernel.asm["hsaco"]
    assert [offset for offset, _ in launch.arguments] == [offset for offset, _ in arguments]
    values = (a.data_ptr(), 128, True, 0.25, -3, 0xBFC0, -(2**40), 0x40, 0.5, 2.5, 65535, 7)
    expected = [
        struct.pack(format, value).hex() for format, value in zip("Qi?dbHqBefHb", values, strict=True)
    ]
    assert sorted(text for _, text in launch.arguments) == sorted(expected)
    assert fields["name"] == launch.name
    assert int(fields["max_flat_workgroup_size"]) >= launch.block[0] == 128
    assert (fields["wavefront_size"], fields["group_segment_fixed_size"]) == ("64", "0")
    assert launch.shared_bytes >= 128 * 8


@pytest.fixture
def printer():
    @T.prim_func
    def main(A: T.Tensor((1,))):
        with T.Kernel(1, threads=2):
            T.print(A[0], msg="a")
            T.print("done")

    kernel = tilec.compile(main, target="gfx942")
    return lambda: kernel(on_gpu(torch.zeros(1), 1))


def log_words(hip):
    (log,) = hip.requests("allocate")
    return np.ctypeslib.as_array((ctypes.c_int64 * (log.size // 8)).from_address(log.address))


def test_a_kernel_that_prints_gets_a_log_which_is_shown_once_it_has_run(hip_and_compiler, printer, capsys):
    hip = hip_and_compiler

    def work():
        words = log_words(hip)
        words[0] += 2
        words[1:8] = [0, 0, 1, np.float64(-2.5).view(np.int64), 1, 0, 0]

    hip.expect([8, 8])
    hip.on_wait(work)
    printer()
    printer()
    assert capsys.readouterr().out == "block (0) thread 1: a -2.5\nblock (0) thread 0: done\n" * 2
    (log,), steps = hip.requests("allocate"), hip.requests("fill", "launch", "wait")
    assert [(step.request, step.stream) for step in steps[3:]] == [
        (each, 0x501) for each in ("fill", "launch", "wait")
    ]
    assert (log.device, unpack(steps[1], "QQ")[1], hip.current_device()) == (1, log.address, 0)


def test_a_full_log_says_how_much_was_lost(hip_and_compiler, printer, capsys, caplog):
    def work():
        words = log_words(hip_and_compiler)
        words[0], words[1:] = 70000, 1

    hip_and_compiler.on_wait(work)
    printer()
    assert capsys.readouterr().out == "block (1) thread 1: done\n" * 65536
    assert "printed 70000 times; only 65536 fit" in caplog.text


def test_a_graph_cannot_capture_a_kernel_that_prints(hip_and_compiler, printer):
    hip_and_compiler.capture(0x501)
    with pytest.raises(tilec.DriverError, match="a graph cannot capture a kernel that prints"):
        printer()
    assert hip_and_compiler.requests("fill", "launch") == []


@pytest.mark.parametrize(
    ("function", "error"), [("hipMalloc", "OutOfMemory"), ("hipStreamSynchronize", "LaunchFailure")]
)
def test_a_failure_around_the_log_is_raised(hip_and_compiler, printer, function, error):
    hip_and_compiler.fail(function)
    with pytest.raises(tilec.DriverError, match=f"{function} failed with hipError{error}"):
        printer()
    assert hip_and_compiler.current_device() == 0


def test_unused_code_is_unloaded_after_a_wait_unless_a_graph_holds_it(hip, monkeypatch):
    monkeypatch.setattr(driver.interface, "UNLOAD_BATCH", 1)
    driver.device(0).retired.clear()
    captured, dropped = build(), build()
    for kernel in (captured, dropped):
        kernel(rows(1))
    hip.capture(0x500)
    captured(rows(1))
    hip.capture(None)
    kernel = captured = dropped = None
    build()(rows(1))
    requests = [each.request for each in hip.requests("load", "wait", "unload")]
    assert requests == ["load", "load", "wait", "unload", "load"]
