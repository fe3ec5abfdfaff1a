"""The CUDA path, from a call down to the driver's C interface."""

import threading

import fake_cuda
import pytest
import torch
from gpu_calls import (
    TENSOR,
    GpuTensor,
    build,
    on_gpu,
    pretend_to_have_cuda,
    rows,
    skip_the_compiler,
    with_scalars,
)

import tilec
import tilec.testing
from tilec.compat import device as queries
from tilec.compat import targets
from tilec.runtime.driver import interface
from tilec.runtime.launch import counters

pytestmark = pytest.mark.usefixtures("either_path")

CUBIN, PTX = b"\x7fELF", ".entry kernel"


@pytest.fixture(autouse=True)
def state(monkeypatch):
    skip_the_compiler(monkeypatch, ptx=PTX, cubin=CUBIN)
    return pretend_to_have_cuda(monkeypatch)


def with_tensor_map():
    body = f"%map = nv.tensor_map %a dims [0, 1] box [8, 32] swizzle 64 : {TENSOR} to !llvm.ptr"
    return build("(%m, %map : i32, !llvm.ptr)", body)


def test_a_launch_has_its_grid_arguments_and_stream(state):
    state.formats, a = ["Q", "i"], rows(5)
    build()(a)
    (launch,) = state.launches
    assert (launch.grid, launch.block, launch.stream) == ((5, 1, 1), (256, 1, 1), 0x500)
    assert launch.arguments == [a.data_ptr(), 5]
    assert (launch.function.name, launch.function.image) == ("kernel", CUBIN)


def test_scalars_arrive_in_their_own_formats(state):
    kernel = with_scalars(["i1", "f64", "i8", "bf16", "i64", "f16", "f32", "i16"])
    state.formats = list("BdbHqefh")
    kernel(rows(1), True, 0.1, -3, -1.5, -(2**40), 1e9, 2.5, -300)
    assert state.launches[0].arguments == [1, 0.1, -3, 0xBFC0, -(2**40), float("inf"), 2.5, -300]


def test_floats_of_8_bits_or_fewer_arrive_as_their_bits(state):
    state.formats = list("BBB")
    with_scalars(["f8E4M3FN", "f8E4M3FNUZ", "f4E2M1FN"])(rows(1), -1.0, -1.0, -1.0)
    assert state.launches[0].arguments == [0xB8, 0xC0, 0x0A]


def test_a_kernel_may_take_no_arguments(state):
    build("")(rows(1))
    assert len(state.launches) == 1


def test_the_tensors_choose_the_device_and_the_current_context_is_kept(state):
    state.contexts, kernel = [fake_cuda.context_of(0)], build()
    kernel(rows(1, index=1))
    kernel(rows(1, index=0))
    assert [(launch.function.device, launch.stream) for launch in state.launches] == [(1, 0x501), (0, 0x500)]
    assert state.contexts == [fake_cuda.context_of(0)]


