"""Cache policies on accesses to global memory.

`cp.async` gets none: for it, ptxas 13.1 may read the policy from a register that it never set, which traps.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, tile, vector
from tilec.ir.buffers import enum_case
from tilec.ir.scalars import constant
from tilec.passes.expand.builder import integer_type

#: What `createpolicy.fractional.L2::evict_first` and `evict_last` give for a fraction of 1.
_POLICIES = {"first": 0x12F0_0000_0000_0000, "last": 0x14F0_0000_0000_0000}


def policy(hint: ir.Attribute | None) -> ir.Value | None:
    """The operand of `.L2::cache_hint` for a `#tile.eviction`."""
    return None if hint is None else constant(_POLICIES[enum_case(hint)], integer_type(64))


def lower_access(op: ir.OpView, hint: ir.Attribute) -> None:
    """Emits PTX to replace a load or store of a flat memref, since LLVM 22's own take no policy."""
    *stored, array, position = op.operands
    type = (stored[0] if stored else op.result).type
    bits = array.type.element_type.width * (type.shape[0] if isinstance(type, ir.VectorType) else 1)
    # A byte travels in a register of 16 bits.
    count, word, register = (
        max(bits // 32, 1),
        integer_type(min(bits, 32)),
        integer_type(32 if bits > 16 else 16),
    )
    rule, words_type = "r" if bits > 16 else "h", ir.VectorType.get([count], word)
    suffix = f"global.L2::cache_hint{f'.v{count}' if count > 1 else ''}.b{word.width}"
    data = "{" + ", ".join(f"${number}" for number in range(count)) + "}"
    operands = [tile.address_of(ir.Type.parse("!llvm.ptr<1>"), array, position), policy(hint)]

    if stored:
        whole = (
            stored[0] if isinstance(type, ir.VectorType) else vector.broadcast(_vector_of(type), stored[0])
        )
        words = vector.ToElementsOp(vector.bitcast(words_type, whole)).results
        words = [each if word == register else arith.extui(register, each) for each in words]
        text, rules = f"st.{suffix} [${count}], {data}, ${count + 1};", f"{rule}," * count + "l,l,~{memory}"
        llvm.InlineAsmOp(None, [*words, *operands], text, rules, has_side_effects=True)
        return
    text, rules = f"ld.{suffix} {data}, [${count}], ${count + 1};", f"={rule}," * count + "l,l,~{memory}"
    result = register if count == 1 else llvm.StructType.get_literal([register] * count)
    loaded = llvm.InlineAsmOp(result, operands, text, rules, has_side_effects=True).result
    words = [loaded] if count == 1 else [llvm.extractvalue(register, loaded, [n]) for n in range(count)]
    words = [each if word == register else arith.trunci(word, each) for each in words]
    whole = vector.bitcast(_vector_of(type), vector.from_elements(words_type, words))
    op.result.replace_all_uses_with(whole if whole.type == type else vector.ToElementsOp(whole).results[0])


def _vector_of(type: ir.Type) -> ir.Type:
    return type if isinstance(type, ir.VectorType) else ir.VectorType.get([1], type)
