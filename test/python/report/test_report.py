import base64
import gzip
import html
import inspect
import json
import re
import runpy
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tilec
import tilec.language as T
from tilec.runtime.compile import cache
from tilec.runtime.profiling import sampling


class Element(NamedTuple):
    tag: str
    attributes: dict
    children: list

    @property
    def text(self):
        return " ".join("".join(self._strings()).split())

    def _strings(self):
        for child in self.children:
            yield from [child] if isinstance(child, str) else child._strings()

    def find(self, name=None):
        """The elements within it that have this tag, id or class."""
        found = []
        for child in (each for each in self.children if isinstance(each, Element)):
            names = (child.tag, child.attributes.get("id"), *child.attributes.get("class", "").split())
            found += [child] * (name is None or name in names) + child.find(name)
        return found


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self._open = [Element("", {}, [])]
        self.find = self._open[0].find
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self._open[-1].children.append(element := Element(tag, dict(attributes), []))
        self._open += [element] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self._open.pop().tag == tag

    def handle_data(self, data):
        self._open[-1].children.append(data)

    @property
    def data(self):
        return json.loads(gzip.decompress(base64.b64decode(self.find("data")[0].text)))

    def key(self, code):
        return next(int(line.attributes["data-key"]) for line in self.find("line") if code in line.text)

    def rows(self, stage, code):
        """The rows of a stage that are linked to the line of source that has `code`."""
        listing, wanted = self.data["stages"][stage], self.key(code)
        return "\n".join(row for row, key in zip(*listing.values(), strict=True) if key == wanted)

    def table(self, panel):
        return [
            [cell.text for cell in row.find("td")] for row in self.find(panel)[0].find("tr") if row.find("td")
        ]


def page_of(program, target="sm_80", **options):
    return Page(tilec.compile(program, target=target).report(**options).html)


def place(program, code):
    lines, first = inspect.getsourcelines(sys.modules[__name__])
    start = next(n for n, line in enumerate(lines) if f"def {program.name}(" in line)
    return f"line {next(n for n, line in enumerate(lines) if n > start and code in line) + first + 1}"


@T.prim_func
def gemm(A: T.Tensor((64, 256), "float16"), B: T.Tensor((64, 256), "float16"), C: T.Tensor((64, 64))):
    with T.Kernel(1, threads=128):
        a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
        c = T.alloc_fragment((64, 64), "float32")
        T.clear(c)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(A[0, k * 64], a)
            T.copy(B[0, k * 64], b)
            T.gemm(a, b, c, transpose_B=True)
        T.copy(c, C)


rows = T.dynamic("rows")


@T.prim_func
def gather(Places: T.Tensor((rows, 32), "int32"), Out: T.Tensor((rows, 32)), limit: T.int32):
    assert limit != 256, "not that limit"
    with T.Kernel(rows, threads=32) as row:
        table, thread = T.alloc_shared((1024,), "float32"), T.get_thread_binding()
        T.fill(table, 1)
        while Places[row, 0] == limit:
            Out[row, thread] += table[thread]
        Out[row, thread] = table[Places[row, thread]]


@T.prim_func
def two_kernels(A: T.Tensor((rows, 256)), B: T.Tensor((rows, 256))):
    with T.Kernel(rows, threads=32) as row:
        first, second = T.alloc_shared((256,), "float32"), T.alloc_shared((256,), "float32")
        T.copy(A[row, :], first)
        B[row, T.get_thread_binding()] = first[T.get_thread_binding() * 8]
        T.fill(second, 2)
        T.copy(second, A[row, :])
    with T.Kernel(rows) as row:
        for i in T.Parallel(256):
            B[row, i] = T.exp2(B[row, i])


def test_each_stage_is_linked_to_the_source(target):
    page = page_of(gemm, target)
    assembly, instruction = ("amdgcn", "mfma") if target.startswith("gfx") else ("ptx", "mma")
    assert list(page.data["stages"]) == ["tile", "scheduled", "gpu", "llir", assembly]
    for stage, name in {"tile": "tile.gemm", "scheduled": "instruction =", "gpu": instruction}.items():
        assert name in page.rows(stage, "T.gemm(") and name not in page.rows(stage, "T.copy(c, C)")
    for stage in ("llir", assembly):
        assert instruction in page.rows(stage, "T.gemm(") and instruction not in page.rows(
            stage, "T.copy(c, C)"
        )
    assert re.fullmatch(r" *tile.pipeline .*\{\n *\}.*", page.rows("tile", "T.Pipelined").split("i32\n")[-1])
    assert {"registers", "spills", "shared memory"} <= {term.text for term in page.find("dt")}
    assert not page.find("warning")


