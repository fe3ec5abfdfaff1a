"""What the tracer cannot give its Python meaning is refused, at the line marked `# here`."""

# ruff: noqa: B007, F841
import math

import pytest
from tracing import assert_refused, in_kernel, refusal

import tilec.language as T
from tilec import UnsupportedError

# Python state that would leave a run-time block


@refusal("`x` was last assigned on line .* run-time `if`.*T.alloc_var")
def test_constant_assigned_under_a_condition(A, n):
    x = 1
    if n > 0:
        x = 2
    A[0, 0] = x  # here


@refusal("`x` was last assigned")
def test_value_assigned_in_both_arms(A, n):
    if n > 0:  # noqa: SIM108
        x = A[0, 1]
    else:
        x = A[1, 0]
    A[0, 0] = x  # here


@refusal("`x` was last assigned")
def test_assignment_in_the_other_arm(A, n):
    x = 1
    if n > 0:
        x = 2
    else:
        A[0, 0] = x  # here


@refusal("`x` was last assigned .* run-time loop")
def test_constant_assigned_in_a_loop_that_may_not_run(A, n):
    x = 1
    for i in range(n):
        x = 2
    A[0, 0] = x  # here


@refusal("`i` was last assigned")
def test_loop_variable_after_its_loop(A, n):
    for i in range(4):
        pass
    A[i, 0] = 0  # here


@refusal("`total` is read and then assigned in a run-time loop")
def test_accumulating_in_a_plain_name(A, n):
    total = 0
    for i in range(n):
        total += A[i, 0]  # here


@refusal("`front` is read and then assigned")
def test_swapping_buffers_in_a_loop(A, n):
    front, back = T.alloc_shared(4, "int32"), T.alloc_shared(4, "int32")
    for i in range(n):
        front, back = back, front  # here


@refusal("`k` is read and then assigned")
def test_counting_a_while_loop_in_a_plain_name(A, n):
    k = n
    while k > 0:
        k -= 1  # here


@refusal("`items` is a Python object")
def test_list_element_under_a_condition(A, n):
    items = [0]
    if n > 0:
        items[0] = 1  # here


@refusal("`items` is a Python object")
def test_append_in_a_loop(A, n):
    items = []
    for i in range(n):
        items.append(i)  # here


@refusal("`math` is a Python object")
def test_attribute_under_a_condition(A, n):
    if n > 0:
        math.answer = 42  # here


@refusal("is used outside the run-time block")
def test_value_smuggled_out_by_a_python_function(A, n):
    kept = []

    def keep(value):
        kept.append(value)

    if n > 0:
        keep(A[0, 1])
    A[0, 0] = kept[0]  # here


# Run-time values where Python needs its own


@refusal("only in the body of a kernel or a @T.macro")
def test_branch_in_a_python_function(A, n):
    def clip(x):
        return x if x > 0 else 0  # here

    A[0, 0] = clip(n)


@refusal("not traced unless they are macros")
def test_loop_in_a_python_function(A, n):
    def zero():
        for i in T.Parallel(4):  # here
            A[i, 0] = 0

    zero()


@refusal("Python needs an integer")
def test_indexing_a_list(A, n):
    A[0, 0] = [1, 2][n]  # here


@refusal("Python needs a number")
def test_python_math(A, n):
    A[0, 0] = math.exp(A[0, 1])  # here


@refusal("Python needs to know")
def test_filter_in_a_comprehension(A, n):
    A[0, 0] = sum(k for k in (1, 2) if k < n)  # here


@refusal("only between scalars")
def test_choosing_a_buffer(A, n):
    chosen = A if n > 0 else T.alloc_shared(4, "int32")  # here


@refusal("`/` between integers")
def test_true_division_of_integers(A, n):
    A[0, 0] = n / 2  # here


@refusal("between integers needs a constant exponent")
def test_integer_power_that_a_float_would_round(A, n):
    A[0, 0] = 3**n  # here


@refusal("a negative index")
def test_layout_that_starts_before_its_tensor(A, n):
    T.annotate_layout({A: lambda i, j: (2 * i - 63, j)})  # here


@refusal("division by zero")
def test_division_by_zero(A, n):
    A[0, 0] = n // 0  # here


@refusal("bitwise operators need integers")
def test_shifting_a_float(A, n):
    A[0, 0] = A[0, 0] << 1  # here


# Statements


@refusal("`try` is not supported", UnsupportedError)
def test_try(A, n):
    try:  # noqa: SIM105  # here
        A[0, 0] = 1
    except ValueError:
        pass


