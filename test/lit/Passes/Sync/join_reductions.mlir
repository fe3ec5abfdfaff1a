// RUN: tile-opt %s --tile-join-reductions --tile-insert-barriers | FileCheck %s --implicit-check-not=tile.barrier

!x = memref<128xf32, #tile.scope<fragment>>
!y = memref<f32, #tile.scope<fragment>>
!s = memref<4xf32, #tile.scope<shared>>
#spread = #tile.distributed<padded = [128], threads = [128:1], registers = []>
#copied = #tile.distributed<padded = [], threads = [128:0], registers = []>

// The copy needs the result of the first, and the third adds to it.
// CHECK: tile.reduce <add> {{.*}} {joined}
// CHECK-NEXT: tile.reduce <max> {{.*}}) :
// CHECK-NEXT: tile.copy
// CHECK-NEXT: tile.reduce <add> {{.*}} {accumulate}
func.func @neighbours(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %x = tile.alloc "x" {layout = #spread} : !x
    %a = tile.alloc "a" {layout = #copied} : !y
    %b = tile.alloc "b" {layout = #copied} : !y
    %c = tile.alloc "c" {layout = #copied} : !y
    %s = tile.alloc "s" {offset = 0} : !s
    %t = tile.alloc "t" {offset = 128} : !s
    %u = tile.alloc "u" {offset = 256} : !s
    tile.reduce <add> %x to %a dim 0 scratch(%s : !s) : !x to !y
    tile.copy %a to %c : !y to !y
    tile.reduce <max> %x to %b dim 0 scratch(%t : !s) : !x to !y
    tile.reduce <add> %x to %a dim 0 scratch(%u : !s) {accumulate} : !x to !y
  } {threads = 128}
  return
}
