//===- ExternOps.td - Calls of the author's C++ -------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_CallExternOp : Tile_Op<"call_extern", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Calls a C++ device function in each thread";
  let description = [{
    The module's `tile.sources`, a header or CUDA declares `callee`, which may
    have template arguments. Its value is converted to the dtype `returns`, or
    dropped if there are no results. `block_shape` is what it sees as `blockDim`.

    Each of `parameters` describes one argument, and takes the next inputs:

    | parameter | inputs | the function gets |
    |---|---|---|
    | `value DTYPE` | a scalar, or the 32-bit words of a vector | that value |
    | `element DTYPE` | a buffer and an index for each dimension | the element, by reference if it asks for that |
    | `pointer DTYPE` | the same | the element's address |
    | `registers DTYPE` | a fragment and a register's number | the address of that register of the thread's |
    | `barrier`, `barriers` | mbarriers and an index | a reference, or a pointer, to that barrier |
    | `descriptor` | a TMA descriptor | a reference to it |
    | `string TEXT` | none | a string literal |

    The op may have any effect, until a `tile.inlined_call` replaces it.

    ```mlir
    %sum = tile.call_extern "sum<8>" ["pointer float16", "value float32"](%shared, %i, %j, %float)
        {returns = "float32", block_shape = array<i64: 128, 1, 1>}
        : (memref<64x64xf16, #tile.scope<shared>>, i32, i32, f32) -> f32
    ```
  }];
  let arguments = (ins StrAttr:$callee, StrArrayAttr:$parameters,
                       Variadic<AnyType>:$inputs, OptionalAttr<StrAttr>:$returns,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>,
                           DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>:$block_shape);
  let results = (outs Variadic<Tile_Scalar>:$outputs);
  let assemblyFormat = [{
    $callee $parameters `(` $inputs `)` attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Tile_InlinedCallOp : Tile_Op<"inlined_call", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Runs the PTX that a call of `callee` compiled to";
  let description = [{
    Among the inputs, a global or shared buffer is followed by an index for each dimension, and
    mbarriers by one. `text` is absent if there was no C++ compiler; only the
    simulator then takes the kernel. It names operands in this way:

    | in `text` | is |
    |---|---|
    | `${in 2}` | input 2 if it is a scalar, and otherwise the address that it and its indices give |
    | `${out 0}` | result 0 |
    | `${in 2 3}`, `${out 0 1}` | a 32-bit word that holds those narrower scalars, the first lowest |

    `reads` and `writes` number the buffers that it accesses. An `ordered` op
    may differ between threads, involve others or read the time, and keeps its
    place among the ops that do. A `fence` may also touch any memory, and go on
    accessing its buffers after it has ended. One that `signals` uses an mbarrier
    or a numbered barrier.

    ```mlir
    %bits = tile.inlined_call "reverse"(%i)
        {text = "brev.b32 ${out 0}, ${in 0};", reads = array<i64>, writes = array<i64>} : (i32) -> i32
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyType>:$inputs,
                       OptionalAttr<StrAttr>:$text, DenseI64ArrayAttr:$reads,
                       DenseI64ArrayAttr:$writes, UnitAttr:$ordered, UnitAttr:$fence,
                       UnitAttr:$signals);
  let results = (outs Variadic<Tile_Scalar>:$outputs);
  let assemblyFormat = [{
    $callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}