@refusal("`match` is not supported", UnsupportedError)
def test_match(A, n):
    match n:  # here
        case _:
            pass


@refusal("`:=` is not supported", UnsupportedError)
def test_assignment_expression(A, n):
    A[0, 0] = (x := n) + 1  # here


@refusal("`global` is not supported", UnsupportedError)
def test_global(A, n):
    global counter  # here


@refusal("`del` is not supported", UnsupportedError)
def test_del(A, n):
    del A[0, 0]  # here


@refusal("`yield` is not supported", UnsupportedError)
def test_yield(A, n):
    yield n  # here


@refusal("`else` after a loop", UnsupportedError)
def test_loop_with_else(A, n):
    for i in range(n):  # here
        break
    else:
        A[0, 0] = 1


@refusal("`while` needs a run-time condition")
def test_while_true(A, n):
    while True:  # here
        pass


@refusal("cannot have a `break`")
def test_break_in_parallel(A, n):
    for i in T.Parallel(4):
        if i > n:
            break  # here


@refusal("is unrolled, so its `break`")
def test_run_time_break_in_an_unrolled_loop(A, n):
    for k in (1, 2):
        if k > n:
            break  # here


@refusal("`return` cannot be inside a run-time `if`")
def test_conditional_return_from_a_macro(A, n):
    if n > 0:
        return 1  # here


@refusal("`raise` happens while tracing")
def test_conditional_raise(A, n):
    if n > 0:
        raise ValueError  # here


@refusal("macro `one` cannot be called inside")
def test_macro_in_a_guarded_operand(A, n):
    @T.macro
    def one():
        return 1

    A[0, 0] = n > 0 and one()  # here


@refusal("does nothing unless")
def test_loop_without_for(A, n):
    T.Parallel(4)  # here


@refusal("2 names to assign to, but 3 values")
def test_too_few_loop_variables(A, n):
    for i, j in T.Parallel(2, 3, 4):  # here
        pass


@refusal("step of a loop cannot be zero")
def test_zero_step(A, n):
    for i in range(0, 4, 0):  # here
        pass


@refusal("loop bound must be an integer")
def test_float_bound(A, n):
    for i in T.serial(64 / 2):  # here
        pass


def test_python_assert_fires_while_tracing():
    def body(Out):
        assert Out.shape == (3,), "three are needed"

    with pytest.raises(AssertionError, match="three are needed"):
        in_kernel(body)


# Buffers


@refusal(r"`A` has shape \(64, 64\), so it needs 2 indices, but got 1")
def test_one_index_for_two_dimensions(A, n):
    A[n] = 0  # here


@refusal("slice of `A` must have step 1")
def test_slice_with_a_step(A, n):
    T.clear(A[0:8:2, :])  # here


@refusal("is empty")
def test_empty_slice(A, n):
    T.clear(A[n + 4 : n, :])  # here


@refusal("index of `A` must be an integer")
def test_float_index(A, n):
    A[0.5, 0] = 0  # here


@refusal("index 4 is outside `table`")
def test_constant_index_outside_a_shared_buffer(A, n):
    table = T.alloc_shared(4, "int32")
    table[4] = 0  # here


@refusal("`A` is a whole buffer")
def test_operator_on_a_buffer(A, n):
    A += 1  # here


@refusal("use T.copy, T.fill or a T.Parallel loop")
def test_assigning_a_tile(A, n):
    A[:, :] = 0  # here


@refusal("cannot be indexed again")
def test_indexing_a_region(A, n):
    A[0:4, :][0, 0] = 1  # here


@refusal(r"known while tracing, but are \(n, 16\)")
def test_run_time_tile_size(A, n):
    T.alloc_fragment((n, 16), "float32")  # here


@refusal("'float17' is not a dtype")
def test_unknown_dtype(A, n):
    T.alloc_shared(4, "float17")  # here


@refusal(r"`A` is \(64, 64\) of float32 and the view is \(64, 32\)")
def test_reshape_to_another_size(A, n):
    T.reshape(A, (64, 32))  # here


@refusal("only reorders it")
def test_layout_that_pads_a_tensor(A, n):
    T.annotate_layout({A: lambda i, j: i * 65 + j})  # here


# Tile operations


def tiles(a, b, c, dtype="float16"):
    return T.alloc_shared(a, "float16"), T.alloc_shared(b, dtype), T.alloc_fragment(c, "float32")


