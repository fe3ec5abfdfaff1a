"""Runs a program on the GPU if there is one, and otherwise in the simulator."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field

import torch

import tilec
from tilec.runtime.driver.interface import Arguments
from tilec.runtime.target import is_amd

GUARD_BYTES, GUARD = 256, 0xA5
#: NVIDIA's targets that the tests have no GPU for.
NEVER_RUN = ("sm_100a", "sm_120")


@dataclass
class Runner:
    target: str
    device: str
    #: The results come from a kernel with these `pass_configs`. The one to inspect is compiled without them.
    disabling: dict = field(default_factory=dict)

    @property
    def is_amd(self):
        return is_amd(self.target)

    def __call__(self, program, *arguments, **options):
        """Updates the CPU tensors among `arguments` in place, and returns the compiled kernel.

        Each tensor lies between guard bytes, which must survive.
        """
        kernel = tilec.compile(program, target=self.target, **options)
        configs = {**options.get("pass_configs", {}), **self.disabling}
        variant = tilec.compile(program, target=self.target, **options | {"pass_configs": configs})
        tensors = {number: each for number, each in enumerate(arguments) if isinstance(each, torch.Tensor)}
        blocks, placed = {}, list(arguments)
        for number, tensor in tensors.items():
            size = tensor.numel() * tensor.element_size()
            block = torch.full((size + 2 * GUARD_BYTES,), GUARD, dtype=torch.uint8, device=self.device)
            placed[number] = (
                block[GUARD_BYTES:-GUARD_BYTES].view(tensor.dtype).view(tensor.shape).copy_(tensor)
            )
            blocks[number] = block
        variant(*placed)
        for number, tensor in tensors.items():
            guards = torch.cat([blocks[number][:GUARD_BYTES], blocks[number][-GUARD_BYTES:]])
            assert (guards == GUARD).all(), f"the kernel wrote outside argument {number}"
            tensor.copy_(placed[number])
        if self.is_amd:
            check_code_objects(kernel)
        elif self.target in NEVER_RUN:
            check_cubins(kernel)
        return kernel

    def like_serial_reading(self, program, *arguments, **options):
        """Also checks that every tensor ends as the reference interpreter leaves it."""
        expected = [each.clone() if isinstance(each, torch.Tensor) else each for each in arguments]
        tilec.compile(program, execution_backend="reference")(*expected)
        kernel = self(program, *arguments, **options)
        torch.testing.assert_close(list(arguments), expected, rtol=0, atol=0)
        return kernel


def check_code_objects(kernel):
    """The simulator stops short of LLVM, and no AMD GPU goes on from there in the tests."""
    for site in kernel.variant.host.sites:
        compiled = kernel.variant.lowered.kernels[site.kernel]
        listing = _inspect(compiled.hsaco, "llvm-objdump", "--disassemble")
        assert f"<{site.kernel}>:" in listing and "s_endpgm" in listing and "unknown" not in listing

        note = _inspect(compiled.hsaco, "llvm-readelf", "--notes")
        stated = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(?!hidden)\w", note)
        packed = Arguments([*site.argument_types, *["pointer"] * (compiled.print_log is not None)])
        assert [(int(at), int(size)) for at, size in stated] == [
            *zip(packed.offsets, packed.sizes, strict=True)
        ]
        assert re.search(rf"\.max_flat_workgroup_size: +{site.threads}\n", note)


def check_cubins(kernel):
    for compiled in kernel.variant.lowered.kernels.values():
        assert compiled.cubin.startswith(b"\x7fELF")
        assert "Potential Performance Loss" not in compiled.assembly.log


def _inspect(hsaco, tool, flag):
    return subprocess.check_output([shutil.which(f"{tool}-22") or tool, flag, "-"], input=hsaco).decode()


def integers(*shape, dtype=torch.float32, limit=2):
    """Values whose sums and products are exact in every type, so that results can be equal."""
    low = 0 if dtype == torch.uint8 else -limit
    return torch.randint(low, limit + 1, shape).to(dtype)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


def count(kernel, op):
    """How many lines of the kernel's per-thread code mention `op`."""
    return sum(op in line for line in kernel.asm["gpu"].splitlines())


def remarks(kernel):
    return "".join(line for line in kernel.asm["gpu"].splitlines() if "tile.remarks" in line)
