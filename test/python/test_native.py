"""The embedded MLIR: what it registers, its IR queries, and emission through LLVM."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilec._mlir import ir, native
from tilec._mlir.passmanager import PassManager
from tilec.targets.nvidia.toolchain import find_libdevice


@pytest.fixture(autouse=True)
def context():
    with ir.Context(), ir.Location.unknown():
        yield


def function_body(module):
    return module.body.operations[0].regions[0].blocks[0]


def emit(body, *, cpu="sm_90a", triple="nvptx64-nvidia-cuda", declarations="", link=()):
    module = ir.Module.parse(f"""
        {declarations}
        llvm.func @kernel(%global: !llvm.ptr<1>, %shared: !llvm.ptr<3>) attributes {{nvvm.kernel}} {{
          {body}
          llvm.return
        }}""")
    return native.emit(module.operation, triple, cpu, "+ptx84", link)[:2]


@pytest.mark.parametrize(
    "name",
    [
        "arith-expand",
        "canonicalize",
        "convert-func-to-llvm",
        "convert-nvgpu-to-nvvm",
        "convert-nvvm-to-llvm",
        "convert-scf-to-cf",
        "convert-to-llvm",
        "convert-vector-to-llvm",
        "cse",
        "expand-strided-metadata",
        "finalize-memref-to-llvm",
        "loop-invariant-code-motion",
        "reconcile-unrealized-casts",
        "strip-debuginfo",
        "symbol-dce",
    ],
)
def test_upstream_pass_runs(name):
    module = ir.Module.parse("func.func @f() { return }")
    PassManager.parse(f"builtin.module({name})").run(module.operation)
    assert "@f()" in str(module)


def test_convert_to_llvm_covers_the_upstream_dialects():
    module = ir.Module.parse("""
        func.func @f(%buffer: memref<4xf32>, %i: index) -> vector<2xf32> {
          %x = memref.load %buffer[%i] : memref<4xf32>
          %y = math.sqrt %x : f32
          %z = arith.addf %x, %y : f32
          %poison = ub.poison : vector<2xf32>
          %v = vector.insert %z, %poison[0] : f32 into vector<2xf32>
          cf.br ^end
        ^end:
          return %v : vector<2xf32>
        }""")
    PassManager.parse("builtin.module(convert-to-llvm,reconcile-unrealized-casts)").run(module.operation)
    blocks = module.body.operations[0].regions[0].blocks
    assert {op.operation.name.split(".")[0] for block in blocks for op in block} == {"llvm"}


def test_only_entry_points_are_exported():
    script = (
        "import ctypes; from tilec._mlir._mlir_libs import _mlir; library = ctypes.CDLL(_mlir.__file__);"
        "names = 'PyInit__mlir', 'mlirContextCreate', 'LLVMContextCreate';"
        "print([hasattr(library, name) for name in names])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[True, False, False]\n"


class TestEffects:
    @pytest.fixture
    def body(self):
        module = ir.Module.parse("""
            func.func @f(%i: index, %condition: i1) {
              %buffer = memref.alloc() : memref<4xindex>
              %x = memref.load %buffer[%i] : memref<4xindex>
              %sum = arith.addi %x, %i : index
              %quotient = arith.divui %x, %i : index
              scf.if %condition {
                memref.store %sum, %buffer[%i] : memref<4xindex>
              }
              func.call @f(%i, %condition) : (index, i1) -> ()
              memref.dealloc %buffer : memref<4xindex>
              return
            }""")
        yield function_body(module)  # A block does not keep its module alive.

    def test_effects_name_their_buffer(self, body):
        alloc, load, _, _, branch, _, dealloc, _ = body
        store = branch.regions[0].blocks[0].operations[0]
        assert native.memory_effects(alloc) == [("allocate", alloc.result)]
        assert native.memory_effects(load) == [("read", alloc.result)]
        assert native.memory_effects(store) == [("write", alloc.result)]
        assert native.memory_effects(dealloc) == [("free", alloc.result)]

    def test_a_region_counts_towards_purity_but_not_towards_own_effects(self, body):
        branch = body.operations[4]
        assert native.memory_effects(branch) == []
        assert not native.is_effect_free(branch)

    def test_a_call_has_unknown_effects(self, body):
        assert native.memory_effects(body.operations[5]) is None

    def test_a_division_is_effect_free_but_not_pure(self, body):
        add, divide = body.operations[2], body.operations[3]
        assert native.is_pure(add)
        assert native.is_effect_free(divide)
        assert not native.is_pure(divide)


class TestClone:
    @pytest.fixture
    def body(self):
        module = ir.Module.parse("""
            func.func @f(%a: index, %b: index) {
              %double = arith.addi %a, %a : index
              %sum = scf.for %i = %a to %double step %a iter_args(%partial = %a) -> index {
                %next = arith.addi %i, %double : index
                scf.yield %next : index
              }
              return
            }""")
        yield function_body(module)  # A block does not keep its module alive.

    def test_later_clones_use_earlier_ones_also_inside_regions(self, body):
        add, loop, terminator = body
        a, b = body.arguments
        mapping = {a: b}
        new_add = native.clone(add, mapping, ir.InsertionPoint(terminator))
        new_loop = native.clone(loop, mapping, ir.InsertionPoint(terminator))

        new_body = new_loop.regions[0].blocks[0]
        assert list(new_add.operands) == [b, b]
        assert list(new_body.operations[0].operands) == [new_body.arguments[0], new_add.result]
        assert mapping == {a: b, add.result: new_add.result, loop.result: new_loop.result}
        assert body.owner.verify()

    def test_the_mapping_does_not_replace_values_that_the_op_defines(self, body):
        _, loop, terminator = body
        mapping = {loop.regions[0].blocks[0].arguments[0]: body.arguments[1]}
        new_body = native.clone(loop, mapping, ir.InsertionPoint(terminator)).regions[0].blocks[0]
        assert new_body.operations[0].operands[0] == new_body.arguments[0]


class TestNavigation:
    @pytest.fixture
    def body(self):
        module = ir.Module.parse("""
            func.func @f(%a: i32, %b: i32, %if: i1) {
              %view = arith.extsi %a : i32 to i64
              %of_b = arith.addi %b, %b : i32
              scf.if %if {
                %inner = arith.addi %view, %view : i64
              }
              %of_a = arith.addi %a, %a : i32
              return
            }""")
        yield function_body(module)

    def test_previous_ends_at_the_start_of_the_block(self, body):
        first, second, *_ = body
        assert native.previous(second) == first and native.previous(first) is None

    def test_users_come_once_and_by_name(self, body):
        view, of_b, branch, of_a, _ = body
        a, b, _ = body.arguments
        assert native.users(b, [], []) == [of_b] and native.users(a, ["arith.extsi"], []) == [view]
        assert set(native.users(a, [], ["arith.extsi"])) == {of_a, branch.then_block.operations[0]}

    def test_statements_come_once_in_order_and_through_views(self, body):
        view, of_b, branch, of_a, _ = body
        a, b, _ = body.arguments
        assert native.statements_using(body, [a], []) == [view, of_a]
        assert native.statements_using(body, [a, b], ["arith.extsi"]) == [of_b, branch, of_a]
        assert native.statements_using(branch.then_block, [b], []) == []


class TestEmit:
    COPY = """
        %x = llvm.load %shared : !llvm.ptr<3> -> i64
        llvm.store %x, %global : i64, !llvm.ptr<1>"""

    def test_emits_an_entry_for_the_target(self):
        llvm_ir, ptx = emit(self.COPY)
        assert "ptx_kernel void @kernel" in llvm_ir
        assert ".target sm_90a" in ptx
        assert ".entry kernel(" in ptx

    def test_shared_pointers_take_32_bits(self):
        assert ".param .u32 .ptr .shared" in emit(self.COPY)[1]

    def test_default_alignment_is_the_targets(self):
        assert "st.global.b64" in emit(self.COPY)[1]

    def test_scalar_arithmetic_stays_scalar(self):
        body = "\n".join(
            f"""
            %p{i} = llvm.getelementptr %global[{i}] : (!llvm.ptr<1>) -> !llvm.ptr<1>, f32
            %x{i} = llvm.load %p{i} {{alignment = {4 if i % 2 else 8}}} : !llvm.ptr<1> -> f32
            %y{i} = llvm.fmul %x{i}, %x{i} : f32
            llvm.store %y{i}, %p{i} {{alignment = {4 if i % 2 else 8}}} : f32, !llvm.ptr<1>"""
            for i in range(4)
        )
        assert emit(body)[0].count("fmul float") == 4

    @pytest.mark.parametrize(("stores", "is_reduced"), [(0, True), (12_000, False)])
    def test_a_long_module_goes_without_strength_reduction(self, stores, is_reduced):
        body = """
            %base = llvm.load volatile %global : !llvm.ptr<1> -> i32
            %stride = llvm.load volatile %global : !llvm.ptr<1> -> i32"""
        for i in range(1, 5):
            body += f"""
            %c{i} = llvm.mlir.constant({i} : i32) : i32
            %index{i} = llvm.add %base, %c{i} : i32
            %offset{i} = llvm.mul %index{i}, %stride : i32
            llvm.store volatile %offset{i}, %global : i32, !llvm.ptr<1>"""
        _, ptx = emit(body + "\nllvm.store volatile %base, %global : i32, !llvm.ptr<1>" * stores)
        assert ptx.count("mul.lo") + ptx.count("mad.lo") == (1 if is_reduced else 4)

    def test_libdevice_is_inlined_and_leaves_nothing_behind(self):
        body = """
            %x = llvm.load %global : !llvm.ptr<1> -> f32
            %y = llvm.call @__nv_expf(%x) : (f32) -> f32
            llvm.store %y, %global : f32, !llvm.ptr<1>"""
        _, ptx = emit(body, declarations="llvm.func @__nv_expf(f32) -> f32", link=[find_libdevice()])
        assert "ex2.approx" in ptx
        assert ".func" not in ptx

    def test_threads_emit_side_by_side(self):
        def work(_):
            with ir.Context():
                return emit(self.COPY)

        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(work, range(16))) == {emit(self.COPY)}

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"triple": "x86_64-linux-gnu"}, "no backend for the triple 'x86_64-linux-gnu'"),
            ({"cpu": "sm_1"}, "'sm_1' is not a processor"),
            ({"link": ["missing.bc"]}, "cannot read missing.bc"),
            ({"declarations": "func.func private @f()"}, "func.func"),
        ],
    )
    def test_bad_input_is_an_exception(self, arguments, message):
        with pytest.raises(native.EmitError, match=message):
            emit("", **arguments)

    def test_an_instruction_that_the_gpu_lacks_is_an_exception(self):
        for _ in range(2):
            with pytest.raises(native.EmitError, match="Cannot select"):
                emit("nvvm.wgmma.fence.aligned", cpu="sm_80")
        assert "wgmma.fence" in emit("nvvm.wgmma.fence.aligned")[1]
