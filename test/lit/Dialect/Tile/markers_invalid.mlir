// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{the tile dialect has no attribute tile.no_wait}}
func.func @undeclared() attributes {tile.no_wait} {
  return
}

// -----

// expected-error @below {{tile.depth must be a non-negative integer}}
func.func @mistyped() attributes {tile.depth = "2"} {
  return
}

// -----

// expected-error @below {{tile.async belongs on tile.store}}
func.func @misplaced() attributes {tile.async} {
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @band_without_staging(%n: i32) {
  tile.kernel [%x] in [%n] {
    // expected-error @below {{can have a band only if it is staging}}
    %a = tile.alloc "a" {band = 16} : !shared
  } {threads = 128}
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @no_fence_to_skip(%n: i32) {
  tile.kernel [%x] in [%n] {
    %a = tile.alloc "a" : !shared
    // expected-error @below {{has fences to skip only if it reaches tensor memory}}
    tile.copy %a to %a {skip_first_fence} : !shared to !shared
  } {threads = 128}
  return
}

// -----

!tmem = memref<128x64xf32, #tile.scope<tmem>>
!fragment = memref<128x64xf32, #tile.scope<fragment>>
func.func @a_load_needs_its_wait(%n: i32) {
  tile.kernel [%x] in [%n] {
    %t = tile.alloc "t" : !tmem
    %c = tile.alloc "c" : !fragment
    // expected-error @below {{can skip its wait only if it stores to tensor memory}}
    tile.copy %t to %c {skip_wait, skip_last_fence} : !tmem to !fragment
  } {threads = 128}
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @sum_in_registers(%n: i32) {
  tile.kernel [%x] in [%n] {
    %a = tile.alloc "a" : !shared
    %c = tile.alloc "c" : !fragment
    // expected-error @below {{can have starts_sum only with C in tensor memory}}
    tile.gemm %a, %a into %c {starts_sum} : !shared, !shared, !fragment
  } {threads = 128}
  return
}

// -----

func.func @acquired_again(%n: i32) {
  tile.kernel [%x] in [%n] {
    %channel = tile.channel stages 1
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        scf.for %k = %x to %n step %n : i32 {
          // expected-error @below {{can skip its wait only if the channel is acquired once}}
          %stage = tile.acquire %channel bytes 8192 {skip_empty_wait}
        }
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
      }
    }
  } {threads = 128}
  return
}
