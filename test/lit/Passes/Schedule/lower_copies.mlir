// RUN: tile-opt %s --tile-lower-copies | FileCheck %s --implicit-check-not=tile.copy --implicit-check-not=tile.fill

!g_4_f32 = memref<4xf32, #tile.scope<global>>
!g_8x64_ui8 = memref<8x64xui8, #tile.scope<global>>
!l_4_f32 = memref<4xf32, #tile.scope<local>>
!s_256_f32 = memref<256xf32, #tile.scope<shared>>
!s_8x64_f32 = memref<8x64xf32, #tile.scope<shared>>
!s_f32 = memref<f32, #tile.scope<shared>>

// CHECK-LABEL: @copy_converts
// CHECK: tile.parallel [%[[I:.*]], %[[J:.*]]] in [%c8_i32{{.*}}, %c64_i32
// CHECK-NEXT: %[[X:.*]] = tile.load %{{.*}}[%[[I]], %[[J]]] {{.*}}<global>
// CHECK-NEXT: %[[Y:.*]] = arith.uitofp %[[X]] : i8 to f32
// CHECK-NEXT: tile.store %[[Y]], %{{.*}}[%[[I]], %[[J]]] {{.*}}<shared>
func.func @copy_converts(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_ui8
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_8x64_f32
    tile.copy %A to %s : !g_8x64_ui8 to !s_8x64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @fill_keeps_its_layout
// CHECK: tile.parallel
// CHECK-NEXT: tile.store
// CHECK-NEXT: } {layout = #tile.distributed<padded = [256], threads = [128:1], registers = [2:128]>}
func.func @fill_keeps_its_layout() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_256_f32
    tile.fill %zero, %s {layout = #tile.distributed<padded = [256], threads = [128:1], registers = [2:128]>} : !s_256_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @rank_zero
// CHECK: tile.parallel [%{{.*}}] in [%c1_i32
// CHECK-NEXT: tile.store %{{.*}}[]
func.func @rank_zero() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_f32
    tile.fill %zero, %s : !s_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @each_thread_copies_to_its_own
// CHECK-NOT: tile.parallel
// CHECK: scf.for %[[I:.*]] = %c0_i32{{.*}} to %c4_i32
// CHECK-NEXT: tile.load %{{.*}}[%[[I]]]
// CHECK-NEXT: tile.store %{{.*}}[%[[I]]]
// CHECK-NEXT: } {tile.vectorize}
func.func @each_thread_copies_to_its_own(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_f32
  tile.kernel [%bx] in [%c1] {
    %own = tile.alloc "own" : !l_4_f32
    tile.copy %A to %own : !g_4_f32 to !l_4_f32
  } {threads = 128}
  return
}
