// RUN: tile-opt %s --tile-separate-roles | FileCheck %s
// RUN: tile-opt %s --tile-separate-roles --tile-allocate-registers --target=sm_90a | FileCheck %s --check-prefix=REGISTERS

!shared = memref<64xi32, #tile.scope<shared>>

// CHECK-LABEL: @one_loop_each
// CHECK: tile.alloc "s"
// CHECK-NEXT: tile.warp_specialize
// CHECK-NEXT: tile.partition first 128
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.arrive
// CHECK-NEXT: }
// CHECK-NEXT: }
// CHECK-NEXT: tile.partition first 0
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.wait
// CHECK-NEXT: tile.fill
// REGISTERS-LABEL: @one_loop_each
// REGISTERS: tile.partition first 128
// REGISTERS-NEXT: tile.set_registers 40{{$}}
// REGISTERS: tile.partition first 0
// REGISTERS-NEXT: tile.set_registers 120 {increase}
func.func @one_loop_each(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%block] in [%n] {
    %ready = tile.mbarriers "ready" counts [128]
    scf.for %k = %c1 to %n step %c1 : i32 {
      %s = tile.alloc "s" : !shared
      tile.warp_specialize {
        tile.partition first 128 threads 128 barrier 15 {
          tile.arrive %ready[%n]
        }
        tile.partition first 0 threads 128 barrier 14 {
          tile.wait %ready[%n] parity %k
          tile.fill %k, %s : !shared
        }
      }
    }
  } {threads = 256}
  return
}

// CHECK-LABEL: @the_block_works_in_the_loop
// CHECK: scf.for
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.warp_specialize
// REGISTERS-LABEL: @the_block_works_in_the_loop
// REGISTERS-NOT: tile.set_registers
func.func @the_block_works_in_the_loop(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%block] in [%n] {
    %ready = tile.mbarriers "ready" counts [128]
    %s = tile.alloc "s" : !shared
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.fill %k, %s : !shared
      tile.warp_specialize {
        tile.partition first 128 threads 128 barrier 15 {
          tile.arrive %ready[%n]
        }
      }
    }
  } {threads = 256}
  return
}
