// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @rows() {
  // expected-error @+1 {{in tensor memory needs a multiple of 64 rows of whole 32-bit cells}}
  %0 = tile.alloc "c" : memref<96x64xf32, #tile.scope<tmem>>
  return
}

// -----

func.func @half_a_cell() {
  // expected-error @+1 {{in tensor memory needs a multiple of 64 rows of whole 32-bit cells}}
  %0 = tile.alloc "a" : memref<128x3xf16, #tile.scope<tmem>>
  return
}

// -----

func.func @element(%c: memref<128x64xf32, #tile.scope<tmem>>, %i: i32) {
  // expected-error @+1 {{must be buffer}}
  %0 = tile.load %c[%i, %i] : memref<128x64xf32, #tile.scope<tmem>>
  return
}

// -----

func.func @per_thread(%c: memref<64x2xf32, #tile.scope<tmem>>, %r: memref<64x2xf32, #tile.scope<local>>) {
  // expected-error @+1 {{cannot be between tensor memory and a local buffer}}
  tile.copy %c to %r : memref<64x2xf32, #tile.scope<tmem>> to memref<64x2xf32, #tile.scope<local>>
  return
}

// -----

!a = memref<64x64xf16, #tile.scope<tmem>>
!b = memref<64x64xf16, #tile.scope<shared>>
!c = memref<64x64xf32, #tile.scope<fragment>>
func.func @into_registers(%a: !a, %b: !b, %c: !c) {
  // expected-error @+1 {{with A in tensor memory needs C there too}}
  tile.gemm %a, %b into %c : !a, !b, !c
  return
}

// -----

!b = memref<64x64xf16, #tile.scope<shared>>
!c = memref<64x128xf32, #tile.scope<tmem>>
func.func @pair_that_waits(%b: !b, %c: !c) {
  // expected-error @+1 {{for a pair must be manual, and into tensor memory}}
  tile.gemm %b, %b into %c {pair} : !b, !b, !c
  return
}

// -----

// expected-error @+1 {{chunks are 16 bytes, or 32 in panels of 128}}
#layout = #tile.swizzled<bytes = 64, chunk = 32>

// -----

!chunks = memref<256xi32, #tile.scope<shared>>
!cells = memref<128x4xi32, #tile.scope<tmem>>
func.func @too_few_cells(%chunks: !chunks, %cells: !cells) {
  // expected-error @+1 {{needs 4 columns of 128 cells for each 512 bytes}}
  tile.copy_scales %chunks to %cells bands 1 : !chunks to !cells
  return
}

// -----

!a = memref<128x128xf8E4M3FN, #tile.scope<shared>>
!c = memref<128x128xf32, #tile.scope<tmem>>
!cells = memref<128x4xi32, #tile.scope<tmem>>
func.func @scales_of_no_type(%a: !a, %c: !c, %cells: !cells) {
  // expected-error @+1 {{with scales in tensor memory needs C there, whole chunks for both operands, their type}}
  tile.gemm %a, %a into %c scales(%cells, %cells : !cells, !cells) : !a, !a, !c
  return
}

// -----

!box = memref<64x64xf16, #tile.scope<global>>
!ring = memref<64x64xf16, #tile.scope<shared>>
func.func @no_cluster(%box: !box, %ring: !ring, %channel: !tile.channel, %i: i32) {
  // expected-error @+1 {{can multicast only along the dimensions of a cluster}}
  tile.bulk_load %box to %ring on %channel[%i] {multicast = array<i64: 0>} : !box to !ring
  return
}

// -----

func.func @folded() {
  // expected-error @+1 {{can be folded only in tensor memory, with bands of 64 rows}}
  %0 = tile.alloc "c" {folded} : memref<128x64xf32, #tile.scope<tmem>>
  return
}

// -----

func.func @unpacked() {
  // expected-error @+1 {{can be unpacked only in tensor memory, or with swizzled elements of 4 bits}}
  %0 = tile.alloc "a" {unpacked} : memref<128x128xf4E2M1FN, #tile.scope<shared>>
  return
}
