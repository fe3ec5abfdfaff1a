// RUN: tile-opt %s --tile-stage-stores | FileCheck %s --implicit-check-not=tile.bulk_store

!f_64x96_f32 = memref<64x96xf32, #tile.scope<fragment>>
!g_64x96_f32 = memref<64x96xf32, #tile.scope<global>>
!g_96x64_f32 = memref<96x64xf32, #tile.scope<global>>
!s_57344_f32 = memref<57344xf32, #tile.scope<shared>>
#accumulator = #tile.distributed<padded = [64, 96], threads = [4:2, 8:96, 4:1536], registers = [2:1, 2:768, 12:8]>
#coalesced = #tile.distributed<padded = [64, 96], threads = [128:4], registers = [4:1, 12:512]>

// CHECK-LABEL: @panels_take_turns_in_two_buffers
// CHECK: %[[EVEN:.*]] = tile.alloc "C" {band = 16 : i64, layout = #tile.swizzled<bytes = 128>, staging} : memref<64x32xf32
// CHECK: %[[ODD:.*]] = tile.alloc "C" {band = 16 : i64, layout = #tile.swizzled<bytes = 128>, staging} : memref<64x32xf32
// CHECK-NOT: tile.await
// CHECK: tile.store %{{.*}}, %[[EVEN]]
// CHECK-NEXT: } {layout = {{.*}} threads = [4:2, 8:32, 4:512], registers = [2:1, 2:256, 4:8]>}
// CHECK-NEXT: tile.fence
// CHECK-NEXT: tile.barrier {warp}
// CHECK: tile.bulk_store %[[EVEN]]
// CHECK-NOT: tile.await
// CHECK: arith.addi %{{.*}}, %c32_i32
// CHECK: tile.store %{{.*}}, %[[ODD]]
// CHECK: %[[PIECE:.*]] = tile.slice %{{.*}}[%c0_i32{{.*}}, %c32_i32
// CHECK-NEXT: tile.bulk_store %[[ODD]] to %[[PIECE]]
// CHECK-NEXT: tile.await <store> pending 1
// CHECK-NEXT: tile.barrier {warp}
// CHECK: arith.addi %{{.*}}, %c64_i32
// CHECK: %[[PIECE:.*]] = tile.slice %{{.*}}[%c0_i32{{.*}}, %c64_i32
// CHECK-NEXT: tile.bulk_store %[[EVEN]] to %[[PIECE]]
// CHECK-NOT: tile.store
func.func @panels_take_turns_in_two_buffers(%c_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c96 = arith.constant 96 : i32
  %C = tile.tensor "C" %c_ptr : !tile.ptr sizes [%c64, %c96] strides [%c96, %c1] : !g_64x96_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %c = tile.alloc "c" {layout = #accumulator} : !f_64x96_f32
        tile.parallel [%i, %j] in [%c64, %c96] {
          %x = tile.load %c[%i, %j] : !f_64x96_f32
          tile.store %x, %C[%i, %j] : !g_64x96_f32
        } {layout = #accumulator}
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @wide_stores_stay
// CHECK-NOT: tile.remarks
func.func @wide_stores_stay(%c_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c96 = arith.constant 96 : i32
  %zero = arith.constant 0.0 : f32
  %C = tile.tensor "C" %c_ptr : !tile.ptr sizes [%c64, %c96] strides [%c96, %c1] : !g_64x96_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        tile.parallel [%i, %j] in [%c64, %c96] {
          tile.store %zero, %C[%i, %j] : !g_64x96_f32
        } {layout = #coalesced}
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @transposed_store
// CHECK: %[[STAGING:.*]] = tile.alloc "C" {{.*}} : memref<32x64xf32
// CHECK: tile.parallel [%[[I:.*]], %[[J:.*]]] in [%c64_i32{{.*}}, %c32_i32
// CHECK: tile.store %{{.*}}, %[[STAGING]][%[[J]], %[[I]]]
// CHECK-COUNT-3: tile.bulk_store
func.func @transposed_store(%c_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c96 = arith.constant 96 : i32
  %zero = arith.constant 0.0 : f32
  %C = tile.tensor "C" %c_ptr : !tile.ptr sizes [%c96, %c64] strides [%c64, %c1] : !g_96x64_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        tile.parallel [%i, %j] in [%c64, %c96] {
          tile.store %zero, %C[%j, %i] : !g_96x64_f32
        } {layout = #accumulator}
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @no_room
// CHECK-NOT: tile.alloc "C"
// CHECK: tile.store {{.*}}<global>
// CHECK: because shared memory has no room to stage it
func.func @no_room(%c_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c96 = arith.constant 96 : i32
  %zero = arith.constant 0.0 : f32
  %C = tile.tensor "C" %c_ptr : !tile.ptr sizes [%c64, %c96] strides [%c96, %c1] : !g_64x96_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %large = tile.alloc "large" : !s_57344_f32
        tile.fill %zero, %large : !s_57344_f32
        tile.parallel [%i, %j] in [%c64, %c96] {
          tile.store %zero, %C[%i, %j] : !g_64x96_f32
        } {layout = #accumulator}
        %x = tile.load %large[%c0] : !s_57344_f32
      }
    }
  } {threads = 128}
  return
}
