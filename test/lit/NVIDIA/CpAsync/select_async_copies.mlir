// RUN: tile-opt %s --tile-select-async-copies --target=sm_90a | FileCheck %s

!global = memref<64xf16, #tile.scope<global>>
!shared = memref<64xf16, #tile.scope<shared>>

// Each eighth iteration copies 16 bytes. The second loop is followed by an ordinary arrival.
// CHECK-LABEL: @awaited_or_not
// CHECK: arith.andi %{{.*}}, %c7_i32
// CHECK: tile.async_copy {{.*}} : memref<8xf16
// CHECK-NOT: tile.store
// CHECK: tile.arrive_after_loads
// CHECK: tile.store
// CHECK-NOT: tile.async
// CHECK: this store to `s` is not asynchronous
func.func @awaited_or_not(%ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %x = tile.tensor "X" %ptr : !tile.ptr sizes [%c64] strides [%c1] : !global
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !shared
    %full = tile.mbarriers "full" counts [1]
    scf.for %i = %c0 to %c64 step %c1 : i32 {
      %value = tile.load %x[%i] : !global
      tile.store %value, %s[%i] {tile.async} : !shared
    }
    tile.arrive_after_loads %full[%c0]
    scf.for %i = %c0 to %c64 step %c1 : i32 {
      %value = tile.load %x[%i] : !global
      tile.store %value, %s[%i] {tile.async} : !shared
    }
    tile.arrive %full[%c0]
  } {threads = 1}
  return
}
