// RUN: tile-opt %s --tile-hoist-gemms | FileCheck %s

!sums = memref<64x64xf32, #tile.scope<fragment>>
!rows = memref<64xf32, #tile.scope<fragment>>
!operand = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @passes_other_work_with_its_receive
// CHECK: scf.for
// CHECK-NEXT: tile.fill {{.*}}shared
// CHECK-NEXT: tile.receive
// CHECK-NEXT: tile.slot
// CHECK-NEXT: tile.gemm
// CHECK-NEXT: tile.fill {{.*}}fragment
func.func @passes_other_work_with_its_receive(%n: i32, %x: f32, %h: f16) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %b = tile.alloc "b" {stages = 2} : !operand
    %c = tile.alloc "c" : !sums
    %rows = tile.alloc "rows" : !rows
    %channel = tile.channel stages 2
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.fill %h, %a : !operand
      tile.fill %x, %rows : !rows
      %stage = tile.receive %channel
      %slot = tile.slot %b[%stage] : !operand
      tile.gemm %a, %slot into %c {async} : !operand, !operand, !sums
    }
  } {threads = 128}
  return
}

// The product would be live together with the sums that the reduction ends.
// CHECK-LABEL: @needs_no_more_registers
// CHECK: tile.reduce
// CHECK-NEXT: tile.gemm
func.func @needs_no_more_registers(%n: i32) {
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    %d = tile.alloc "d" : !sums
    %rows = tile.alloc "rows" : !rows
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.gemm %a, %a into %d clear %true {async} : !operand, !operand, !sums
      tile.reduce <max> %d to %rows dim 1 : !sums to !rows
      tile.gemm %a, %a into %c clear %true {async} : !operand, !operand, !sums
      tile.reduce <max> %c to %rows dim 1 {accumulate} : !sums to !rows
    }
  } {threads = 128}
  return
}
