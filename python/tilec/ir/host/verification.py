"""Checks that a signature and host code from a file are well formed, so that no call fails half way.

Each function raises `ValueError` or `LookupError`. docs/export.md gives the rules.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilec.ir.host import arithmetic
from tilec.ir.host.code import HostCode, LaunchSite
from tilec.ir.host.routine import FLOAT_TYPES, INTEGER_TYPES, Block, Op, Routine
from tilec.ir.host.signature import Formula, Parameter, Signature
from tilec.plan import NUMBER_TYPES

#: A letter for each type, as in `arithmetic.kinds`. Within a kind, a wrong width only gives a wrong number.
_MAP_ELEMENTS = (0, 1, 2, 3, 4, 8, *(code for *_, code in NUMBER_TYPES.values()))
_KINDS = {**dict.fromkeys(INTEGER_TYPES, "i"), **dict.fromkeys(FLOAT_TYPES, "f"), "tensor_map": "m"}
_ARGUMENT_TYPES = {"pointer": "i64", "index": "i64"}


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def verify_signature(signature: Signature, out_idx: Sequence[int]) -> None:
    parameters = signature.parameters
    for parameter in parameters:
        _verify_parameter(parameter, parameters)
    passed = [parameter for parameter in parameters if parameter.kind != "symbol"]
    outputs = [*(parameters[n] for n in signature.outputs), *(passed[n] for n in out_idx)]
    _require(min([0, *signature.outputs]) == 0 and not (signature.outputs and out_idx), "outputs are unclear")
    _require(len({each.number for each in outputs if each.kind == "tensor"}) == len(outputs), "a bad output")


def _verify_parameter(parameter: Parameter, parameters: Sequence[Parameter]) -> None:
    element, problem = parameter.dtype, f"the parameter `{parameter.name}` is malformed"
    has_its_type = {
        "tensor": True,
        "pointer": element == "handle",
        "scalar": element != "handle",
        "symbol": element.is_integer,
    }
    _require(has_its_type[parameter.kind] and element.lanes == 1, problem)
    rank = len(parameter.shape) if parameter.kind == "tensor" else 0
    _require(len(parameter.shape) == len(parameter.strides) == rank, problem)
    _require(all(len(view.shape) == len(view.strides) for view in parameter.views or ()), problem)
    for extent in parameter.extents:
        if isinstance(extent, Formula):
            read = [parameters[number] for number in extent.routine.body.arguments]
            _Verifier(extent.routine, None).routine(read, "i")
        else:
            _require(type(extent) is int and abs(extent) < 2**63, problem)


def verify_host_code(code: HostCode, signature: Signature) -> None:
    body, parameters = code.routine.body, signature.parameters
    _require(body.arguments == tuple(range(len(code.argument_names))), "the host code's arguments are amiss")
    _Verifier(code.routine, code).routine(parameters, "")
    for site in code.sites:
        _verify_site(site)


def _verify_site(site: LaunchSite) -> None:
    cluster, ratio = site.cluster or (1, 1, 1), site.hit_ratio or 0
    is_valid = 1 <= site.threads <= 1024 and 0 <= site.shared_bytes < 2**31 and 0 <= ratio <= 1
    is_valid &= len(cluster) == 3 and all(1 <= extent <= 16 for extent in cluster)
    _require(is_valid, f"no GPU can launch `{site.kernel}` as it is described")


def _kind_of(parameter: Parameter) -> str:
    return "f" if not parameter.is_address and parameter.dtype.is_float and parameter.dtype.bits > 8 else "i"


class _Verifier:
    """Without host code, it allows only scalar ops."""

    def __init__(self, routine: Routine, code: HostCode | None) -> None:
        self._routine, self._code = routine, code
        self._kinds = [_KINDS[type] for type in routine.types]
        self._defined: set[int] = set()

    def routine(self, parameters: Iterable[Parameter], yields: str) -> None:
        self._block(self._routine.body, "".join(map(_kind_of, parameters)), yields, set())

    def _of(self, values: Iterable[int]) -> str:
        return "".join(self._kinds[value] for value in values)

    def _define(self, values: Iterable[int], visible: set[int]) -> None:
        for value in values:
            _require(value >= 0 and value not in self._defined, f"value {value} is defined twice")
            self._defined.add(value)
            visible.add(value)

    def _block(self, block: Block, arguments: str, yields: str, outer: set[int]) -> None:
        visible = set(outer)
        self._define(block.arguments, visible)
        for op in block.ops:
            _require(visible.issuperset(op.operands), f"`{op.name}` uses a value that is not defined")
            operands, results = self._expected(op, visible)
            is_right = self._of(op.operands) == operands and self._of(op.results) == results
            _require(is_right, f"`{op.name}` has the wrong operands or results")
            self._define(op.results, visible)
        is_right = self._of(block.arguments) == arguments and self._of(block.yields) == yields
        _require(is_right and visible.issuperset(block.yields), "a block has the wrong arguments or yields")

    def _expected(self, op: Op, visible: set[int]) -> tuple[str, str]:
        """The kinds of the operands and of the results that `op` must have, once all else in it is right."""
        code, results, problem = self._code, self._of(op.results), f"`{op.name}` is malformed"
        _require(op.name in ("if", "for") or not op.blocks, problem)
        if op.name in ("constant", "select", "bitcast"):
            _require(results in ("i", "f"), problem)
            if op.name == "bitcast":
                source, target = (self._routine.types[n] for n in (*op.operands, *op.results))
                _require(source.lstrip("ibf") == target.lstrip("ibf"), problem)
            return {"constant": "", "select": "i" + 2 * results}.get(op.name, self._of(op.operands)), results
        if op.name in arithmetic.OPS:
            return arithmetic.kinds(op.name)
        if code is None:
            raise ValueError(f"a size cannot come from `{op.name}`")
        _require(all(type(number) is int and 0 <= number < 2**31 for number in op.attributes), problem)
        match op.name, op.attributes:
            case "if", () if len(op.blocks) == 2 or (len(op.blocks) == 1 and not results):
                for block in op.blocks:
                    self._block(block, "", results, visible)
                return "i", results
            case "for", () if len(op.blocks) == 1:
                self._block(op.blocks[0], "i" + results, results, visible)
                counted = (*op.operands[:3], op.blocks[0].arguments[0])
                _require(len({self._routine.types[n] for n in counted}) == 1, problem)
                return "iii" + results, results
            case "assert", (number,) if number < len(code.assertions):
                return "i", ""
            case "scratch" | "counters", ():
                return "i", "i"
            case "tensor_map", (element, 0 | 16 | 32 | 64 | 128, *box) if 1 <= len(box) <= 5:
                _require(element in _MAP_ELEMENTS, problem)
                _require(all(1 <= extent <= 256 for extent in box), problem)
                return "i" * (1 + 2 * len(box)), "m"
            case "launch", (number,):
                site = code.sites[int(number)]
                types = [_ARGUMENT_TYPES.get(type, type) for type in site.argument_types]
                # The driver's argument is packed by its stated type, which must hold the value.
                _require([self._routine.types[n] for n in op.operands[3:][: len(types)]] == types, problem)
                return "iii" + "".join(_KINDS[t] for t in types) + "ii" * (site.hit_ratio is not None), ""
        raise ValueError(problem)
