// RUN: tile-opt %s --target=sm_100a --tile-await-tmem-gemms | FileCheck %s

!operand = memref<128x128xf16, #tile.scope<shared>>
!home = memref<128x128xf32, #tile.scope<tmem>>

// CHECK-LABEL: @a_slot_outlasts_its_gemms
// CHECK: tile.gemm
// CHECK-NEXT: tile.release {{.*}} {after_gemms}
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.await <tmem> pending 0
// CHECK-NEXT: tile.release {{.*}}>){{$}}
// CHECK-NEXT: tile.await <tmem> pending 0
func.func @a_slot_outlasts_its_gemms(%n: i32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !operand
    %b = tile.alloc "b" : !operand
    %home = tile.alloc "c" : !home
    %ring = tile.channel stages 1
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        tile.gemm %a, %b into %home : !operand, !operand, !home
        tile.release %ring(%a : !operand)
        %also_read = tile.load %b[%n, %n] : !operand
        tile.release %ring(%b : !operand)
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @any_thread_may_signal
// CHECK: tile.gemm
// CHECK-NEXT: tile.await <tmem> pending 0
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.arrive
func.func @any_thread_may_signal(%n: i32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !operand
    %home = tile.alloc "c" : !home
    %free = tile.mbarriers "free" counts [128]
    tile.gemm %a, %a into %home : !operand, !operand, !home
    tile.arrive %free[%n]
  } {threads = 128}
  return
}
