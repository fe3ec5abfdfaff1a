// RUN: tile-opt %s --tile-normalize-loops --canonicalize | FileCheck %s --implicit-check-not=tile.remarks

!g_64_f32 = memref<64xf32, #tile.scope<global>>
!g_8_f32 = memref<8xf32, #tile.scope<global>>
!g_8_i32 = memref<8xi32, #tile.scope<global>>
!g_8x64_f32 = memref<8x64xf32, #tile.scope<global>>
!g_n_f32 = memref<?xf32, #tile.scope<global>>

// CHECK-LABEL: @updates_of_one_element_are_serial
// CHECK: tile.parallel [%[[I:.*]], %{{.*}}] in [%c8_i32, %c1_i32]
// CHECK-NEXT: scf.for %[[J:.*]] = %c0_i32 to %c64_i32
// CHECK-NEXT: tile.load %{{.*}}[%[[I]], %[[J]]]
// CHECK: tile.remarks = ["line {{[0-9]+}}: dimension 1 of this parallel loop runs serially
func.func @updates_of_one_element_are_serial(%a_ptr: !tile.ptr, %sums_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_f32
  %Sums = tile.tensor "Sums" %sums_ptr : !tile.ptr sizes [%c8] strides [%c1] : !g_8_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i, %j] in [%c8, %c64] {
      %x = tile.load %A[%i, %j] : !g_8x64_f32
      %old = tile.load %Sums[%i] : !g_8_f32
      %new = arith.addf %old, %x : f32
      tile.store %new, %Sums[%i] : !g_8_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @loaded_index_makes_an_update_atomic
// CHECK: tile.parallel {{.*}} in [%c8_i32, %c64_i32]
// CHECK: tile.atomic <add>
// CHECK-NOT: tile.store
// CHECK: tile.remarks
func.func @loaded_index_makes_an_update_atomic(%rows_ptr: !tile.ptr, %sums_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %one = arith.constant 1.0 : f32
  %Rows = tile.tensor "Rows" %rows_ptr : !tile.ptr sizes [%c8] strides [%c1] : !g_8_i32
  %Sums = tile.tensor "Sums" %sums_ptr : !tile.ptr sizes [%c8] strides [%c1] : !g_8_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i, %j] in [%c8, %c64] {
      %row = tile.load %Rows[%i] : !g_8_i32
      %old = tile.load %Sums[%row] : !g_8_f32
      %new = arith.addf %old, %one : f32
      tile.store %new, %Sums[%row] : !g_8_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @atomics_stay_parallel
// CHECK: tile.parallel {{.*}} in [%c8_i32, %c64_i32]
// CHECK-NEXT: tile.atomic
func.func @atomics_stay_parallel(%sums_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %one = arith.constant 1.0 : f32
  %Sums = tile.tensor "Sums" %sums_ptr : !tile.ptr sizes [%c8] strides [%c1] : !g_8_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i, %j] in [%c8, %c64] {
      %old = tile.atomic <add> %one, %Sums[%i] : !g_8_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @small_bound_becomes_a_condition
// CHECK: %[[EXTENT:.*]] = arith.minsi
// CHECK-NEXT: tile.parallel [%[[I:.*]]] in [%c64_i32]
// CHECK-NEXT: %[[INSIDE:.*]] = arith.cmpi slt, %[[I]], %[[EXTENT]]
// CHECK-NEXT: scf.if %[[INSIDE]]
// CHECK-NEXT: tile.store
func.func @small_bound_becomes_a_condition(%n: i32, %a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    %extent = arith.minsi %n, %c64 : i32
    tile.parallel [%i] in [%extent] {
      tile.store %zero, %A[%i] : !g_64_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @no_bound_runs_in_chunks
// CHECK-SAME: (%[[N:.*]]: i32
// CHECK: scf.for %[[NUMBER:.*]] = %c0_i32 to %{{.*}} step %c1_i32
// CHECK-NEXT: %[[START:.*]] = arith.muli %[[NUMBER]], %[[CHUNK:[^ ]*]]
// CHECK-NEXT: tile.parallel [%[[I:.*]]] in [%[[CHUNK]]]
// CHECK-NEXT: %[[AT:.*]] = arith.addi %[[START]], %[[I]]
// CHECK: %[[END:.*]] = arith.extsi %[[N]]
// CHECK: %[[INSIDE:.*]] = arith.cmpi slt, %{{.*}}, %[[END]] : i64
// CHECK-NEXT: scf.if %[[INSIDE]]
// CHECK-NEXT: tile.store %{{.*}}[%[[AT]]]
func.func @no_bound_runs_in_chunks(%n: i32, %a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%n] strides [%c1] : !g_n_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%n] {
      tile.store %zero, %A[%i] : !g_n_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @empty_loop_goes
// CHECK-NOT: tile.store
func.func @empty_loop_goes(%n: i32, %a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    %extent = arith.minsi %n, %c0 : i32
    tile.parallel [%i] in [%extent] {
      tile.store %zero, %A[%i] : !g_64_f32
    }
  } {threads = 128}
  return
}
