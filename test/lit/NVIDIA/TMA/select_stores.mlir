// RUN: tile-opt %s --tile-select-bulk-stores | FileCheck %s --implicit-check-not=tile.bulk_store

!g_1_i32 = memref<1xi32, #tile.scope<global>>
!g_512_f32 = memref<512xf32, #tile.scope<global>>
!g_62_f32 = memref<62xf32, #tile.scope<global>>
!g_64_f32 = memref<64xf32, #tile.scope<global>>
!s_64_f32 = memref<64xf32, #tile.scope<shared>>

// CHECK-LABEL: @each_iteration_has_its_own_elements
// CHECK: tile.bulk_store
// CHECK-NOT: tile.copy
func.func @each_iteration_has_its_own_elements(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c512] strides [%c1] : !g_512_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %s = tile.alloc "s" : !s_64_f32
        scf.for %k = %c0 to %c8 step %c1 : i32 {
          %start = arith.muli %k, %c64 : i32
          %window = tile.slice %A[%start] dims [0] : !g_512_f32 to !g_64_f32
          tile.copy %s to %window : !s_64_f32 to !g_64_f32
        }
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @iterations_overlap
// CHECK: `A` is not stored by TMA, because a later iteration may store to the same elements
func.func @iterations_overlap(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c60 = arith.constant 60 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c512] strides [%c1] : !g_512_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %s = tile.alloc "s" : !s_64_f32
        scf.for %k = %c0 to %c8 step %c1 : i32 {
          %start = arith.muli %k, %c60 : i32
          %window = tile.slice %A[%start] dims [0] : !g_512_f32 to !g_64_f32
          tile.copy %s to %window : !s_64_f32 to !g_64_f32
        }
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @result_is_read_back
// CHECK: because the kernel may depend on when the store finishes
func.func @result_is_read_back(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %s = tile.alloc "s" : !s_64_f32
        tile.copy %s to %A : !s_64_f32 to !g_64_f32
        %x = tile.load %A[%c0] : !g_64_f32
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @another_block_is_told
// CHECK: because the kernel may depend on when the store finishes
func.func @another_block_is_told(
    %a_ptr: !tile.ptr {tile.multiple = 16}, %flag_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  %Flag = tile.tensor "Flag" %flag_ptr : !tile.ptr sizes [%c1] strides [%c1] : !g_1_i32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %s = tile.alloc "s" : !s_64_f32
        tile.copy %s to %A : !s_64_f32 to !g_64_f32
        tile.store %c1, %Flag[%c0] {order = #tile.order<release>} : !g_1_i32
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @tensor_ends_within_a_chunk
// CHECK: because the tile may start before `A` does, or end within 16 bytes
func.func @tensor_ends_within_a_chunk(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c62 = arith.constant 62 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c62] strides [%c1] : !g_62_f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %s = tile.alloc "s" : !s_64_f32
        %window = tile.slice %A[%c0] dims [0] : !g_62_f32 to !g_64_f32
        tile.copy %s to %window : !s_64_f32 to !g_64_f32
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @plain_kernel_gains_nothing
// CHECK: tile.copy
// CHECK-NOT: tile.remarks
func.func @plain_kernel_gains_nothing(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.copy %s to %A : !s_64_f32 to !g_64_f32
  } {threads = 128}
  return
}
