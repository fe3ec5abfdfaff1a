// RUN: tile-opt %s | tile-opt | FileCheck %s

!window = memref<64x64xf16, #tile.scope<global>>
!shared = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @producer_and_consumer
func.func @producer_and_consumer(%window: !window, %shared: !shared, %n: i32) {
  tile.kernel [%x] in [%n] {
    // CHECK: %[[RING:.*]] = tile.channel stages 4 {offset = 64 : i64}
    %ring = tile.channel stages 4 {offset = 64}
    // CHECK: role <producer> {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        // CHECK-NEXT: %[[FREE:.*]] = tile.acquire %[[RING]] bytes 8192
        %free = tile.acquire %ring bytes 8192
        // CHECK-NEXT: %[[SLOT:.*]] = tile.slot %arg1[%[[FREE]]] : memref<64x64xf16, #tile.scope<shared>>
        %slot = tile.slot %shared[%free] : !shared
        // CHECK-NEXT: tile.bulk_load %arg0 to %[[SLOT]] on %[[RING]][%[[FREE]]] :
        tile.bulk_load %window to %slot on %ring[%free] : !window to !shared
      // CHECK-NEXT: }
      // CHECK-NEXT: role <consumer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        // CHECK-NEXT: tile.receive %[[RING]]
        %full = tile.receive %ring
        // CHECK-NEXT: tile.release %[[RING]](%arg1 : memref<64x64xf16, #tile.scope<shared>>)
        tile.release %ring(%shared : !shared)
        // CHECK-NEXT: tile.release %[[RING]]{{$}}
        tile.release %ring
      // CHECK-NEXT: }
      }
    }
  } {persistent, threads = 128}
  return
}

// CHECK-LABEL: @queues
func.func @queues(%window: !window, %shared: !shared) {
  // CHECK-NEXT: tile.commit
  tile.commit
  // CHECK-NEXT: tile.await <load> pending 2(%arg1 : memref<64x64xf16, #tile.scope<shared>>)
  tile.await <load> pending 2(%shared : !shared)
  // CHECK-NEXT: tile.fence
  tile.fence
  // CHECK-NEXT: tile.thread_id
  %not_an_operand = tile.thread_id
  // CHECK-NEXT: tile.bulk_store %arg1 to %arg0 :
  tile.bulk_store %shared to %window : !shared to !window
  // CHECK-NEXT: tile.await <store> pending 0{{$}}
  tile.await <store> pending 0
  return
}

// CHECK-LABEL: @launches
func.func @launches(%ptr: !tile.ptr, %n: i32) {
  // CHECK-NEXT: tile.launch @kernel grid [%arg1, %arg1] {shared_bytes = 0 : i64, threads = 32 : i64}
  tile.launch @kernel grid [%n, %n] {shared_bytes = 0, threads = 32}
  // CHECK-NEXT: tile.launch @kernel grid [%arg1] (%arg0, %arg1 : !tile.ptr, i32) {persistent, shared_bytes = 64 : i64, threads = 32 : i64}
  tile.launch @kernel grid [%n] (%ptr, %n : !tile.ptr, i32) {persistent, shared_bytes = 64, threads = 32}
  return
}

// CHECK-LABEL: @addresses
func.func @addresses(%address: !llvm.ptr<1>, %size: i64, %index: index) {
  // CHECK-NEXT: %0 = tile.memref_at "A" %arg0, %arg1 : !llvm.ptr<1> to memref<?xf16, 1>
  %0 = tile.memref_at "A" %address, %size : !llvm.ptr<1> to memref<?xf16, 1>
  // CHECK-NEXT: tile.address_of %0[%arg2] : memref<?xf16, 1> to !llvm.ptr<1>
  %1 = tile.address_of %0[%index] : memref<?xf16, 1> to !llvm.ptr<1>
  return
}
