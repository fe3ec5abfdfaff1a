"""A kernel whose configurations go wrong in each way that a tuner must survive."""

import tilec
import tilec.language as T

SIZE = 32
UNCHECKED = {tilec.PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True}


def increment(**options):
    """With `way="right"`, it returns `A + 1`. No element of `A` may be negative."""

    @tilec.jit(pass_configs=UNCHECKED, **options)
    def increment(A: T.Tensor((SIZE,), "int32"), way="right", threads=32):
        B = T.empty((SIZE,), "int32")
        with T.Kernel(1, threads=threads):
            if way == "too large":
                shared = T.alloc_shared((1024, 1024), "int32")
                T.fill(shared, 1)
                T.copy(shared[0, :SIZE], B)
            for i in T.Parallel(SIZE):
                B[i] = A[i] + (2 if way == "wrong" else 1)
            if way == "stray":
                B[(T.cast(A[0], "int64") + 1) << 40] = 0
            if way == "assert":
                T.device_assert(A[0] < 0, "the first element must be negative")
            if way == "spin":
                while T.atomic_load(A[0]) >= 0:
                    B[0] = 0
        return B

    return increment


def ways(*names):
    return [{"way": name} for name in names]


def statuses(result):
    return [trial.status for _, trial in result.trials]
