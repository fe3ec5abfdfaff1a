// RUN: tile-opt %s --target gfx942 --tile-infer-layouts --tile-prefetch-registers --tile-clean-up | FileCheck %s
// RUN: tile-opt %s --target sm_80 --tile-infer-layouts --tile-prefetch-registers | FileCheck %s --check-prefix=ASYNC

// ASYNC-NOT: scope<fragment>

!global = memref<?x64xf32, #tile.scope<global>>
!shared = memref<64xf32, #tile.scope<shared>>

// CHECK-LABEL: @next_load_precedes_the_use
// CHECK: %[[A:.*]] = tile.tensor "A"
// CHECK: %[[S:.*]] = tile.alloc "s" : {{.*}}shared
// CHECK: %[[R:.*]] = tile.alloc "s" {{.*}}fragment
// CHECK: scf.if
// CHECK: tile.load %[[A]]
// CHECK-NEXT: tile.store %{{.*}}, %[[R]]
// CHECK: tile.pipeline
// CHECK: tile.load %[[R]]
// CHECK-NEXT: tile.store %{{.*}}, %[[S]]
// CHECK: %[[NEXT:.*]] = arith.minsi
// CHECK: tile.load %[[A]][%[[NEXT]],
// CHECK-NEXT: tile.store %{{.*}}, %[[R]]
// CHECK: tile.load %[[S]]
func.func @next_load_precedes_the_use(%n: i32, %a_ptr: !tile.ptr, %b_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%n, %c64] strides [%c64, %c1] : !global
  %B = tile.tensor "B" %b_ptr : !tile.ptr sizes [%n, %c64] strides [%c64, %c1] : !global
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !shared
    tile.pipeline %k = %c0 to %n {
      tile.parallel [%i] in [%c64] {
        %x = tile.load %A[%k, %i] : !global
        tile.store %x, %s[%i] : !shared
      }
      %y = tile.load %s[%c1] : !shared
      tile.store %y, %B[%k, %c0] : !global
    } {stages = 2}
  } {threads = 64}
  return
}

// CHECK-LABEL: @source_changes_meanwhile
// CHECK-NOT: scope<fragment>
// CHECK: `s` is not loaded ahead, because it depends on `A`
func.func @source_changes_meanwhile(%n: i32, %a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%n, %c64] strides [%c64, %c1] : !global
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !shared
    tile.pipeline %k = %c0 to %n {
      tile.parallel [%i] in [%c64] {
        %x = tile.load %A[%k, %i] : !global
        tile.store %x, %s[%i] : !shared
      }
      %y = tile.load %s[%c1] : !shared
      tile.store %y, %A[%c1, %c0] : !global
    } {stages = 2}
  } {threads = 64}
  return
}
