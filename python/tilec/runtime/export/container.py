"""The file that `kernel.save` writes. Every later release has to read each version: see docs/export.md."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilec import targets
from tilec.compiler import Assumptions, CompiledKernel, Lowered
from tilec.errors import FormatError
from tilec.ir.host import Signature, encoding, verification
from tilec.ir.printing import PrintLog
from tilec.runtime.compile.variant import Variant
from tilec.runtime.driver.interface import Arguments
from tilec.runtime.export.bundle import Bundle
from tilec.runtime.storage import archive
from tilec.version import __version__

VERSION = 2
_FORMAT, _MANIFEST = "tilec-kernel", "manifest.json"
#: What `zipfile`, `json` and the decoders raise for bytes that they did not write.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, SyntaxError, TypeError, ValueError),
)


def write(path: Path, bundle: Bundle) -> None:
    members: dict[str, bytes] = {}
    manifest = {
        "format": _FORMAT,
        "version": VERSION,
        "release": __version__,
        "signature": encoding.encode_signature(bundle.signature),
        "out_idx": bundle.out_idx,
        "variants": [
            _encode_variant(variant, f"{target}/{number}", members)
            for target, variants in bundle.variants.items()
            for number, variant in enumerate(variants)
        ],
    }
    archive.save(path, archive.pack({_MANIFEST: json.dumps(manifest).encode(), **members}, level=6))


def _encode_variant(variant: Variant, folder: str, members: dict[str, bytes]) -> dict[str, Any]:
    def add(name: str, content: str | bytes | None) -> str | None:
        if content is None:
            return None
        members[f"{folder}/{name}"] = content.encode() if isinstance(content, str) else content
        return f"{folder}/{name}"

    lowered, (text_stage, binary_stage) = variant.lowered, targets.last_stages(variant.target)
    kernels = {
        name: {
            "text": add(f"{name}.{text_stage}", kernel.text),
            "binary": add(f"{name}.{binary_stage}", kernel.binary),
            "print_log": (log := kernel.print_log) and {"formats": log.formats, "capacity": log.capacity},
        }
        for name, kernel in lowered.kernels.items()
    }
    return {
        "target": variant.target,
        "multiples": variant.assumptions.multiples,
        "overlaps": variant.assumptions.overlaps,
        "host": encoding.encode_host_code(variant.host),
        "kernels": kernels,
        "report": lowered.explain(),
        "simulator_ir": add("gpu.mlir", lowered.asm.get("gpu")),
    }


def read(path: Path) -> Bundle:
    data = path.read_bytes()
    if not data.startswith(b"PK"):
        raise FormatError(f"{path} is not a kernel that tilec saved" + ": it is empty" * (not data))
    try:
        members = archive.Members(data)
        manifest = json.loads(members[_MANIFEST]) if _MANIFEST in list(members) else {}
        is_ours, version = manifest.get("format") == _FORMAT, manifest.get("version")
    except _DAMAGE:
        raise FormatError(f"{path} is damaged or cut short; save it again") from None
    if not is_ours:
        raise FormatError(f"{path} is not a kernel that tilec saved, or is damaged")
    # A later version may be checked in another way, so this comes first.
    if isinstance(version, int) and version > VERSION:
        raise FormatError(
            f"{path} has format version {version}, from tilec {manifest.get('release')}, but tilec "
            f"{__version__} reads only up to version {VERSION}; upgrade tilec"
        )
    if not archive.is_intact(data):
        raise FormatError(f"{path} is damaged: its checksum is wrong; save it again")
    try:
        bundle = _decode(manifest, _Contents(path, members))
    except _DAMAGE as error:
        raise FormatError(f"{path} is damaged: its manifest is not valid ({error!r})") from None
    if not bundle.variants:
        raise FormatError(f"{path} has code for no target that tilec {__version__} knows; upgrade tilec")
    return bundle


class _Contents(NamedTuple):
    """A member is unpacked only when it is needed, so damage to it shows only then."""

    path: Path
    members: archive.Members

    def reader(self, name: str, convert: Callable[[bytes], Any]) -> Callable[[], Any]:
        if name not in list(self.members):
            raise KeyError(name)

        def read() -> Any:
            try:
                return convert(self.members[name])
            except _DAMAGE:
                raise FormatError(f"{self.path} is damaged: {name} cannot be read; save it again") from None

        return read


def _decode(manifest: Mapping[str, Any], contents: _Contents) -> Bundle:
    if manifest["version"] not in range(1, VERSION + 1):
        raise ValueError(f"there is no version {manifest['version']}")
    signature = encoding.decode_signature(manifest["signature"])
    out_idx = [int(position) for position in manifest["out_idx"]]
    verification.verify_signature(signature, out_idx)
    variants: dict[str, list[Variant]] = {}
    for data in manifest["variants"]:
        if data["target"] in targets.NAMES:
            variant = _decode_variant(data, contents, signature, manifest["release"] == __version__)
            variants.setdefault(variant.target, []).append(variant)
    return Bundle(signature, out_idx, variants)


def _decode_variant(
    data: Mapping[str, Any], contents: _Contents, signature: Signature, is_this_release: bool
) -> Variant:
    target, report, host = data["target"], str(data["report"]), encoding.decode_host_code(data["host"])
    kernels = {name: _SavedKernel(target, name, each, contents) for name, each in data["kernels"].items()}
    # Whatever is wrong with the host code shows now, and not in the middle of a call.
    verification.verify_host_code(host, signature)
    _ = host.plan
    for site in host.sites:
        _ = kernels[site.kernel], Arguments(site.argument_types)

    stages = {}
    # The IR is no part of the format: it may change in any release.
    if is_this_release and data["simulator_ir"] is not None:
        stages["gpu"] = contents.reader(data["simulator_ir"], bytes.decode)
    multiples = {str(name): max(int(multiple), 1) for name, multiple in data["multiples"].items()}
    overlaps = tuple(tuple(map(int, members)) for members in data.get("overlaps", ()))
    lowered = Lowered(target, host, kernels, stages, lambda: report)
    return Variant(signature, target, Assumptions(multiples, overlaps), lowered)


class _SavedKernel(CompiledKernel):
    def __init__(self, target: str, name: str, data: Mapping[str, Any], contents: _Contents) -> None:
        super().__init__(target, name, None if data["print_log"] is None else _decode_log(data["print_log"]))
        self._text = contents.reader(data["text"], bytes.decode)
        self._binary = None if data["binary"] is None else contents.reader(data["binary"], bytes)

    @property
    def text(self) -> str:
        return self._text()

    @property
    def binary(self) -> bytes | None:
        return self._binary() if self._binary else None


def _decode_log(data: Mapping[str, Any]) -> PrintLog:
    log = PrintLog(tuple(map(str, data["formats"])), int(data["capacity"]))
    if not 1 < log.words < 2**31:
        raise ValueError(f"a log cannot have room for {log.capacity} prints")
    return log
