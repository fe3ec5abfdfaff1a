"""`break` ends a counted loop, however many iterations it has left, and `return` keeps what was done."""

import pytest
import torch
from harness import assert_equal, count

import tilec
import tilec.language as T

#: The simulator would take days over these.
ENDLESS = 2**31 - 1


def keys_and_places(size):
    keys = torch.randperm(size, generator=torch.Generator().manual_seed(0)).int()
    return keys, keys.argsort().int()


@pytest.mark.parametrize("loop", [T.serial, T.unroll, lambda stop: T.serial(0, T.int64(stop))])
@pytest.mark.sweep(targets=3)
def test_each_thread_leaves_when_it_has_found_its_key(run, loop):
    @T.prim_func
    def search(Keys: T.Tensor((64,), "int32"), Places: T.Tensor((64,), "int32"), most: T.int32):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            for i in loop(most):
                if Keys[i] == tx:
                    Places[tx] = i
                    break

    keys, places = keys_and_places(64)
    for most in (ENDLESS, 21, -3):
        run.like_serial_reading(search, keys, found := torch.full_like(keys, -1), most)
        assert_equal(found, places.where(places < most, -1))


def test_iterations_of_a_parallel_loop_leave_one_by_one(run):
    @T.prim_func
    def search(Keys: T.Tensor((150,), "int32"), Places: T.Tensor((150,), "int32")):
        with T.Kernel(1, threads=64):
            for key in T.Parallel(150):
                for i in T.serial(ENDLESS):
                    Places[key] = i
                    if Keys[i] == key:
                        break

    keys, places = keys_and_places(150)
    run.like_serial_reading(search, keys, found := torch.zeros_like(keys))
    assert_equal(found, places)


@pytest.mark.parametrize("loop", [T.serial, lambda stop: T.Pipelined(stop, num_stages=2)])
def test_a_block_leaves_a_loop_of_tile_operations(run, loop):
    @T.prim_func
    def sum_to_a_mark(X: T.Tensor((8, 256)), Y: T.Tensor((256,))):
        with T.Kernel(1, threads=128):
            row, total = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
            T.clear(total)
            for k in loop(ENDLESS):
                if X[k, 0] == 5 * 256:
                    break
                T.copy(X[k, :], row)
                for i in T.Parallel(256):
                    total[i] += row[255 - i]
            T.copy(total, Y)

    x = torch.arange(8 * 256.0).reshape(8, 256)
    run.like_serial_reading(sum_to_a_mark, x, y := torch.zeros(256))
    assert_equal(y, x[:5].sum(0).flip(0))


@pytest.mark.parametrize("reopens", ["by the index", "by the other side", "by a later statement"])
def test_a_test_that_may_pass_again_does_not_end_the_loop(run, reopens):
    @T.prim_func
    def program(Y: T.Tensor((64,), "int32"), n: T.int32):
        with T.Kernel(1, threads=64):
            wait = T.alloc_var("int32", init=2)
            for i in T.serial(n):
                if wait < (i if reopens == "by the index" else 1):
                    Y[T.get_thread_binding()] += i
                elif reopens == "by the other side":
                    wait -= 1
                if reopens == "by a later statement":
                    wait -= 1

    kernel = run.like_serial_reading(program, y := torch.zeros(64, dtype=torch.int32), 7)
    assert y.all() and count(kernel, "scf.while") == 0


@T.prim_func
def overwrites_unless_it_returns(Out: T.Tensor((64,), "int32"), stop: T.int32):
    with T.Kernel(1, threads=64):
        tx = T.get_thread_binding()
        Out[tx] = 1001
        if tx >= stop:
            return
        Out[tx] = 1002


@T.prim_func
def returns_from_a_loop(Out: T.Tensor((4, 64), "int32"), stop: T.int32):
    with T.Kernel(1, threads=64):
        tx = T.get_thread_binding()
        for k in range(4):
            if tx + k >= stop:
                return
            Out[k, tx] = 1001


def test_a_thread_that_returns_keeps_its_earlier_stores(run):
    lanes, steps = torch.arange(64), torch.arange(4)[:, None]
    run(overwrites_unless_it_returns, out := torch.zeros(64).int(), 40)
    assert_equal(out, (1001 + (lanes < 40)).int())
    run(returns_from_a_loop, out := torch.zeros(4, 64).int(), 40)
    assert_equal(out, (1001 * (lanes + steps < 40)).int())


def test_llvm_keeps_the_stores_before_a_return():
    """The simulator runs the code from before LLVM."""
    assert "1001" in tilec.compile(overwrites_unless_it_returns, target="sm_80").asm["ptx"]
    ptx = tilec.compile(returns_from_a_loop, target="sm_80").asm["ptx"]
    assert ptx.count("setp") == 4, "each step has its own test"
