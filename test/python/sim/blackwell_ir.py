"""Writes Blackwell kernels in `gpu`-stage IR, an instruction at a time, and runs or assembles them."""

import contextlib
import re

import numpy as np
from lowered_ir import kernel_text, run

from tilec.compiler import driver
from tilec.ir.context import parse

P3, P6, P7 = "!llvm.ptr<3>", "!llvm.ptr<6>", "!llvm.ptr<7>"
TYPE_CODES = {"f16": 0, "bf16": 1, "tf32": 2, "u8": 0, "s8": 1, "f32": 1, "s32": 2}
TYPE_CODES |= {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5, "e2m1x2": 1}


def instruction_descriptor(m, n, a="f16", b="f16", d="f32", bits=()):
    """`bits` are the numbers of the other bits to set. A block-scaled instruction has no `d`."""
    types = TYPE_CODES.get(d, 0) << 4 | TYPE_CODES[a] << 7 | TYPE_CODES[b] << 10
    return types | n // 8 << 17 | m // 16 << 24 | sum(1 << bit for bit in set(bits))


def pack(codes, bits):
    stream = np.unpackbits(codes.view(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(stream.reshape(len(codes), -1), axis=-1, bitorder="little")


def scale_chunks(codes):
    """Each 128 rows of 4 scales as 32 rows of 16 bytes."""
    codes = np.pad(codes, ((0, -len(codes) % 128), (0, 0)))
    return codes.reshape(-1, 4, 32, codes.shape[1] // 4, 4).transpose(3, 0, 2, 1, 4).reshape(-1, 16)


class Kernel:
    """Its methods emit ops. One that has the `tag` given as `without` is left out.

    Addresses in tensor memory count from the last allocation's. `smem` is 128 KiB of shared memory.
    """

    def __init__(self, threads=128, group=1, blocks=None, without=None):
        self.threads, self.group, self.blocks, self.without = threads, group, blocks or group, without
        self.lines, self.tensors, self.maps = [], {}, {}
        self.shared = {"smem": (1 << 17, "i8"), "bars": (16, "i64"), "slot": (1, "i32")}
        self.cta = f"#nvvm.cta_group<cta_{group}>"
        self.warp = self.let("arith.divui %t, %c32 : i32")
        self.rank = self.let("nvvm.read.ptx.sreg.cluster.ctarank : i32")
        self.half = self.let(f"arith.remui {self.rank}, %c{group} : i32")

    def emit(self, text, tag=""):
        if tag != self.without:
            self.lines.append(text)

    def let(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def sum(self, *terms):
        """Each term is a number, a value, or a value and its factor."""
        total = "%c0"
        for term in terms:
            value, factor = term if isinstance(term, tuple) else (term, 1)
            value = value if isinstance(value, str) else f"%c{value}"
            product = self.let(f"arith.muli {value}, %c{factor} : i32")
            total = self.let(f"arith.addi {total}, {product} : i32")
        return total

    def index(self, *terms):
        return self.let(f"arith.index_cast {self.sum(*terms)} : i32 to index")

    def pointer(self, buffer, *terms):
        return self.let(f"tile.address_of %{buffer}[{self.index(*terms)}] : ${buffer} to {P3}")

    @contextlib.contextmanager
    def when(self, value, number, predicate="eq"):
        self.emit(f"scf.if {self.let(f'arith.cmpi {predicate}, {value}, %c{number} : i32')} {{")
        yield
        self.emit("}")

    @contextlib.contextmanager
    def loop(self, count):
        counter = f"%v{len(self.lines)}"
        self.emit(f"scf.for {counter} = %c0 to %c{count} step %c1 : i32 {{")
        yield counter
        self.emit("}")

    def divide(self, value, number):
        return [self.let(f"arith.{op} {value}, %c{number} : i32") for op in ("divui", "remui")]

    # Barriers

    def begin(self, columns=512, arrivals=(1, 1, 1, 1)):
        """Sets up the mbarriers, and allocates."""
        with self.when("%t", 0):
            for number, count in enumerate(arrivals):
                self.emit(f"nvvm.mbarrier.init {self.pointer('bars', number)}, %c{count} : {P3}, i32")
        with self.when(self.warp, 0):
            self.alloc(columns)
        self.sync()
        self.base = self.let("memref.load %slot[%x0] : $slot")
        return self

    def end(self, columns=512):
        self.sync("last barrier")
        with self.when(self.warp, 0):
            self.dealloc(columns)
        return self

    def sync(self, tag=""):
        self.emit("nvvm.cluster.arrive\nnvvm.cluster.wait" if self.blocks > 1 else "nvvm.barrier", tag)

    def fence(self, kind, tag=""):
        self.emit(f"nvvm.tcgen05.fence #nvvm.tcgen05_fence<{kind}>", tag)

    def fenced_sync(self):
        self.fence("before", "before")
        self.sync("barrier")
        self.fence("after", "after")

    def fence_proxy(self):
        kind = "kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>"
        self.emit(f"nvvm.fence.proxy {{{kind}}}", "proxy fence")

    def wait(self, barrier, parity=0, tag=""):
        pointer, parity = self.pointer("bars", barrier), self.sum(parity)
        self.emit(f"nvvm.mbarrier.try_wait.parity {pointer}, {parity}, %c1000 : {P3}, i32, i32", tag)

    def expect(self, barrier, size_bytes):
        self.emit(
            f"nvvm.mbarrier.arrive.expect_tx {self.pointer('bars', barrier)}, %c{size_bytes} : {P3}, i32"
        )

    def remote(self, barrier, rank):
        return self.let(f"nvvm.mapa {self.pointer('bars', barrier)}, {self.sum(rank)} : {P3} -> {P7}")

    def arrive(self, barrier, rank):
        self.emit(f"nvvm.mbarrier.arrive {self.remote(barrier, rank)} : {P7}")

    def in_even_block(self, barrier):
        address = self.let(f"llvm.ptrtoint {self.pointer('bars', barrier)} : {P3} to i32")
        return self.let(
            f"llvm.inttoptr {self.let(f'arith.andi {address}, %c{~(1 << 24)} : i32')} : i32 to {P3}"
        )

    def commit(self, barrier, mask=None):
        pointer, attributes = self.pointer("bars", barrier), f"{{group = {self.cta}}}"
        if mask is None:
            return self.emit(f"nvvm.tcgen05.commit {pointer} {attributes} : {P3}")
        self.emit(
            f"nvvm.tcgen05.commit {pointer}, multicast_mask = {self.mask(mask)} {attributes} : {P3}, i16"
        )

    def finish(self, barrier):
        """Thread 0 commits its work, and all wait for that."""
        with self.when("%t", 0):
            self.commit(barrier)
        self.wait(barrier)
        self.fence("after")

    def mask(self, mask):
        return self.let(f"arith.trunci {self.sum(mask)} : i32 to i16")

    # Shared memory

    def store_shared(self, value, offset=0):
        """Each thread writes a row of 16 bytes."""
        row = self.let(f"vector.bitcast {value} : vector<4xi32> to vector<16xi8>")
        self.emit(f"vector.store {row}, %smem[{self.index(offset, ('%t', 16))}] : $smem, vector<16xi8>")

    def load_box(self, map, offset, barrier, row, column, mask=None):
        """`barrier` is a pointer."""
        target = self.let(f"llvm.addrspacecast {self.pointer('smem', offset)} : {P3} to {P7}")
        multicast = "" if mask is None else f"multicast_mask = {self.mask(mask)}"
        self.emit(
            f"nvvm.cp.async.bulk.tensor.shared.cluster.global {target}, %{map}, {barrier},"
            f" box[{self.sum(column)}, {self.sum(row)}] {multicast} {{group = {self.cta}}} : {P7}, !llvm.ptr"
        )

    def descriptor(self, offset, leading=16, stride=128, mode=0):
        address = self.let(f"llvm.ptrtoint {self.pointer('smem', offset)} : {P3} to i32")
        start = self.let(f"arith.shrui {self.let(f'arith.andi {address}, %c262143 : i32')}, %c4 : i32")
        fields = self.let(f"arith.constant {leading << 12 | stride << 28 | 1 << 46 | mode << 61:#x} : i64")
        return self.let(f"arith.ori {self.let(f'arith.extui {start} : i32 to i64')}, {fields} : i64")

    # Tensor memory

    def address(self, column, lane=0):
        return self.let(f"llvm.inttoptr {self.sum(self.base, column, (lane, 1 << 16))} : i32 to {P6}")

    def own_lane(self, offset=0):
        return self.sum((self.let(f"arith.remui {self.warp}, %c4 : i32"), 32), offset)

    def alloc(self, columns):
        operands = f"{self.pointer('slot')}, {self.sum(columns)}"
        self.emit(f"nvvm.tcgen05.alloc {operands} {{group = {self.cta}}} : {P3}, i32")

    def dealloc(self, columns, first=0):
        operands = f"{self.address(first)}, %c{columns}"
        self.emit(f"nvvm.tcgen05.dealloc {operands} {{group = {self.cta}}} : {P6}, i32", "dealloc")

    def relinquish(self):
        self.emit(f"nvvm.tcgen05.relinquish_alloc_permit {{group = {self.cta}}}")

    def _move(self, shape, count, option, split):
        offset = f", {self.let(f'arith.constant {split} : i64')}" if shape == "16x32bx2" else ""
        return f"{offset} {option} {{shape = #nvvm.tcgen05_ldst_shape<shape_{shape}>}} : {words(count)}"

    def ld(self, column, count, shape="32x32b", lane=None, packs=False, split=0, waits=True):
        address = self.address(column, self.own_lane() if lane is None else lane)
        value = self.let(f"nvvm.tcgen05.ld {address}{self._move(shape, count, 'pack' * packs, split)}")
        self.emit("nvvm.tcgen05.wait #nvvm.tcgen05_wait<load>" * waits, "wait::ld")
        return value

    def st(self, column, value, count, shape="32x32b", lane=None, packs=False, split=0):
        address = self.address(column, self.own_lane() if lane is None else lane)
        self.emit(f"nvvm.tcgen05.st {address}, {value}{self._move(shape, count, 'unpack' * packs, split)}")
        self.emit("nvvm.tcgen05.wait #nvvm.tcgen05_wait<store>", "wait::st")

    def cp(self, column, descriptor, shape="32x128b", multicast="warpx4", source=None):
        attributes = f"shape = #nvvm.tcgen05_cp_shape<shape_{shape}>, group = {self.cta}"
        attributes += f", multicast = #nvvm.tcgen05_cp_multicast<{multicast}>"
        attributes += f", srcFormat = #nvvm.tcgen05_cp_src_fmt<{source}>" if source else ""
        self.emit(f"nvvm.tcgen05.cp {self.address(column)}, {descriptor} {{{attributes}}}")

    def mma(self, d, a, b, descriptor, keeps=False, kind="f16", scales=(), size="default", lane=0):
        """`a` is a column of tensor memory or a descriptor, and `scales` are two columns."""
        left, left_type = (a, "i64") if isinstance(a, str) else (self.address(a, lane), P6)
        bits = self.let(f"arith.constant {descriptor:#x} : i32")
        operands = [
            self.address(d, lane),
            left,
            b,
            bits,
            keeps if isinstance(keeps, str) else f"%{keeps}".lower(),
            *map(self.address, scales),
        ]
        types = ", ".join([P6, left_type, "i64", "i32", "i1", *[P6] * len(scales)])
        name, attributes = "mma", f"kind = #nvvm.tcgen05_mma_kind<{kind}>"
        if scales:
            name = "mma.block_scale"
            attributes = (
                f"kind = #nvvm.block_scale_kind<{kind}>, blockScale = #nvvm.tcgen05_mma_block_scale<{size}>"
            )
        self.emit(
            f"nvvm.tcgen05.{name} {', '.join(operands)} {{{attributes}, ctaGroup = {self.cta}}} : ({types})"
        )

    # Global memory, where each block has a row of words for each of its first 128 threads.

    def read(self, name, array, column=0, count=None):
        self.tensors[name] = array = np.ascontiguousarray(array).view(np.int32)
        return self.let(access("load", count or array.shape[-1], self._row(name, column)))

    def write(self, name, value, count, column=0, width=None):
        self.tensors.setdefault(name, np.zeros((self.blocks, 128, width or count), np.int32))
        self.emit(access("store", count, f"{value}, {self._row(name, column)}"))

    def _row(self, name, column):
        width = self.tensors[name].shape[-1]
        return f"%{name}[{self.index(('%block', 128 * width), ('%t', width), column)}] : ${name}"

    def dump(self, name, first, count):
        """Writes every lane's `count` columns."""
        step = min(count & -count, 64)
        for column in range(0, count, step):
            self.write(name, self.ld(first + column, step), step, column, count)

    def run(self, sanitize=True):
        body = "\n".join(self.lines)
        run(
            body,
            self.threads,
            self.blocks,
            self.shared,
            self.maps,
            sanitize,
            "sm_100a",
            self.blocks,
            **self.tensors,
        )
        return self.tensors

    def assemble(self):
        """The PTX, once ptxas has taken it."""
        text, _ = kernel_text("\n".join(self.lines), self.tensors, self.maps, self.shared, "sm_100a")
        text = re.sub(r"func\.func (@kernel\(.*\))", r"llvm.func \1 attributes {nvvm.kernel}", text)
        module = parse(re.sub(r"\breturn\b", "llvm.return", text))
        backend = driver.backend_of(module)
        for step in backend.pipeline:
            driver.run_pass(module, step)
        ptx = driver.emit(module).text
        assert backend.binary(backend.assemble(ptx, "sm_100a"), is_required=True)
        return ptx


def words(count):
    return "i32" if count == 1 else f"vector<{count}xi32>"


def access(verb, count, place):
    return f"memref.{verb} {place}" if count == 1 else f"vector.{verb} {place}, {words(count)}"
