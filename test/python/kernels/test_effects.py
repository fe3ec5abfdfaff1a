"""Each effect happens once, at the stated address, in the stated order."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec
import tilec.language as T


def test_old_value_is_used_in_a_test_and_as_an_index(run):
    @T.prim_func
    def program(Counter: T.Tensor((1,), "int32"), Slots: T.Tensor((300,), "int32")):
        with T.Kernel(2, threads=96) as bx:
            for i in T.Parallel(229):
                slot = T.atomic_add(Counter[0], 1, return_prev=True)
                if slot < 300:
                    Slots[slot] = bx * 229 + i

    counter, slots = torch.zeros(1, dtype=torch.int32), torch.full((300,), -1, dtype=torch.int32)
    run(program, counter, slots)
    assert counter.item() == 458 and len(slots.unique()) == 300 and slots.min() >= 0


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int32", "int64"])
@pytest.mark.parametrize("divisor", [1, 2])
@pytest.mark.sweep(targets=2)
def test_neighbouring_iterations_add_to_their_own_cells(run, dtype, divisor):
    @T.prim_func
    def program(X: T.Tensor((512,), dtype), Y: T.Tensor((2, 500), dtype)):
        with T.Kernel(2, threads=64):
            sums = T.alloc_shared((512,), dtype)
            T.clear(sums)
            for i in T.Parallel(512):
                T.atomic_add(Y[0, i // divisor], X[i])
                T.atomic_add(sums[i // divisor], X[i])
            T.atomic_add(Y[1, 0], sums)

    x = integers(512, dtype=T.dtype(dtype).as_torch())
    y = torch.zeros(2, 500, dtype=x.dtype)
    run(program, x, y)
    sums = torch.zeros(512).index_add(0, torch.arange(512) // divisor, x.float())
    assert_equal(y, 2 * sums[:500].expand(2, -1))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint8"])
def test_atomic_maximum_and_minimum(run, dtype):
    @T.prim_func
    def program(X: T.Tensor((80, 4), dtype), Y: T.Tensor((2, 4), dtype)):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(80, 4):
                T.atomic_max(Y[0, j], X[i, j])
                T.atomic_min(Y[1, j], X[i, j])

    x = integers(80, 4, dtype=T.dtype(dtype).as_torch(), limit=200)
    y = x[:2].clone()
    run(program, x, y)
    assert_equal(y, torch.stack([x.amax(0), x.amin(0)]))


def test_replicated_iterations_update_memory_once(run):
    @T.prim_func
    def program(X: T.Tensor((4, 128)), Sums: T.Tensor((3, 4)), Y: T.Tensor((4, 128))):
        with T.Kernel(1, threads=128):
            x, total = T.alloc_fragment((4, 128), "float32"), T.alloc_fragment((4,), "float32")
            T.copy(X, x)
            T.reduce_sum(x, total, dim=1)
            for i in T.Parallel(4):
                T.atomic_add(Sums[0, i], total[i])
                Sums[1, i] += total[i]
            for i in T.Parallel(4):
                total[i] += T.atomic_add(Sums[2, i], total[i], return_prev=True)
            for i in T.Parallel(4):
                Sums[1, i] += 1
                total[i] += Sums[1, i]
            for i, j in T.Parallel(4, 128):
                Y[i, j] = x[i, j] + total[i]

    x, sums, y = integers(4, 128), torch.ones(3, 4), torch.zeros(4, 128)
    run(program, x, sums, y)
    assert_equal(sums, x.sum(1) + torch.tensor([[1], [2], [1]]))
    assert_equal(y, x + 2 * x.sum(1, keepdim=True) + 3)


def test_memory_orders_reach_the_machine_code(run):
    @T.prim_func
    def program(Flags: T.Tensor((3,), "int32")):
        with T.Kernel(1, threads=1):
            T.atomic_store(Flags[0], 5, memory_order="release")
            T.atomic_add(Flags[1], T.atomic_load(Flags[0], memory_order="acquire"), memory_order="release")

    flags = torch.zeros(3, dtype=torch.int32)
    kernel = run(program, flags)
    assert flags.tolist() == [5, 5, 0]
    if run.is_amd:
        llir = kernel.asm["llir"]
        assert "fence release" in llir and " acquire, align" in llir and "syncscope" not in llir
        assert 0 < llir.index("fence acq_rel") < llir.index("atomicrmw add")
    else:
        ptx = kernel.asm["ptx"]
        assert "st.release.sys" in ptx and "ld.acquire.sys" in ptx
        assert 0 < ptx.index("fence.acq_rel.sys") < ptx.index("atom.sys.global.add")


def test_variable_from_outside_a_parallel_loop_as_a_temporary(run):
    @T.prim_func
    def program(X: T.Tensor((1024,)), Y: T.Tensor((1024,))):
        with T.Kernel(1, threads=64):
            value = T.alloc_var("float32")
            for i in T.Parallel(1024):
                value = X[i]
                while value > 4:
                    value -= 3
                Y[i] = value

    x, y = integers(1024, limit=20), torch.zeros(1024)
    run(program, x, y)
    assert_equal(y, torch.where(x > 4, (x - 2) % 3 + 2, x))


def test_vectorized_loop_keeps_its_dependences(run):
    @T.prim_func
    def program(X: T.Tensor((32, 16)), Y: T.Tensor((32, 16))):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            for j in T.vectorized(16):
                Y[tx, j] = X[tx, j]
            for j in T.vectorized(1, 16):
                X[tx, j] += X[tx, j - 1]

    x, y = integers(32, 16), torch.zeros(32, 16)
    kernel = run(program, x, y)
    assert_equal(x, y.cumsum(1))
    assert count(kernel, ": vector<4xf32> -> memref" if run.is_amd else "vector.store") == 4


def test_kernels_of_one_program_run_in_order(run):
    @T.prim_func
    def program(X: T.Tensor((4, 64)), Y: T.Tensor((64,))):
        partial = T.alloc_global((4, 64), "float32")
        with T.Kernel(4, threads=32) as bx:
            for j in T.Parallel(64):
                partial[bx, j] = X[bx, j] * (bx + 1)
        with T.Kernel(1, threads=64):
            for j in T.Parallel(64):
                for i in T.serial(4):
                    Y[j] += partial[i, j]

    x, y = integers(4, 64), torch.zeros(64)
    run(program, x, y)
    assert_equal(y, torch.arange(1.0, 5) @ x)


def test_layout_of_a_tensor_permutes_its_bytes(run):
    @T.prim_func
    def program(X: T.Tensor((16, 24)), Y: T.Tensor((16, 24))):
        with T.Kernel(1, threads=64):
            T.annotate_layout({Y: T.Layout(Y.shape, lambda i, j: [j // 8, i, j % 8])})
            T.copy(X, Y)

    x, y = integers(16, 24, limit=99), torch.zeros(16, 24)
    run(program, x, y)
    assert_equal(y.flatten(), x.view(16, 3, 8).transpose(0, 1).flatten())


def test_print_and_assert(run, capfd):
    @T.prim_func
    def program(X: T.Tensor((2,))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                T.device_assert(X[i] > 0, "positive")
                T.print(X[i], msg="element")

    kernel = run(program, torch.tensor([1.5, 2.5]))
    if run.is_amd:
        assert "global_atomic_add_x2" in kernel.asm["amdgcn"] and "s_trap" in kernel.asm["amdgcn"]
    else:
        assert "vprintf" in kernel.asm["ptx"] and "__assertfail" in kernel.asm["ptx"] and kernel.asm["cubin"]
    if run.device == "cpu":
        printed = capfd.readouterr().out
        assert printed.count("1.5") == printed.count("2.5") == 1
        with pytest.raises(tilec.SimulationError, match="positive"):
            run(program, torch.tensor([1.5, -1]))
