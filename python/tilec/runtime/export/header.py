"""Writes a C header that holds a kernel's machine code, and launches it through the CUDA driver."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path

from tilec.errors import ArgumentError, UnsupportedError
from tilec.ir.host import Formula, LaunchSite, Parameter
from tilec.runtime.compile.variant import Variant
from tilec.runtime.driver.cuda import capability_of, runs_on_later_gpus
from tilec.runtime.export import c_code
from tilec.runtime.export.bundle import Bundle
from tilec.runtime.export.c_code import literal
from tilec.runtime.export.c_overlap import OverlapTests
from tilec.runtime.storage import archive
from tilec.runtime.target import is_amd
from tilec.version import __version__

_WORDS_PER_LINE = 6


def write(path: Path, bundle: Bundle, name: str | None) -> None:
    if name is None:
        name = re.sub(r"^(?![A-Za-z])", "kernel_", re.sub(r"\W", "_", path.stem, flags=re.ASCII))
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ArgumentError(f"a header's name must be a C identifier that starts with a letter, not {name!r}")
    if amd := [*filter(is_amd, bundle.variants)]:
        raise UnsupportedError(f"a header launches through the CUDA driver, so it cannot be for {amd[0]}")
    text = "\n".join(_Header(bundle).lines()).replace("PREFIX", name)
    archive.save(path, f"{text}\n".encode())


class _Header:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._parameters = bundle, bundle.signature.parameters
        #: The newest comes first, since loading takes the first that runs.
        self._targets = sorted(bundle.variants, key=capability_of, reverse=True)
        self._names: list[str] = []
        for parameter in self._parameters:
            # With a prefix, no name is a keyword, a macro or one of ours.
            name = "arg_" + re.sub(r"\W|PREFIX", "_", parameter.name, flags=re.ASCII)
            while name in self._names:
                name += str(parameter.number)
            self._names.append(name)
        #: The name of the array that holds each image.
        self._images: dict[bytes, str] = {}
        self._overlaps = OverlapTests(self._parameters)

    def lines(self) -> Iterator[str]:
        counts = (sum(len(each.host.sites) for each in group) for group in self._bundle.variants.values())
        yield from self._introduction()
        yield "#ifndef PREFIX_impl_included\n#define PREFIX_impl_included\n"
        yield f"enum {{ PREFIX_impl_most_sites = {max(1, *counts)} }};\n"
        yield resources.files(__package__).joinpath("support.h").read_text()
        yield "/* The program. */\n"
        for target in self._targets:
            yield from self._target(target, self._bundle.variants[target])
        yield from self._overlaps.functions()
        yield from self._load()
        yield from self._launch()
        yield "\n#endif"

    def _introduction(self) -> Iterator[str]:
        name, targets = literal(self._bundle.signature.name), ", ".join(self._targets)
        yield f"/* {name} for {targets}, written by tilec {__version__}. Link with -lcuda -lm.\n *"
        yield " *   PREFIX_status PREFIX_load(PREFIX_module *module);     into the current context"
        yield " *   void PREFIX_unload(PREFIX_module *module);            once its launches have ended"
        yield " *   PREFIX_status PREFIX_launch(const PREFIX_module *module, CUstream stream, ...);\n *"
        yield " * The other arguments of a launch. Sizes and strides count elements.\n *"
        for parameter, name in zip(self._parameters, self._names, strict=True):
            yield f" *   {_c_type(parameter)} {name}: {self._describe(parameter)}"
        yield " */\n"

    def _describe(self, parameter: Parameter) -> str:
        if parameter.kind == "symbol":
            return "a dynamic size or stride"
        if parameter.kind != "tensor":
            is_bits = parameter.dtype.is_float and parameter.dtype.bits <= 8
            return "an address" if parameter.is_address else "the bits of a " * is_bits + parameter.dtype
        shape, strides = (", ".join(map(self._show, each)) for each in (parameter.shape, parameter.strides))
        use = "written" if parameter.is_written else "read" if parameter.is_used else "unused"
        return f"{parameter.dtype}[{shape}], strides [{strides}], {use}"

    def _show(self, extent: int | Formula) -> str:
        return str(extent if isinstance(extent, int) else Formula.of(extent.routine, self._names))

    def _target(self, target: str, variants: Sequence[Variant]) -> Iterator[str]:
        sites: list[str] = []
        functions, table = [], f"PREFIX_impl_{target}_sites"
        for number, variant in enumerate(variants):
            functions.append(
                c_code.translate(variant.host, f"PREFIX_impl_{target}_{number}", table, len(sites))
            )
            for site in variant.host.sites:
                kernel = variant.lowered.kernels[site.kernel]
                ptx, cubin = kernel.text.encode() + b"\0", kernel.binary
                for image in filter(None, (ptx, cubin)):
                    yield from self._image(image)
                sites.append(_site(site, self._images[ptx], self._images[cubin] if cubin else "NULL"))
        if sites:
            yield "\n".join([f"static const PREFIX_impl_site {table}[] = {{", *sites, "};\n"])
        yield from (f"{function}\n" for function in functions)

    def _image(self, image: bytes) -> Iterator[str]:
        """Words keep it aligned, and take a C compiler much less time than bytes."""
        if image not in self._images:
            name = self._images[image] = f"PREFIX_impl_image_{len(self._images)}"
            words = [f"{word:#x}," for (word,) in struct.iter_unpack("<Q", image + bytes(-len(image) % 8))]
            yield f"static const uint64_t {name}[] = {{"
            yield from (
                "".join(words[n : n + _WORDS_PER_LINE]) for n in range(0, len(words), _WORDS_PER_LINE)
            )
            yield "};\n"

    def _load(self) -> Iterator[str]:
        yield "static inline PREFIX_status PREFIX_load(PREFIX_module *module) {"
        yield "  static const PREFIX_impl_target targets[] = {"
        for target in self._targets:
            count = sum(len(variant.host.sites) for variant in self._bundle.variants[target])
            sites = f"PREFIX_impl_{target}_sites" if count else "NULL"
            yield f"    {_braces(*capability_of(target), runs_on_later_gpus(target), count, sites)},"
        yield "  };"
        message = literal(f"this GPU runs none of the targets {', '.join(self._targets)}")
        yield f"  return PREFIX_impl_load(module, targets, {len(self._targets)}, {message});\n}}\n"
        yield "static inline void PREFIX_unload(PREFIX_module *module) { PREFIX_impl_unload(module); }\n"

    def _launch(self) -> Iterator[str]:
        named = list(zip(self._parameters, self._names, strict=True))
        declared = "".join(f", {_c_type(parameter)} {name}" for parameter, name in named)
        yield "static inline PREFIX_status"
        yield f"PREFIX_launch(const PREFIX_module *module, CUstream stream{declared}) {{"
        yield '  PREFIX_impl_call call = {module, stream, true, {CUDA_SUCCESS, ""}, NULL, 0};'
        yield from _refusals(self._checks())
        types = self._bundle.variants[self._targets[0]][0].host.routine.types
        for parameter, name in named:
            type = types[parameter.number]
            yield f"  {c_code.held_type(type)} v{parameter.number} = {c_code.converted(name, type)};"
        yield from (f"  {line}" for line in self._overlaps.statements())
        yield from _refusals(self._overlaps.checks())
        values = "".join(f", v{parameter.number}" for parameter in self._parameters)

        yield "  for (int run = 0; run < 2 && call.status.code == CUDA_SUCCESS; run++) {"
        yield "    call.is_checking = run == 0;"
        keyword = "if"
        for index, target in enumerate(self._targets, 1):
            variants = self._bundle.variants[target]
            for number, variant in enumerate(variants):
                multiples = variant.assumptions.multiples
                tests = [f"v{p.number} % {m} == 0" for p, _ in named if (m := multiples.get(p.name))]
                tests += (f"!{flag}" for flag in self._overlaps.forbidden(variant.assumptions))
                yield f"    {keyword} ({' && '.join([f'module->target == {index}', *tests])})"
                yield f"      PREFIX_impl_{target}_{number}(&call{values});"
                keyword = "else if"
            last = variants[-1].assumptions
            terms = [f"`{name}` to be a multiple of {m}" for name, m in last.multiples.items()]
            if terms := [*terms, *self._overlaps.forbidden(last).values()]:
                message = f"the saved code needs {', '.join(terms)}"
                yield f"    else if (module->target == {index})"
                yield f"      PREFIX_impl_refuse(&call, {literal(message)});"
        yield '    else\n      PREFIX_impl_refuse(&call, "the module is not loaded");'
        yield "  }\n  return PREFIX_impl_finish(&call);\n}"

    def _checks(self) -> Iterator[tuple[str, str]]:
        """What can be wrong with an argument, as far as addresses and numbers show it."""
        for parameter, name in zip(self._parameters, self._names, strict=True):
            subject, element = f"argument `{parameter.name}`", parameter.dtype
            if parameter.kind == "symbol" and element.kind == "int":
                yield f"{name} < 0", f"{subject} is negative"
            elif element in ("int4", "uint4") and not parameter.is_address:
                yield (
                    f"{name} < -8 || {name} > 7" if element == "int4" else f"{name} > 15",
                    f"{subject} does not fit",
                )
            elif parameter.kind == "tensor" and parameter.is_used:
                if element.bytes > 1:
                    yield f"{name} % {element.bytes}", f"{subject} is not aligned to its elements"
                # An empty tensor may be null. A size with arithmetic in it is taken to be possibly zero.
                formulas = [each for each in parameter.shape if isinstance(each, Formula)]
                if 0 not in parameter.shape and not any(each.routine.body.ops for each in formulas):
                    sizes = [self._names[number] for each in formulas for number in each.reads]
                    yield " && ".join([f"!{name}", *dict.fromkeys(sizes)]), f"{subject} is null"


def _refusals(checks: Iterable[tuple[str, str]]) -> Iterator[str]:
    for condition, message in checks:
        yield f"  if ({condition})"
        yield f"    return PREFIX_impl_result(CUDA_ERROR_INVALID_VALUE, {literal(message)});"


def _c_type(parameter: Parameter) -> str:
    element = parameter.dtype
    if parameter.is_address:
        return "CUdeviceptr"
    if element.is_float:
        return "double" if element.bits == 64 else "float" if element.bits > 8 else "uint8_t"
    return "bool" if element == "bool" else f"{element.kind}{max(element.bits, 8)}_t"


def _site(site: LaunchSite, ptx: str, cubin: str) -> str:
    flags = site.is_persistent, site.is_cooperative, site.is_dependent
    cluster, ratio = _braces(*site.cluster or (0, 0, 0)), f"{site.hit_ratio or 0.0!r}f"
    fields = literal(site.kernel), ptx, cubin, site.threads, site.shared_bytes, *flags, cluster, ratio
    return f"  {_braces(*fields)},"


def _braces(*items: object) -> str:
    return f"{{{', '.join(str(item).lower() if isinstance(item, bool) else str(item) for item in items)}}}"