def test_threads_that_share_a_kernel_keep_their_arguments_apart(state):
    state.formats, state.contexts, kernel = ["Q", "i"], [fake_cuda.context_of(0)], build()
    kernel(rows(1))

    def work(a):
        for _ in range(300):
            kernel(a)

    threads = [threading.Thread(target=work, args=(rows(count),)) for count in (17, 33, 49)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(state.launches) == 901
    assert all(launch.arguments[1] == launch.grid[0] for launch in state.launches)


def test_an_automatic_target_follows_the_device(state):
    kernel = build()
    assert kernel.target == "sm_90a"
    kernel(rows(1, index=2))
    assert kernel.variant.target == "sm_86"


@pytest.mark.parametrize(("target", "index", "image"), [("sm_80", 0, PTX.encode()), ("sm_80", 2, CUBIN)])
def test_a_later_generation_gets_the_ptx(state, target, index, image):
    build(target=target)(rows(1, index))
    assert state.launches[0].function.image == image


def test_a_driver_that_refuses_the_cubin_gets_the_ptx(state):
    state.refuses_cubins = True
    build()(rows(1))
    assert state.launches[0].function.image == PTX.encode()


def test_a_target_newer_than_the_device_is_refused():
    with pytest.raises(
        tilec.ArgumentError, match=r"compiled for sm_90a, which cuda:2 \(Fake GPU\) cannot run"
    ):
        build(target="sm_90a")(rows(1, index=2))


def test_host_tensors_are_refused_when_there_is_a_gpu():
    with pytest.raises(tilec.ArgumentError, match=r"`A` is on the CPU.*TILEC_SIMULATE=1"):
        build()(torch.zeros(1, 64, dtype=torch.float16))


def test_a_kernel_may_have_more_than_48_kb_of_shared_memory(state):
    build(attributes="shared_bytes = 200000")(rows(1))
    assert state.launches[0].shared_bytes == 200000


def test_more_shared_memory_than_the_device_has_is_refused():
    with pytest.raises(
        tilec.DriverError, match="needs 150000 bytes of shared memory, but Fake GPU has 101376"
    ):
        build(attributes="shared_bytes = 150000", target="sm_80")(rows(1, index=2))


@pytest.mark.parametrize(("count", "blocks"), [(100, 100), (1000, 264)])
def test_a_persistent_launch_starts_only_the_blocks_that_fit(state, count, blocks):
    build(attributes="shared_bytes = 100000, persistent")(rows(count))
    assert state.launches[0].grid == (blocks, 1, 1)


def test_a_persistent_launch_starts_only_the_clusters_that_fit(state):
    build(attributes="shared_bytes = 0, persistent, cluster = array<i64: 4, 1, 1>")(rows(1000))
    assert state.launches[0].grid == (fake_cuda.BLOCKS_IN_CLUSTERS, 1, 1)


def test_each_stream_keeps_its_counters_and_a_graph_gets_its_own(state, monkeypatch):
    body = "%bytes = arith.constant 8 : i64  %counters = tile.scratch %bytes {zeroed}"
    kernel, a, made = build("(%counters : !tile.ptr)", body), rows(1), []

    def zeros(device, size_bytes):
        made.append(on_gpu(torch.zeros(size_bytes, dtype=torch.uint8)))
        return made[-1]

    state.formats, stream = ["Q"], [0]
    monkeypatch.setattr(GpuTensor, "gpu", 0, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: stream[0])
    for name, value in {"_zeros": zeros, "_lasting_zeros": zeros, "_RESERVE_BYTES": 256}.items():
        monkeypatch.setattr(counters, name, value)
    for stream[0], state.is_capturing in [(7, False), (7, False), (9, False), *[(7, True)] * 3, (7, False)]:
        kernel(a)
    reserve, first, second, cleared = (each.data_ptr() for each in made)
    expected = [first, first, second, reserve, reserve + 128, cleared, first]
    assert [each.arguments[0] for each in state.launches] == expected


def test_a_cooperative_launch_must_fit_on_the_device(state):
    state.formats, a, kernel = ["Q", "i"], rows(264), build(attributes="shared_bytes = 0, cooperative")
    kernel(a)
    with pytest.raises(tilec.DriverError, match="all 265 blocks to run at once, but Fake GPU holds 264"):
        kernel(rows(265))
    (launch,) = state.cooperative_launches
    assert (launch.grid, launch.stream, launch.arguments) == ((264, 1, 1), 0x500, [a.data_ptr(), 264])
    assert state.launches == []


def test_code_for_an_amd_gpu_is_refused():
    with pytest.raises(tilec.ArgumentError, match=r"compiled for gfx942, which cuda:0 .* cannot run"):
        build(target="hip")(rows(1))


def test_an_empty_grid_launches_nothing(state):
    build()(rows(0))
    assert state.launches == []


def test_a_tensor_map_lists_dimensions_innermost_first_and_is_encoded_once(state):
    state.formats, a, kernel = ["i", "128s"], rows(24), with_tensor_map()
    kernel(a)
    kernel(a)
    assert state.tensor_maps == [
        {
            "type": 1,
            "address": a.data_ptr(),
            "sizes": [64, 24],
            "strides": [128],
            "box": [32, 8],
            "swizzle": 2,
        }
    ]
    assert [launch.arguments for launch in state.launches] == [[24, b"\1" * 128]] * 2


def test_another_tensor_of_the_same_shape_gets_its_own_map(state):
    state.formats, a, b, kernel = ["i", "128s"], rows(40), rows(40), with_tensor_map()
    kernel(a)
    kernel(b)
    assert [fields["address"] for fields in state.tensor_maps] == [a.data_ptr(), b.data_ptr()]
    assert state.launches[1].arguments[1] == b"\2" * 128


def test_an_empty_tensor_has_a_map_that_the_driver_accepts(state):
    with_tensor_map()(rows(0))
    assert state.tensor_maps[0]["sizes"] == [64, 1]


def test_a_plain_launch_has_no_attributes(state):
    build()(rows(1))
    assert state.launches[0].attributes is None and state.persisting_bytes == [0]


@pytest.mark.parametrize(
    ("asked", "attributes"),
    [
        ("dependent", {"programmaticStreamSerializationAllowed": (1,)}),
        ("cluster = array<i64: 16, 1, 1>", {"clusterDim": (16, 1, 1)}),
        ("cooperative, cluster = array<i64: 2, 1, 1>", {"cooperative": (1,), "clusterDim": (2, 1, 1)}),
    ],
)
def test_attributes_go_with_each_launch(state, asked, attributes):
    state.formats, state.contexts = ["Q", "i"], [fake_cuda.context_of(0)]
    kernel, a = build(attributes=f"shared_bytes = 512, {asked}"), rows(32, index=1)
    kernel(rows(16))
    kernel(a)
    assert [launch.attributes for launch in state.launches] == [attributes] * 2
    launch = state.launches[1]
    assert (launch.grid, launch.block, launch.shared_bytes) == ((32, 1, 1), (256, 1, 1), 512)
    assert (launch.stream, launch.arguments) == (0x501, [a.data_ptr(), 32])


def with_window():
    """128 bytes for each row after the first."""
    body = """
      %c128 = arith.constant 128 : i32
      %others = arith.subi %m, %c1 : i32
      %size = arith.muli %others, %c128 : i32
      %bytes = arith.extsi %size : i32 to i64
      tile.cache_window %A : !tile.ptr, %bytes hit_ratio 0.5"""
    return build(body=body)


def test_the_l2_window_follows_the_tensor_within_the_devices_limits(state):
    kernel, tensors = with_window(), [rows(count) for count in (5, 3, 1, 100)]
    for tensor in tensors:
        kernel(tensor)
    persisting, streaming = 2, 1
    assert [launch.attributes.get("accessPolicyWindow") for launch in state.launches] == [
        size and (tensor.data_ptr(), size, 0.5, persisting, streaming)
        for tensor, size in zip(tensors, [512, 256, None, fake_cuda.WIDEST_WINDOW_BYTES], strict=True)
    ]
    assert state.persisting_bytes == [0, 256, fake_cuda.MOST_PERSISTING_BYTES]


def test_the_cache_is_not_set_aside_while_a_graph_is_captured(state):
    state.is_capturing = True
    with_window()(rows(5, index=1))
    assert state.persisting_bytes == [0] and "accessPolicyWindow" in state.launches[0].attributes


def test_a_failed_launch_raises_the_drivers_error(state):
    state.launch_status = 701
    with pytest.raises(
        tilec.DriverError, match="launching kernel failed with CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"
    ):
        build()(rows(1))
    assert state.contexts == []


def test_tilelangs_questions_are_put_to_the_device():
    assert targets.check_cuda_availability() and queries.get_num_sms() == fake_cuda.MULTIPROCESSORS
    assert queries.get_max_dynamic_shared_size_bytes(2, "kb") == 99
    assert queries.get_persisting_l2_cache_max_size() == fake_cuda.MOST_PERSISTING_BYTES
    assert [*map(targets.get_target_compute_version, (None, "sm_80"))] == ["9.0", "8.0"]


@pytest.mark.parametrize(
    ("mark", "is_skipped"),
    [
        (lambda: tilec.testing.requires_cuda, False),
        (lambda: tilec.testing.requires_rocm, True),
        (lambda: tilec.testing.requires_cdna, True),
        (lambda: tilec.testing.requires_gfx950, True),
        (lambda: tilec.testing.requires_cuda_compute_version(8, 9), False),
        (lambda: tilec.testing.requires_cuda_compute_version_gt(9), True),
        (lambda: tilec.testing.requires_cuda_compute_version_eq(9), False),
        (lambda: tilec.testing.requires_cuda_compute_version_lt(10), False),
        (lambda: tilec.testing.requires_package("numpy.linalg"), False),
        (lambda: tilec.testing.requires_package("numpy", "no_such_package"), True),
    ],
)
def test_a_mark_skips_what_this_machine_cannot_run(mark, is_skipped):
    def test():
        pass

    (skip,) = mark()(test).pytestmark
    assert skip.args == (is_skipped,)


def test_unused_code_is_unloaded_once_it_has_run_unless_a_graph_holds_it(state, monkeypatch):
    monkeypatch.setattr(interface, "UNLOAD_BATCH", 2)
    live, dropped, captured = build(), [build(), build()], build()
    for kernel in (live, *dropped, captured):
        kernel(rows(1))
    state.is_capturing = True
    captured(rows(1))
    modules, kernel, dropped, captured = [each.function.module for each in state.launches], None, None, None
    first = build()
    first(rows(1))
    assert state.unloaded == []

    state.is_capturing = False
    second = build()
    second(rows(1))
    assert sorted(state.unloaded) == modules[1:3] and state.running.isdisjoint(state.unloaded)
    live(rows(1))


@pytest.mark.parametrize(
    ("capability", "target"), [((9, 0), "sm_90a"), ((10, 0), "sm_100a"), ((12, 0), "sm_120")]
)
def test_blackwells_small_tensor_maps_lose_bit_85(state, monkeypatch, capability, target):
    monkeypatch.setattr(fake_cuda, "DEVICES", [(capability, 232448)] * 3)
    kernel, state.formats, state.map_byte = with_tensor_map(), ["i", "128s"], 0xFF
    for count in (1008, 1024, 16, 4096, 1023):
        kernel(rows(count))
        cleared = int.from_bytes(state.launches[-1].arguments[1], "little") ^ (2**1024 - 1)
        assert kernel.variant.target == target
        assert cleared == (2**85 if count < 1024 and capability[0] > 9 else 0)
