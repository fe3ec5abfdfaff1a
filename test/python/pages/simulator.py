import numpy as np

import tilec
import tilec.language as T


@T.prim_func
def main(A: T.Tensor((4, 128))):
    with T.Kernel(4) as row:
        for i in T.Parallel(128):
            A[row, i] += 1


kernel, a = tilec.compile(main), np.zeros((4, 128), np.float32)
kernel(a)

BLOCKS()

assert (a == 3).all() and conflicts.total() == 0
