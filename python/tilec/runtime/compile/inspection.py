"""Shows a kernel's code, under TileLang's names for each way to ask."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilec.runtime.compile.disassembly import disassemble
from tilec.runtime.compile.variant import Variant
from tilec.runtime.target import is_amd
from tilec.targets import last_stages


class Inspectable:
    @property
    def variant(self) -> Variant:
        raise NotImplementedError

    @property
    def asm(self) -> Mapping[str, Any]:
        """Each stage: `tile`, `gpu`, `llir`, then `ptx` and `cubin`, or `amdgcn` and `hsaco`."""
        return self.variant.lowered.asm

    def explain(self) -> str:
        """What the compiler chose, what the kernels use, and why any fast path was not taken."""
        return self.variant.lowered.explain()

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The PTX, or for an AMD target the AMDGCN assembly."""
        return str(self.asm[last_stages(self.variant.target)[0]])

    def get_host_source(self) -> str:
        """The Python function that works out each call's launches."""
        return self.variant.host.source

    kernel_source = property(get_kernel_source)
    host_source = property(get_host_source)

    def get_sass(self) -> str:
        """The machine code, from nvdisasm. AMDGCN assembly is machine code already."""
        if is_amd(self.variant.target):
            return self.get_kernel_source()
        return "\n".join(disassemble(kernel.cubin) for kernel in self.variant.lowered.kernels.values())

    @property
    def n_regs(self) -> int | None:
        """The registers of each thread in the first kernel, if the assembler has said."""
        return getattr(self._first_assembly, "registers", None)

    @property
    def n_spills(self) -> int | None:
        """The 32-bit words that each thread of the first kernel spills."""
        size_bytes = getattr(self._first_assembly, "spill_store_bytes", None)
        return None if size_bytes is None else size_bytes // 4

    @property
    def _first_assembly(self) -> Any:
        return next((kernel.assembly for kernel in self.variant.lowered.kernels.values()), None)

    def show_source(self, which: str = "kernel") -> None:
        if which not in ("kernel", "host", "both"):
            raise ValueError(f"which must be 'kernel', 'host' or 'both', not {which!r}")
        if which != "host":
            print(self.get_kernel_source())
        if which != "kernel":
            print(self.get_host_source())

    def show_ptx(self) -> None:
        print(self.get_kernel_source())

    def show_sass(self) -> None:
        print(self.get_sass())

    def export_sources(self, kernel_path: str | None = None, host_path: str | None = None) -> None:
        if kernel_path is None and host_path is None:
            raise ValueError("export_sources needs kernel_path, host_path or both")
        if kernel_path is not None:
            self.export_ptx(kernel_path)
        if host_path is not None:
            _write(host_path, self.get_host_source())

    def export_ptx(self, path: str) -> None:
        _write(path, self.get_kernel_source())

    def export_sass(self, path: str) -> None:
        _write(path, self.get_sass())


def _write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
