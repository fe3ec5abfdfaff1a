import numpy as np

import tilec
import tilec.language as T

BLOCKS()


@T.prim_func
def rotations(A: T.Tensor((32,), "uint32")):
    with T.Kernel(1):
        for i in T.Parallel(32):
            A[i] = rotate(A[i], i)


words = np.full(32, 2**31 + 1, np.uint32)
tilec.compile(rotations)(words)
assert words.tolist() == [2**31 + 1, *(3 << count for count in range(31))]
