"""Signatures and host code as JSON values. Saved files hold them, so docs/export.md fixes every key.

Decoding raises `LookupError`, `TypeError` or `ValueError` for anything else.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tilec.dtypes import dtype
from tilec.errors import SourceLine
from tilec.ir.host.code import HostCode, LaunchSite
from tilec.ir.host.routine import Block, Op, Routine
from tilec.ir.host.signature import Formula, Parameter, Signature, View

Json = dict[str, Any]


def encode_signature(signature: Signature) -> Json:
    return {
        "name": signature.name,
        "parameters": [
            {
                "name": parameter.name,
                "kind": parameter.kind,
                "dtype": str(parameter.dtype),
                "shape": _encode_extents(parameter.shape),
                "strides": _encode_extents(parameter.strides),
                "used": parameter.is_used,
                "written": parameter.is_written,
                "views": parameter.views and [*map(_encode_view, parameter.views)],
            }
            | ({"host_mapped": True} if parameter.is_host_mapped else {})
            for parameter in signature.parameters
        ],
        "outputs": signature.outputs,
        "pass_configs": signature.pass_configs,
        "where": signature.where,
    }


def decode_signature(data: Json) -> Signature:
    names = [str(each["name"]) for each in data["parameters"]]
    parameters = tuple(
        Parameter(
            number=number,
            name=names[number],
            kind=str(each["kind"]),
            dtype=dtype(each["dtype"]),
            shape=_decode_extents(each["shape"], names),
            strides=_decode_extents(each["strides"], names),
            is_used=bool(each["used"]),
            is_written=bool(each["written"]),
            is_host_mapped=bool(each.get("host_mapped")),
            views=_decode_views(each, names),
        )
        for number, each in enumerate(data["parameters"])
    )
    outputs, configs = _integers(data["outputs"]), dict(data["pass_configs"])
    return Signature(str(data["name"]), parameters, outputs, configs, _decode_line(data["where"]))


def encode_host_code(code: HostCode) -> Json:
    return {
        "name": code.name,
        "argument_names": code.argument_names,
        "routine": _encode_routine(code.routine),
        "sites": [
            {
                "kernel": site.kernel,
                "threads": site.threads,
                "shared_bytes": site.shared_bytes,
                "persistent": site.is_persistent,
                "cooperative": site.is_cooperative,
                "argument_types": site.argument_types,
                "where": site.where,
                "dependent": site.is_dependent,
                "cluster": site.cluster,
                "hit_ratio": site.hit_ratio,
            }
            for site in code.sites
        ],
        "assertions": [{"message": message, "where": where} for message, where in code.assertions],
    }


def decode_host_code(data: Json) -> HostCode:
    sites = tuple(
        LaunchSite(
            kernel=str(site["kernel"]),
            threads=int(site["threads"]),
            shared_bytes=int(site["shared_bytes"]),
            is_persistent=bool(site["persistent"]),
            is_cooperative=bool(site["cooperative"]),
            argument_types=tuple(map(str, site["argument_types"])),
            where=_decode_line(site["where"]),
            is_dependent=bool(site["dependent"]),
            cluster=None if site["cluster"] is None else _integers(site["cluster"]),
            hit_ratio=None if site["hit_ratio"] is None else float(site["hit_ratio"]),
        )
        for site in data["sites"]
    )
    assertions = tuple((str(each["message"]), _decode_line(each["where"])) for each in data["assertions"])
    names = tuple(map(str, data["argument_names"]))
    return HostCode(str(data["name"]), names, _decode_routine(data["routine"]), sites, assertions)


def _encode_view(view: View) -> Json:
    shape, strides = map(_encode_extents, (view.shape, view.strides))
    return {"dtype": str(view.dtype), "shape": shape, "strides": strides}


def _decode_views(parameter: Json, names: Sequence[str]) -> tuple[View, ...] | None:
    views = parameter.get("views", () if parameter["kind"] == "pointer" else None)
    if views is None:
        return None
    return tuple(
        View(dtype(each["dtype"]), *(_decode_extents(each[key], names) for key in ("shape", "strides")))
        for each in views
    )


def _encode_extents(extents: Iterable[int | Formula]) -> list[int | Json]:
    return [each if isinstance(each, int) else _encode_routine(each.routine) for each in extents]


def _decode_extents(data: Iterable[int | Json], names: Sequence[str]) -> tuple[int | Formula, ...]:
    return tuple(each if isinstance(each, int) else Formula.of(_decode_routine(each), names) for each in data)


def _encode_routine(routine: Routine) -> Json:
    return {"types": routine.types, "body": _encode_block(routine.body)}


def _decode_routine(data: Json) -> Routine:
    return Routine(tuple(map(str, data["types"])), _decode_block(data["body"]))


def _encode_block(block: Block) -> Json:
    return {"arguments": block.arguments, "ops": [*map(_encode_op, block.ops)], "yields": block.yields}


def _decode_block(data: Json) -> Block:
    return Block(_integers(data["arguments"]), tuple(map(_decode_op, data["ops"])), _integers(data["yields"]))


def _encode_op(op: Op) -> Json:
    fields = {
        "op": op.name,
        "operands": op.operands,
        "results": op.results,
        # JSON has no infinities.
        "attributes": [each.hex() if isinstance(each, float) else each for each in op.attributes],
        "blocks": [*map(_encode_block, op.blocks)],
    }
    return {key: value for key, value in fields.items() if value}


def _decode_op(data: Json) -> Op:
    return Op(
        str(data["op"]),
        _integers(data.get("operands", ())),
        _integers(data.get("results", ())),
        tuple(float.fromhex(x) if isinstance(x, str) else int(x) for x in data.get("attributes", ())),
        tuple(map(_decode_block, data.get("blocks", ()))),
    )


def _decode_line(data: Sequence[Any] | None) -> SourceLine | None:
    return None if data is None else SourceLine(str(data[0]), int(data[1]))


def _integers(data: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(int, data))
