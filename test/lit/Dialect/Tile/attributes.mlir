// RUN: tile-opt %s | tile-opt | FileCheck %s

// CHECK: module attributes {tile.target = "sm_90a", tile.version = 1 : i64}
module attributes {tile.target = "sm_90a", tile.version = 1} {

// CHECK-LABEL: @types(!tile.ptr, !tile.channel)
func.func private @types(!tile.ptr, !tile.channel)

// CHECK-LABEL: @program(
// CHECK-SAME: !tile.ptr {tile.kind = "tensor", tile.multiple = 16 : i64, tile.name = "A"}
// CHECK-SAME: i32 {tile.kind = "symbol", tile.name = "m", tile.unsigned}
// CHECK-SAME: tile.outputs = [0]
func.func private @program(
    !tile.ptr {tile.name = "A", tile.kind = "tensor", tile.multiple = 16},
    i32 {tile.name = "m", tile.kind = "symbol", tile.unsigned}) attributes {tile.outputs = [0]}

// CHECK-LABEL: @scopes
// CHECK-SAME: [#tile.scope<global>, #tile.scope<shared>, #tile.scope<fragment>, #tile.scope<local>]
func.func private @scopes() attributes {
    all = [#tile.scope<global>, #tile.scope<shared>, #tile.scope<fragment>, #tile.scope<local>]}

// CHECK-LABEL: @combiners
// CHECK-SAME: [#tile.combiner<add>, #tile.combiner<max>, #tile.combiner<min>,
// CHECK-SAME: #tile.combiner<max_nan>, #tile.combiner<min_nan>, #tile.combiner<and>,
// CHECK-SAME: #tile.combiner<or>, #tile.combiner<xor>, #tile.combiner<exchange>]
func.func private @combiners() attributes {
    all = [#tile.combiner<add>, #tile.combiner<max>, #tile.combiner<min>,
           #tile.combiner<max_nan>, #tile.combiner<min_nan>, #tile.combiner<and>,
           #tile.combiner<or>, #tile.combiner<xor>, #tile.combiner<exchange>]}

// CHECK-LABEL: @orders
// CHECK-SAME: [#tile.order<relaxed>, #tile.order<acquire>, #tile.order<release>,
// CHECK-SAME: #tile.order<acq_rel>, #tile.order<seq_cst>]
func.func private @orders() attributes {
    all = [#tile.order<relaxed>, #tile.order<acquire>, #tile.order<release>,
           #tile.order<acq_rel>, #tile.order<seq_cst>]}

// CHECK-LABEL: @policies
// CHECK-SAME: [#tile.policy<square>, #tile.policy<rows>, #tile.policy<columns>]
func.func private @policies() attributes {
    all = [#tile.policy<square>, #tile.policy<rows>, #tile.policy<columns>]}

// CHECK-LABEL: @shuffles
// CHECK-SAME: [#tile.shuffle<index>, #tile.shuffle<xor>, #tile.shuffle<up>, #tile.shuffle<down>]
func.func private @shuffles() attributes {
    all = [#tile.shuffle<index>, #tile.shuffle<xor>, #tile.shuffle<up>, #tile.shuffle<down>]}

// CHECK-LABEL: @queues
// CHECK-SAME: [#tile.queue<gemm>, #tile.queue<load>, #tile.queue<store>]
func.func private @queues() attributes {all = [#tile.queue<gemm>, #tile.queue<load>, #tile.queue<store>]}

// CHECK-LABEL: @layouts
// CHECK-SAME: mma = #tile.distributed<padded = [16, 8], threads = [4:2, 8:8], registers = [2:1, 2:64]>
// CHECK-SAME: partial_row = #tile.distributed<padded = [3, 12], threads = [32:1], registers = []>
// CHECK-SAME: replicated_scalar = #tile.distributed<padded = [], threads = [32:0], registers = []>
// CHECK-SAME: swizzled = #tile.swizzled<bytes = 64>
func.func private @layouts() attributes {
    mma = #tile.distributed<padded = [16, 8], threads = [4:2, 8:8], registers = [2:1, 2:64]>,
    partial_row = #tile.distributed<padded = [3, 12], threads = [32:1], registers = []>,
    replicated_scalar = #tile.distributed<padded = [], threads = [32:0], registers = []>,
    swizzled = #tile.swizzled<bytes = 64>}

}
