BLOCKS()

exact = x @ weight.T
assert (y - exact).norm() < exact.norm() / 5
