// RUN: tile-opt %s --tile-allocate-registers --tile-expand | FileCheck %s

// The producer adds a warpgroup. A slot is full after one arrival, and free after one from each of 8 warps.
// CHECK: tile.launch {{.*}} threads = 384
// CHECK-LABEL: llvm.func @protocol_kernel
// CHECK: scf.if
// CHECK: nvvm.mbarrier.init %{{.*}}, %c1_i32
// CHECK: nvvm.mbarrier.init %{{.*}}, %c8_i32
// CHECK: nvvm.mbarrier.init %{{.*}}, %c1_i32
// CHECK: nvvm.mbarrier.init %{{.*}}, %c8_i32
// CHECK-NEXT: }
// CHECK-NEXT: nvvm.barrier{{$}}

// The producer waits for the opposite parity, so that its first round passes.
// CHECK: %[[IS_PRODUCER:.*]] = arith.cmpi uge, %{{.*}}, %c8_i32
// CHECK-NEXT: scf.if %[[IS_PRODUCER]]
// CHECK: nvvm.setmaxregister decrease
// CHECK: %[[ELECTED:.*]] = nvvm.elect.sync
// CHECK-NEXT: scf.if %[[ELECTED]]
// CHECK: %[[OPPOSITE:.*]] = arith.xori %{{.*}}, %c1_i32
// CHECK: nvvm.mbarrier.try_wait.parity %{{.*}}, %[[OPPOSITE]],
// CHECK: nvvm.mbarrier.arrive.expect_tx %{{.*}}, %c1024_i32

// The consumer's barrier leaves the producer out.
// CHECK: } else {
// CHECK: nvvm.setmaxregister increase
// CHECK: nvvm.mbarrier.try_wait.parity
// CHECK: nvvm.barrier id = %c1_i32 number_of_threads = %c256_i32
// CHECK: nvvm.bar.warp.sync
// CHECK: scf.if
// CHECK: nvvm.mbarrier.arrive %
func.func @protocol() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %channel = tile.channel stages 2 {offset = 0}
    tile.warp_specialize {
      tile.partition first 256 threads 1 role <producer> {
        %free = tile.acquire %channel bytes 1024
      }
      tile.partition first 0 threads 256 barrier 1 role <consumer> {
        %full = tile.receive %channel
        tile.barrier
        tile.release %channel
      }
    }
  } {shared_bytes = 200000, threads = 256}
  return
}