def test_pictures_agree_with_the_isa():
    accumulator, operand = page_of(gemm, "sm_90a").data["pictures"][:2]
    row, column = np.indices((64, 64))
    threads, registers, offsets = (
        np.cumsum(steps).reshape(64, 64)
        for steps in (accumulator["threads"], accumulator["registers"], operand["offsets"])
    )
    assert np.array_equal(threads, row // 16 * 32 + row % 8 * 4 + column % 8 // 2)
    assert np.array_equal(registers, column // 8 * 4 + row % 16 // 8 * 2 + column % 2)
    assert np.array_equal(offsets, row * 64 + (column // 8 ^ row % 8) * 8 + column % 8)


def test_large_tile_is_cropped_and_copies_are_listed():
    @T.prim_func
    def wide(A: T.Tensor((2, 65536), "int8"), B: T.Tensor((2,), "int8")):
        with T.Kernel(1, threads=1024):
            tile, largest = T.alloc_fragment((2, 65536), "int8"), T.alloc_fragment((2,), "int8")
            T.fill(T.alloc_shared((), "int8"), 0)
            T.copy(A, tile)
            T.reduce_max(tile, largest, dim=1)
            T.copy(largest, B)

    page = page_of(wide)
    tile, largest = page.data["pictures"][:2]
    assert (
        tile["cells"] == len(tile["threads"]) == 1024 and "Only 1,024 elements" in page.find("layout")[0].text
    )
    assert tile["copies"] == [0] and largest["copies"] == list(range(1024))


def test_schedule_has_roles_channels_and_stages():
    page = page_of(gemm, "sm_90a")
    assert page.table("schedule") == [["a, b", "channel 0", "012", "16,384 bytes"]]
    producer, consumers = ([step.text for step in role.find("step")] for role in page.find("role"))
    assert f"TMA load A → a channel 0{place(gemm, 'T.copy(A')}" in producer
    assert f"start wgmma a, b → c {place(gemm, 'T.gemm')}" in consumers
    assert page_of(gemm, "sm_80").table("schedule") == [
        [name, "the threads", "01", "8,192 bytes"] for name in "ab"
    ]


def test_tensor_memory_has_a_map_of_columns_and_an_mma_warp():
    page = page_of(gemm, "sm_100a")
    assert page.find("memory")[0].find("h3")[1].text == "Tensor memory 128 of 512 columns"
    assert page.table("memory")[-1] == ["c", "0", "2 \N{MULTIPLICATION SIGN} 64", "throughout", ""]
    assert page.table("schedule")[-1] == ["c", "channel 1", "01", "64 columns"]
    mma_warp = page.find("role")[1]
    assert mma_warp.text.startswith("MMA warp") and "a, b → c (tmem)" in mma_warp.find("gemm")[0].text
    assert "tcgen05.mma" in page.rows("ptx", "T.gemm(")


def test_unrolled_steps_are_shown_once():
    @T.prim_func
    def unrolled(A: T.Tensor((50, 128))):
        with T.Kernel(1):
            row = T.alloc_fragment((128,), "float32")
            for k in [*range(49)]:
                T.copy(A[k, :], row)
                T.copy(row, A[k + 1, :])

    (loop,) = page_of(unrolled).find("schedule")[0].find("loop")
    assert loop.text.startswith("49 times") and len(loop.find("load")) == len(loop.find("store")) == 1


def test_each_kernel_has_its_own_map_and_conflicts():
    page = page_of(two_kernels)
    first, second = page.table("memory")
    assert first[:3] + first[4:] == ["first", "0", "1,024", "second"] and second[:2] == ["second", "0"]
    above, below = (
        re.search(r"top: ([\d.]+)%; height: ([\d.]+)", a.attributes["style"]) for a in page.find("area")
    )
    assert float(above[1]) + float(above[2]) <= float(below[1]) + 0.01
    worst, *others = page.table("banks")
    assert worst == [place(two_kernels, "* 8]"), "load", "first", "8", "7", "8.0\N{MULTIPLICATION SIGN}"]
    assert others and {row[-1] for row in others} == {"none"}
    with_shared, without = page.find("banks")[0].find("article")
    assert "rows = 256" in with_shared.text and "nothing to count" in without.text
    assert "ex2" in page.rows("ptx", "T.exp2") and "ex2" in page.rows("llir", "T.exp2")


def test_conflicts_follow_the_given_arguments_which_stay_as_they_were():
    places, out = np.arange(32, dtype=np.int32)[None] * 32, np.zeros((1, 32), np.float32)
    page = page_of(gather, arguments=(places, out, -1))
    assert page.table("banks")[0][:5] == [place(gather, "table[Places"), "load", "table", "32", "31"]
    assert page.table("banks")[-1][-1] == "not reached" and not out.any()
    assert "32.0 times" in page.find("remarks")[0].text
    with pytest.raises(tilec.ArgumentError, match="`Places` must have dtype int32"):
        page_of(gather, arguments=(out, out, -1))


def test_page_says_why_conflicts_were_not_counted(monkeypatch):
    assert re.search("could not be counted.*not that limit", page_of(gather).find("warning")[0].text)
    monkeypatch.setattr(sampling, "_STEPS", 2000)
    endless = np.zeros((1, 32), np.int32), np.zeros((1, 32), np.float32), 0
    assert re.search(
        "partial.*limit of 2000 steps", page_of(gather, arguments=endless).find("warning")[0].text
    )


def test_cached_kernel_gives_the_same_page_and_a_loaded_one_what_it_has(tmp_path):
    cache._variants.clear()
    kernel = tilec.compile(gemm, target="sm_80")
    report = kernel.report(tmp_path / "new folder" / "gemm.html")
    assert (tmp_path / "new folder" / "gemm.html").read_text() == report.html
    cache._variants.clear()
    assert tilec.compile(gemm, target="sm_80").report().html == report.html

    kernel.save(tmp_path / "gemm.tilec")
    loaded = Page(tilec.load(tmp_path / "gemm.tilec").report().html)
    assert list(loaded.data["stages"]) == ["gpu", "ptx"] and not loaded.find("source")
    assert loaded.table("banks") == Page(report.html).table("banks")
    assert "loaded from a file" in loaded.find("layouts")[0].text


def test_names_and_messages_stay_text_and_nothing_is_fetched(tmp_path):
    path = tmp_path / "<b> \"größe\" & 'co' %41.py"
    path.write_text(
        """import tilec.language as T
@T.prim_func
def größe(A: T.Tensor((256,)), n: T.int32):  # </code></script><script>alert(1)</script>
    assert n < 0, "<img src=x onerror='alert(2)'>"
    with T.Kernel(1):
        変数 = T.alloc_shared((256,), "float32")
        T.fill(変数, 1)
        T.copy(変数, A)
""",
        encoding="utf-8",
    )
    report = tilec.compile(runpy.run_path(str(path))["größe"], target="sm_80").report()
    page = Page(report.html)
    assert len(page.find("script")) == 2 and not page.find("img") and not page.find("source")[0].find("b")
    assert "</script><script>alert(1)" in page.find("source")[0].text
    assert "<img src=x onerror='alert(2)'>" in page.find("warning")[0].text
    assert page.find("h2")[0].text == path.name and page.table("memory")[0][0] == "変数"
    assert "st.shared" in page.rows("ptx", "T.fill(変数") and "store" in page.rows("llir", "T.fill(変数")
    assert not any({"src", "href"} & set(each.attributes) for each in page.find())
    assert not re.search(r"https?:|url\(|@import", report.html)

    (frame,) = Page(report._repr_html_()).find()
    assert frame.tag == "iframe" and frame.attributes["srcdoc"] == report.html
    assert frame.attributes["sandbox"] == "allow-scripts"


def test_report_is_imported_only_when_asked_for():
    code = "import sys, tilec; tilec.compile; assert not {'jinja2', 'tilec.report'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs a browser")
def test_clicks_in_a_browser(tmp_path):
    text = tilec.compile(gemm, target="sm_80").report().html
    clicks = Path(__file__).with_name("clicks.js").read_text()
    (tmp_path / "page.html").write_text(text.replace("</script>\n</body>", f"{clicks}</script></body>"))
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}"]
    command = ["chromium", *options, "--virtual-time-budget=9000", "--dump-dom", tmp_path / "page.html"]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*)</title>", dom)[1]))
    assert "mma.sync" in seen["rows"] and "cp.async" not in seen["rows"]
    assert "T.copy(c, C)" in seen["line"]
    assert seen["readout"] == "[1, 2] is register 0 of thread 5 (warp 0, lane 5)."
