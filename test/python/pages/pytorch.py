BLOCKS()

x = torch.ones(5, requires_grad=True)
op(x, 3.0).sum().backward()
assert x.grad.tolist() == [3] * 5
