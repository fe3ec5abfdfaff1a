"""What turns a vendor's per-thread code into machine code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from tilec._mlir import ir
from tilec.passes.base import Pass

_Assembly = TypeVar("_Assembly")


class Emission(NamedTuple):
    """What LLVM makes of a module."""

    llir: str
    #: PTX or AMDGCN.
    text: str
    #: Each way in which the module's size changed how it was optimised.
    remarks: list[str]


class Backend(ABC, Generic[_Assembly]):
    """An assembly is one kernel's machine code, with what the vendor's tools say about it."""

    #: From per-thread code to the LLVM dialect.
    pipeline: Sequence[Pass]
    #: The names of the last two stages, as `targets.last_stages` gives them.
    text_stage: str
    binary_stage: str
    #: The ops that a report counts, and what it calls them.
    counted: Mapping[str, str]
    #: The dataclass of an assembly. Its first field is the binary, and the others are numbers or text.
    assembly_type: type

    @abstractmethod
    def emit(self, module: ir.Module, target: str) -> Emission:
        """Takes a module in the LLVM dialect through LLVM."""

    @abstractmethod
    def assemble(self, text: str, target: str) -> _Assembly: ...

    @abstractmethod
    def binary(self, assembly: _Assembly, is_required: bool = False) -> bytes | None:
        """None if this machine has no assembler, and the driver has to compile the text."""

    def describe_threads(self, function: ir.OpView, threads: int) -> str:
        return str(threads)

    @abstractmethod
    def describe_resources(self, function: ir.OpView, assembly: _Assembly) -> Iterator[str]:
        """Lines of a report, on registers and local memory."""
