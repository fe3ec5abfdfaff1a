"""`T.attr`, and the other annotations that only schedule a kernel."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T

ROWS, WIDTH = 32, 64


def gather(finish):
    """The second warpgroup gathers rows, of which the negative ones are zeros, for the first."""

    @T.prim_func
    def program(
        A: T.Tensor((50, WIDTH), "float16"),
        Rows: T.Tensor((ROWS,), "int32"),
        B: T.Tensor((ROWS, WIDTH), "float16"),
    ):
        with T.Kernel(1, threads=256):
            tile, loaded = T.alloc_shared((ROWS, WIDTH), "float16"), T.alloc_barrier(128)
            tx = T.get_thread_binding()
            if tx >= 128:
                for part in T.serial(2):
                    i, j = part * 16 + (tx - 128) // 8, tx % 8 * 8
                    with T.attr("default", "async_scope", 1):
                        row = Rows[i]
                        for v in T.vectorized(8):
                            tile[i, j + v] = T.if_then_else(row % 3 != 0, A[row, j + v], T.float16(0))
                finish(loaded)
            else:
                T.barrier_wait(loaded, 0)
                T.copy(tile, B)

    return program


def incrementing_arrival(barrier):
    T.ptx_cp_async_barrier(barrier)
    T.ptx_arrive_barrier(barrier)


def arrival_before_a_store(barrier):
    T.cp_async_barrier_noinc(barrier)
    T.alloc_shared((256,), "int32")[T.get_thread_binding()] = 1


@pytest.mark.parametrize(
    ("finish", "copies"),
    [
        (T.cp_async_barrier_noinc, 2),
        (incrementing_arrival, 2),
        (arrival_before_a_store, 2),
        (T.barrier_arrive, 0),
    ],
)
def test_moves_are_asynchronous_only_if_their_author_awaits_them(hopper, finish, copies):
    a, b = integers(50, WIDTH, dtype=torch.float16, limit=99), torch.ones(ROWS, WIDTH, dtype=torch.float16)
    rows = torch.randint(0, 50, (ROWS,), dtype=torch.int32)
    kernel = hopper(gather(finish), a, rows, b)
    assert_equal(b, a[rows] * (rows % 3 != 0)[:, None])
    assert kernel.asm["ptx"].count("cp.async.cg") == copies
    assert ("cp.async.wait" in kernel.asm["ptx"]) == (finish is arrival_before_a_store)
    assert ("is not asynchronous" in remarks(kernel)) == (not copies)


@pytest.mark.parametrize("target", ["sm_80", "gfx942"], indirect=True)
def test_queue_scopes_commit_and_wait(run):
    @T.prim_func
    def program(A: T.Tensor((128,), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            tile, tx = T.alloc_shared((128,), "float32"), T.get_thread_binding()
            with T.attr(0, "async_commit_queue_scope", 0), T.attr(0, "async_scope", 1):
                tile[tx] = A[tx]
            with T.attr(0, "async_wait_queue_scope", 0), T.attr(0, "async_wait_inflight_count", 0):
                B[tx] = tile[127 - tx]

    a, b = integers(128, limit=99), torch.zeros(128)
    kernel = run.like_serial_reading(program, a, b)
    assert_equal(b, a.flip(0))
    assert count(kernel, "nvgpu.device_async_copy") == (not run.is_amd)


def doubling(annotate):
    @T.prim_func
    def program(A: T.Tensor((4, 128), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((128,), "float32")
            for k in T.Pipelined(4, num_stages=2, annotations={T.WSID: "steps"}):
                with annotate(tile):
                    T.copy(A[k, :], tile, annotations={T.WSID: "load"})
                for i in T.Parallel(128):
                    A[k, i] = 2 * tile[i]

    return program


def scheduled(tile):
    acquire, wait = T.WSSync.producer_acquire("tiles"), T.WSSync.consumer_wait("tiles", stage=1)
    roles = [T.WSRole("loads", warps_lo=0, warps_hi=4, max_nreg=24), T.WSRole("rest", warps_lo=4, warps_hi=8)]
    scopes = [T.WSScope("steps", {"loads": [acquire, "load"], "rest": [wait]}), T.WSScope(T.WSScope.ROOT, {})]
    T.annotate_ws_schedule(T.WSSchedule(8, roles, [T.WSPipeline("tiles", [tile], depth=2)], scopes))
    T.annotate_ws_pipeline_depth({tile: 2})
    return T.ws_op("load")


def test_hints_and_role_schedules_leave_the_program_as_it_is():
    hints = (lambda tile: T.attr(tile, "pragma_unroll_explicit", 1)), scheduled
    first, second = (doubling(hint) for hint in hints)
    assert str(first) == str(second)
    a = integers(4, 128)
    expected = 2 * a
    tilec.compile(second, execution_backend="reference")(a)
    assert_equal(a, expected)


def test_a_key_that_would_change_the_meaning_is_refused():
    with pytest.raises(tilec.UnsupportedError, match="'volatile_scope': use T"):
        doubling(lambda tile: T.attr(tile, "volatile_scope", 1))
