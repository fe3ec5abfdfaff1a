"""The three steps of a compilation. Each returns a record, a dict of bytes that the disk cache can store.

run_passes   `tile` IR              ->  `gpu` IR and the host's code
emit         one kernel's `gpu` IR  ->  LLVM IR, and PTX or AMDGCN
assemble     PTX or AMDGCN          ->  a cubin or hsaco, and the resources that it uses
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from tilec import targets
from tilec._mlir import ir
from tilec.compiler import driver
from tilec.compiler.assumptions import Assumptions
from tilec.ir.context import parse, to_text
from tilec.ir.host.encoding import encode_host_code
from tilec.ir.host.reading import read_host_code
from tilec.ir.printing import PrintLog
from tilec.ir.walk import body
from tilec.passes import pipeline
from tilec.passes.options import Options


def run_passes(text: str, target: str, options: Options, assumptions: Assumptions) -> dict[str, bytes]:
    module = parse(text)
    driver.set_target(module, target)
    driver.set_assumptions(module, assumptions)
    driver.set_options(module, options)
    tile = to_text(module)
    for step in pipeline.passes_for(targets.find(target)):
        driver.run_pass(module, step)
    logs = {
        op.attributes["sym_name"].value: PrintLog.of(op)
        for op in body(module.operation)
        if op.operation.name == "llvm.func"
    }
    program = {
        "host": encode_host_code(read_host_code(module)),
        "kernels": {name: log and dataclasses.asdict(log) for name, log in logs.items()},
    }
    texts = {"tile": tile, "gpu": to_text(module), "program": json.dumps(program)}
    return {name: text.encode() for name, text in texts.items()}


def emit(program: ir.Module, name: str) -> dict[str, bytes]:
    """Takes one kernel through LLVM."""
    with program.context, program.operation.location:
        module = ir.Module.create()
        for key, value in program.operation.attributes.items():
            module.operation.attributes[key] = value
        for op in program.body:
            if op.operation.name == "memref.global" or op.attributes["sym_name"].value == name:
                op.operation.clone(ir.InsertionPoint(module.body))
    for step in driver.backend_of(program).pipeline:
        driver.run_pass(module, step)
    llir, text, remarks = driver.emit(module)
    return {"llir": llir.encode(), "text": text.encode(), "remarks": json.dumps(remarks).encode()}


def assemble(text: str, target: str) -> dict[str, bytes]:
    """The record is empty on a machine without the vendor's assembler."""
    if (assembly := targets.find_backend(target).assemble(text, target)) is None:
        return {}
    binary, *resources = dataclasses.astuple(assembly)
    return {"binary": binary, "resources": json.dumps(resources).encode()}


def assembly_of(record: Mapping[str, bytes], target: str) -> Any:
    """The backend's own form of what `assemble` gave."""
    kind = targets.find_backend(target).assembly_type
    return kind(record["binary"], *json.loads(record["resources"])) if record else None