@refusal("`q` has 64 and `k` has 96; is transpose_B missing")
def test_gemm_with_unequal_k(A, n):
    q, k, s = tiles((32, 64), (96, 64), (32, 96))
    T.gemm(q, k, s)  # here


@refusal(r"`q` and `k` gives shape \(32, 96\), but `s` has \(32, 64\)")
def test_gemm_into_another_shape(A, n):
    q, k, s = tiles((32, 64), (64, 96), (32, 64))
    T.gemm(q, k, s)  # here


@refusal("`q` is float16, `k` is bfloat16")
def test_gemm_of_two_dtypes(A, n):
    q, k, s = tiles((16, 16), (16, 16), (16, 16), "bfloat16")
    T.gemm(q, k, s)  # here


@refusal("A of T.gemm must be in shared memory or a fragment, but `A` is global")
def test_gemm_from_global_memory(A, n):
    _, k, s = tiles((64, 64), (64, 64), (64, 64))
    T.gemm(A, k, s)  # here


@refusal("tile sizes that are known while tracing")
def test_gemm_of_run_time_size(A, n):
    q, k, s = tiles((64, 64), (64, 64), (64, 64))
    T.gemm(q[:n, :], k, s)  # here


@refusal(r"`A` of shape \(64, 64\) to `tile` of shape \(32, 64\) needs equal shapes")
def test_copy_of_unequal_buffers(A, n):
    tile = T.alloc_shared((32, 64), "float32")
    T.copy(A, tile)  # here


@refusal("would drop part of the source")
def test_copy_into_a_smaller_tile(A, n):
    T.copy(A[0:64, :], T.alloc_shared((32, 64), "float32"))  # here


@refusal("as many dimensions")
def test_copy_does_not_broadcast(A, n):
    T.copy(A[0, :], T.alloc_shared((32, 64), "float32"))  # here


@refusal("T.copy involves the whole block")
def test_copy_in_parallel(A, n):
    row = T.alloc_shared(64, "float32")
    for i in T.Parallel(4):
        T.copy(A[i, :], row)  # here


@refusal(r"along dim 1 gives shape \(8\), but `sums` has \(16\)")
def test_reduction_into_another_shape(A, n):
    tile, sums = T.alloc_fragment((8, 16), "float32"), T.alloc_fragment(16, "float32")
    T.reduce_sum(tile, sums)  # here


@refusal("can only be updated as in")
def test_overwriting_a_reducer(A, n):
    sums = T.alloc_reducer(4, "float32", replication="all")
    T.clear(sums)
    for i in T.Parallel(4):
        sums[i] = sums[i] * 2  # here


@refusal("`sums` is used before it is finalised")
def test_reading_a_reducer_early(A, n):
    sums = T.alloc_reducer(4, "float32")
    T.reducer_init(sums)
    for i in T.Parallel(4):
        A[i, 0] = sums[i]  # here
    T.finalize_reducer(sums)


@refusal("`tile` is fragment")
def test_atomic_on_a_fragment(A, n):
    tile = T.alloc_fragment(4, "float32")
    T.atomic_add(tile[0], 1)  # here


@refusal("cannot be inside another")
def test_nested_kernels(A, n):
    with T.Kernel(1):  # here
        pass


@pytest.mark.parametrize("threads", [-1, 0, 1025, (32, 33), (-2, -64), 1.5, T.dynamic("n")])
def test_thread_counts(threads):
    def program():
        with T.Kernel(1, threads=threads):  # here
            pass

    assert_refused(lambda: T.prim_func(program), "threads")


def test_access_outside_a_kernel():
    def program(A: T.Tensor(4)):
        A[0] = 1  # here

    assert_refused(lambda: T.prim_func(program), "a write to `A` must be inside `with T.Kernel")


def test_size_that_no_argument_gives():
    def program(A: T.Tensor(4)):
        with T.Kernel(T.dynamic("blocks")):  # here
            pass

    assert_refused(lambda: T.prim_func(program), "`blocks` has no value")


def test_parameter_without_a_type():
    def program(A):  # here
        pass

    assert_refused(lambda: T.prim_func(program), "`A` needs an annotation")


@pytest.mark.parametrize(
    "name",
    [
        "sync_global",
        "alloc_tcgen05_smem_desc",
        "launch_thread",
    ],
)
def test_missing_features_are_named_when_used(name):
    feature = getattr(T, name)

    def body(Out):
        feature()  # here

    assert_refused(lambda: in_kernel(body), f"T.{name} is not supported: .+", UnsupportedError)
