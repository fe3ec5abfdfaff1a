// RUN: tile-opt %s | tile-opt | FileCheck %s

!f = memref<64xf32, #tile.scope<fragment>>
!s = memref<16x4xf32, #tile.scope<shared>>

// CHECK: tile.convert_layout %arg0 to %arg1 : memref<64xf32, #tile.scope<fragment>>
// CHECK: tile.convert_layout %arg0 to %arg1 scratch(%arg2 : memref<16x4xf32, #tile.scope<shared>>) {warp} :
// CHECK: tile.scan <add> %arg0 to %arg0 dim 0 scratch(%arg2 : memref<16x4xf32, #tile.scope<shared>>) :
func.func @convert(%a: !f, %b: !f, %s: !s) {
  tile.convert_layout %a to %b : !f
  tile.convert_layout %a to %b scratch(%s : !s) {warp} : !f
  tile.scan <add> %a to %a dim 0 scratch(%s : !s) : !f to !f
  return
}
