import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from saved_programs import product, twice

import tilec
import tilec.language as T
from tilec import ArgumentError, CompileError, FormatError, UnsupportedError
from tilec.runtime import driver
from tilec.runtime.arguments import arrays
from tilec.runtime.storage import archive

#: Users have files like this one. It must open in every release, so never write it again.
FIXTURE = Path(__file__).parents[1] / "fixtures" / "version1.tilec"


def saved(kernel, folder, targets=None, **options):
    kernel.save(folder / "kernel.tilec", targets)
    return tilec.load(folder / "kernel.tilec", execution_backend="sim", **options)


def edited(folder, edit):
    """The fixture with another manifest, and a checksum to match."""
    members = dict(archive.Members(FIXTURE.read_bytes()))
    manifest = json.loads(members["manifest.json"])
    edit(manifest)
    path = folder / "edited.tilec"
    path.write_bytes(archive.pack({**members, "manifest.json": json.dumps(manifest).encode()}))
    return path


def test_one_file_serves_several_targets_sizes_and_alignments(tmp_path):
    original = tilec.compile(product, out_idx=-1, target="sm_90a")
    original.save(tmp_path / "new" / "product.tilec", ["sm_80", "cuda -arch=sm_90", "gfx942"])
    values = np.random.default_rng(0).integers(-2, 3, 128 * 64 + 8).astype(np.float16)
    values = values[-values.ctypes.data % 16 // 2 :]
    for target in ("sm_80", "sm_90a", "gfx942"):
        kernel = tilec.load(tmp_path / "new" / "product.tilec", target, "sim")
        assert kernel.targets == ["sm_80", "sm_90a", "gfx942"]
        for rows, skip, assumed in ((64, 0, "ABCm"), (70, 0, "ABC"), (3, 1, ""), (0, 0, "ABCm")):
            a, b = values[skip:][: rows * 64].reshape(rows, 64), values[: 64 * 64].reshape(64, 64)
            np.testing.assert_array_equal(kernel(a, B=b), a.astype("f") @ b.astype("f").T)
            assert (kernel.variant.target, "".join(kernel.variant.multiples)) == (target, assumed)

    kernel = tilec.load(tmp_path / "new" / "product.tilec", "sm_90a")
    assert kernel.params == original.params and kernel.out_idx == original.out_idx
    assert (kernel.explain(), kernel.host_source) == (original.explain(), original.host_source)
    assert all(kernel.asm[stage] == original.asm[stage] for stage in ("ptx", "cubin"))
    with pytest.raises(UnsupportedError, match="has no code for sm_86, only for sm_80, sm_90a, gfx942"):
        tilec.load(tmp_path / "new" / "product.tilec", "sm_86")


def test_a_loaded_kernel_makes_the_same_checks_and_keeps_the_variants_that_were_used(tmp_path):
    original = tilec.compile(twice, out_idx=-1, execution_backend="sim")
    x = np.arange(20, dtype=np.float32)
    original(x, 1.0)
    used, kernel = original.variant.multiples, saved(original, tmp_path)
    np.testing.assert_array_equal(kernel(x, 0.5), np.repeat(x / 2, 2))
    assert kernel.variant.multiples == used and used["m"] == 4

    for arguments in ((x.astype("d"), 1), (x[::2], 1), (x, "one"), (x,), (np.zeros(1000, "f"), 1)):
        messages = []
        for each in (original, kernel):
            with pytest.raises(ArgumentError) as error:
                each(*arguments)
            messages.append(str(error.value))
        assert messages[0] == messages[1]

    kernel.save(tmp_path / "again.tilec")
    assert (tmp_path / "again.tilec").read_bytes() == (tmp_path / "kernel.tilec").read_bytes()


def test_a_loaded_kernel_can_be_copied_profiled_and_made_an_operator(tmp_path):
    kernel = copy.deepcopy(saved(tilec.compile(twice, out_idx=-1), tmp_path))
    x = torch.arange(16.0)
    kernel.get_profiler().assert_allclose(lambda x, factor: x.repeat_interleave(2) * factor, [x, 3.0])
    assert torch.equal(tilec.custom_op("saved::twice", kernel)(x, 1.0), x.repeat_interleave(2))


def test_an_eager_kernel_keeps_its_outputs_and_its_host_floats(tmp_path):
    @tilec.jit
    def bounds(X, count: T.int32, limit: T.float32):
        X: T.Tensor((4,), "float32")
        Low, High = T.empty((4,), "float32"), T.empty((count,), "float32")
        assert limit < T.infinity("float32")
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Low[i] = T.min(X[i], limit)
            for i in T.Parallel(count):
                High[i] = limit
        return Low, High

    x = np.arange(4, dtype=np.float32)
    kernel = saved(bounds.compile(x, 3, 1.5), tmp_path)
    assert [each.tolist() for each in kernel(x, 3, 1.5)] == [[0, 1, 1.5, 1.5], [1.5] * 3]
    with pytest.raises(ArgumentError, match="assertion failed"):
        kernel(x, 3, np.inf)


def test_a_variant_that_does_not_compile_is_left_out_and_its_calls_are_refused(tmp_path, monkeypatch, caplog):
    original = tilec.compile(twice, out_idx=-1)
    compile = original._variant

    def only_aligned(target, assumptions):
        if "X" not in assumptions.multiples:
            raise CompileError("too much shared memory")
        return compile(target, assumptions)

    monkeypatch.setattr(original, "_variant", only_aligned)
    kernel = saved(original, tmp_path)
    assert "twice is saved without code" in caplog.text
    with pytest.raises(ArgumentError, match="the address of `X` must be a multiple of 16"):
        kernel(np.zeros(17, np.float32)[1:], 1.0)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = Path(shutil.copy(FIXTURE, tmp_path))
    kernel = tilec.load(path)
    with pytest.raises(UnsupportedError, match="cannot compile for target"):
        kernel.save(path, ["sm_90a", "sm_1"])
    with pytest.raises(ArgumentError, match="at least one target"):
        kernel.save(path, [])
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == FIXTURE.read_bytes()


def test_a_file_of_version_1_opens():
    kernel = tilec.load(FIXTURE, "sm_90a")
    assert kernel.targets == ["sm_90a", "gfx942"] and kernel.out_idx == [3]
    assert [(p.name, p.dtype, [*map(str, p.shape)]) for p in kernel.params] == [
        ("A", "float32", ["m", "64"]),
        ("times", "int32", []),
        ("factor", "float32", []),
        ("B", "float32", ["2 * m", "64"]),
    ]
    services = SimpleNamespace(scratch=lambda size: ("scratch", size), tensor_map=lambda *fields: fields)
    scratch, tensor_map = ("scratch", 32 * 256), (4096, 4, (32, 64), (256, 4), (8, 32), 128)
    assert kernel.variant.plan(services, [4096, 3, 0.5, 8192, 32]) == [
        (0, (4, 1, 1), (32, tensor_map, scratch), None),
        *((1, (64, 1, 1), (32, scratch, 0.5, step, 8192), None) for step in (0, 2)),
    ]
    assert "TMA load" in kernel.explain()
    assert all(
        each.hsaco[:4] == b"\x7fELF" for each in tilec.load(FIXTURE, "hip").variant.lowered.kernels.values()
    )


@pytest.mark.skipif(driver.device_count() > 0 or not shutil.which("cc"), reason="needs a stand-in driver")
def test_a_file_of_version_1_launches_without_the_native_module():
    cases = Path(__file__).with_name("saved_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_file_from_another_release_is_not_simulated(tmp_path):
    kernel = tilec.load(edited(tmp_path, lambda manifest: manifest.update(release="0.0.1")), None, "sim")
    with pytest.raises(UnsupportedError, match="runs only files that this release of tilec compiled"):
        kernel(np.zeros((16, 64), np.float32), 1, 1.0)


def test_any_damage_gives_a_clear_error(tmp_path):
    good, path = FIXTURE.read_bytes(), tmp_path / "bad.tilec"
    places = [*range(64), *range(64, len(good), 499), *range(len(good) - 160, len(good))]
    flipped = (good[:at] + bytes([good[at] ^ 0x41]) + good[at + 1 :] for at in places)
    for bad in (*flipped, *(good[:at] for at in places), good + b"\n", archive.pack({"other": b""})):
        path.write_bytes(bad)
        with pytest.raises(FormatError, match=r"bad\.tilec is (damaged|not a kernel)"):
            tilec.load(path)
    with pytest.raises(FileNotFoundError):
        tilec.load(tmp_path / "missing.tilec")


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    path = edited(tmp_path, lambda manifest: manifest.update(version=3, release="9.0", variants=None))
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    with pytest.raises(FormatError, match=r"format version 3, from tilec 9\.0, .* upgrade tilec"):
        tilec.load(path)

    def rename(count):
        return lambda manifest: [each.update(target="sm_900") for each in manifest["variants"][:count]]

    assert tilec.load(edited(tmp_path, rename(3))).targets == ["gfx942"]
    with pytest.raises(FormatError, match=r"no target that tilec .* knows"):
        tilec.load(edited(tmp_path, rename(6)))


@pytest.mark.parametrize(
    "edit",
    [
        lambda signature, host: signature["parameters"][0].update(kind="table"),
        lambda signature, host: signature["parameters"][0]["strides"].pop(),
        lambda signature, host: signature["parameters"][0]["strides"].__setitem__(-1, True),
        lambda signature, host: signature.update(outputs=[99]),
        lambda signature, host: host["sites"][0].update(threads=0),
        lambda signature, host: host["sites"][0]["argument_types"].append("i32"),
        lambda signature, host: host["routine"]["body"]["ops"].reverse(),
        lambda signature, host: host["routine"]["types"].__setitem__(0, "f32"),
    ],
)
def test_fields_that_disagree_are_refused_when_loading(tmp_path, edit):
    path = edited(tmp_path, lambda manifest: edit(manifest["signature"], manifest["variants"][0]["host"]))
    with pytest.raises(FormatError, match="its manifest is not valid"):
        tilec.load(path)


def test_a_loop_whose_bounds_differ_in_type_is_refused(tmp_path):
    @T.prim_func
    def program(X: T.Tensor((4,)), n: T.int32):
        for step in range(n):
            with T.Kernel(1):
                X[0] += step

    tilec.compile(program, target="sm_80").save(path := tmp_path / "loop.tilec")
    members = dict(archive.Members(path.read_bytes()))
    manifest = json.loads(members["manifest.json"])
    ops = manifest["variants"][0]["host"]["routine"]["body"]["ops"]
    next(op for op in ops if op["op"] == "for")["operands"][1] = 0
    path.write_bytes(archive.pack({**members, "manifest.json": json.dumps(manifest).encode()}))
    with pytest.raises(FormatError, match="its manifest is not valid"):
        tilec.load(path)


def test_no_stored_text_is_run(tmp_path):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w')"

    def host(manifest):
        return manifest["variants"][0]["host"]

    def routine(manifest):
        return host(manifest)["routine"]

    for edit in (
        lambda manifest: routine(manifest)["body"]["ops"][0].update(op=code),
        lambda manifest: routine(manifest)["body"]["ops"][0].update(attributes=[code]),
        lambda manifest: routine(manifest)["body"]["ops"][-1].update(operands=[code] * 3),
        lambda manifest: routine(manifest).update(types=[code] * 100),
        lambda manifest: manifest.pop("signature"),
    ):
        with pytest.raises(FormatError, match="its manifest is not valid"):
            tilec.load(edited(tmp_path, edit))
    tilec.load(edited(tmp_path, lambda manifest: host(manifest).update(name=f"f(a={code}):0\ndef g")))
    assert not marker.exists()


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_size_may_come_from_a_comparison(library):
    allocate = arrays.allocator(arrays.Place(library, "cpu"), T.dtype("uint8"), (True,), (True,))
    assert allocate().shape == (1,)
