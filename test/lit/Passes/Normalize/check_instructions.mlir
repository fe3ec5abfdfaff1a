// RUN: tile-opt %s --target=sm_80 --tile-check-instructions --split-input-file --verify-diagnostics

!half = memref<4xf16, #tile.scope<local>>
!sums = memref<4xf32, #tile.scope<local>>

func.func @another_vendors_instruction(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" : !half
    %c = tile.alloc "c" : !sums
    // expected-error @+1 {{sm_80 has no MFMA 16x16x16 for f16 times f16 into f32; the targets that have it are gfx90a, gfx942, gfx950}}
    tile.mfma [16, 16, 16] %a, %a into %c : !half, !half, !sums
  } {threads = 64}
  return
}

// -----

!a = memref<16xf8E4M3FN, #tile.scope<local>>
!b = memref<8xf8E5M2, #tile.scope<local>>
!sums = memref<4xf32, #tile.scope<local>>

func.func @a_later_generations_form(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !sums
    // expected-error @+1 {{sm_80 has no mma.sync m16n8k32 for e4m3 times e5m2 into f32; the targets that have it are sm_89, sm_90a, sm_100a, sm_120}}
    tile.mma [16, 8, 32] %a, %b into %c : !a, !b, !sums
  } {threads = 32}
  return
}

// -----

!row = memref<8xf16, #tile.scope<shared>>
!own = memref<2xf16, #tile.scope<local>>

func.func @part_of_a_warp(%blocks: i32) {
  %c32 = arith.constant 32 : i32
  %c40 = arith.constant 40 : i32
  tile.kernel [%bx] in [%blocks] {
    %row = tile.alloc "row" : !row
    %own = tile.alloc "own" : !own
    %t = tile.thread_id
    %whole = arith.cmpi slt, %t, %c32 : i32
    scf.if %whole {
      tile.load_matrices %row to %own : !row to !own
    }
    %ragged = arith.cmpi slt, %t, %c40 : i32
    scf.if %ragged {
    } else {
      // expected-error @+1 {{needs all 32 lanes of a warp, but only 24 of threads 32 to 63 reach it}}
      tile.load_matrices %row to %own : !row to !own
    }
  } {threads = 128}
  return
}
