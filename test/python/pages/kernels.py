import torch

BLOCK("kernels.matmul(")

normal = torch.nn.functional.rms_norm(x.float(), x.shape[1:])
torch.testing.assert_close(
    y.float(), torch.nn.functional.silu(normal @ weight.float().T), rtol=2e-2, atol=0.3
)

codes = torch.randint(0, 16, (64, x.shape[1]), dtype=torch.uint8, device=device)
scales = torch.full((64, x.shape[1] // 128), 0.5, dtype=x.dtype, device=device)

BLOCK("pack_w4")

torch.testing.assert_close(y.float(), x.float() @ (codes.float().T - 8) * 0.5, rtol=1e-2, atol=1e-2)

BLOCKS()
