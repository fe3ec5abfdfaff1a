"""Takes a program's signature and host code from MLIR."""

from tilec.ir.host.reading.code import read_host_code
from tilec.ir.host.reading.function import host_function
from tilec.ir.host.reading.signature import read_signature

__all__ = ["host_function", "read_host_code", "read_signature"]
