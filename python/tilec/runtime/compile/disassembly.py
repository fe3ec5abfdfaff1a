"""Turns a cubin into text, with the CUDA toolkit's nvdisasm."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile

from tilec.errors import TilecError
from tilec.targets.nvidia.toolchain import find_ptxas


def disassemble(cubin: bytes | None) -> str:
    ptxas = find_ptxas()
    folders = [str(ptxas.parent) if ptxas else "", os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    nvdisasm = shutil.which("nvdisasm", path=os.pathsep.join(filter(None, folders)))
    if cubin is None or nvdisasm is None:
        raise TilecError(
            "showing SASS needs ptxas and nvdisasm: pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm"
        )
    with tempfile.NamedTemporaryFile(prefix="tilec-", suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        result = subprocess.run([nvdisasm, "--print-code", file.name], capture_output=True, text=True)
    if result.returncode != 0:
        raise TilecError(f"{nvdisasm} failed: {result.stderr.strip()}")
    return result.stdout
