// RUN: tile-opt %s --split-input-file --verify-diagnostics

!f = memref<64xf32, #tile.scope<fragment>>

func.func @part(%a: memref<128xf32, #tile.scope<fragment>>, %b: !f, %i: i32) {
  %half = tile.slice %a[%i] dims [0] : memref<128xf32, #tile.scope<fragment>> to !f
  // expected-error @+1 {{needs whole fragments, but got the result of tile.slice}}
  tile.convert_layout %half to %b : !f
  return
}

// -----

!f = memref<64xf32, #tile.scope<fragment>>

func.func @warp(%a: !f, %b: !f) {
  // expected-error @+1 {{has no barriers without a scratch, so it takes no `warp`}}
  tile.convert_layout %a to %b {warp} : !f
  return
}
