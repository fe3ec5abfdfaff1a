"""Finding ptxas and libdevice, and reading ptxas's report."""

import importlib.util

import pytest

from tilec.errors import InternalError
from tilec.targets.nvidia import toolchain


def assemble(body, *, directives=""):
    ptx = f"""
        .version 8.4
        .target sm_90a
        .address_size 64
        .visible .entry kernel(.param .u64 address) {directives} {{
          .reg .b64 %p;
          .reg .f32 %f<64>;
          ld.param.u64 %p, [address];
          {body}
          ret;
        }}"""
    return toolchain.assemble(ptx, "sm_90a")


def keep_live(count):
    loads = (f"ld.volatile.global.f32 %f{i}, [%p+{4 * i}];" for i in range(count))
    stores = (f"st.volatile.global.f32 [%p+{4 * i}], %f{i};" for i in reversed(range(count)))
    return "\n".join([*loads, *stores])


def two_wgmmas(between):
    wgmma = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %p, %p, 1, 1, 1, 0, 0;"
    return f"""
        ld.global.v4.f32 {{%f0, %f1, %f2, %f3}}, [%p];
        wgmma.fence.sync.aligned;
        {wgmma}
        {between}
        {wgmma}
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;
        st.global.v4.f32 [%p], {{%f0, %f1, %f2, %f3}};"""


def test_reports_the_registers_of_a_kernel_that_fits():
    assembly = assemble(keep_live(64))
    assert assembly.cubin.startswith(b"\x7fELF")
    assert 64 < assembly.registers < 96
    assert (assembly.spill_store_bytes, assembly.spill_load_bytes, assembly.stack_bytes) == (0, 0, 0)


def test_reports_spills():
    assembly = assemble(keep_live(64), directives=".maxnreg 32")
    assert assembly.registers == 32
    assert min(assembly.spill_store_bytes, assembly.spill_load_bytes, assembly.stack_bytes) >= 32 * 4


def test_reports_wgmmas_serialized_by_a_read_of_their_accumulator():
    assert not assemble(two_wgmmas(between="")).serialized_wgmma
    assert assemble(two_wgmmas(between="st.global.f32 [%p+64], %f0;")).serialized_wgmma


def test_rejected_ptx_is_an_internal_error_with_the_log():
    with pytest.raises(InternalError, match="frobnicate"):
        assemble("frobnicate.b32 %f0;")


def test_without_ptxas_the_driver_is_left_to_compile(monkeypatch):
    monkeypatch.setattr(toolchain, "find_ptxas", lambda: None)
    assert assemble("") is None


class TestSearch:
    @pytest.fixture
    def toolkit(self, tmp_path, monkeypatch):
        for name in ("bin/ptxas", "nvvm/libdevice/libdevice.10.bc"):
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).touch(mode=0o755)
        monkeypatch.delenv("CUDA_HOME", raising=False)
        monkeypatch.delenv("CUDA_PATH", raising=False)
        return tmp_path.resolve()

    @pytest.mark.parametrize(
        ("variable", "folder"), [("CUDA_HOME", "."), ("CUDA_PATH", "."), ("PATH", "bin")]
    )
    def test_finds_a_toolkit_when_there_are_no_wheels(self, toolkit, monkeypatch, variable, folder):
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
        monkeypatch.setenv(variable, str(toolkit / folder))
        assert toolchain.find_ptxas() == toolkit / "bin/ptxas"
        assert toolchain.find_libdevice() == toolkit / "nvvm/libdevice/libdevice.10.bc"

    def test_prefers_the_wheels(self, toolkit, monkeypatch):
        pytest.importorskip("nvidia.cu13.bin")
        monkeypatch.setenv("CUDA_HOME", str(toolkit))
        assert toolchain.find_ptxas().match("nvidia/cu13/bin/ptxas")
