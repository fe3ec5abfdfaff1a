// RUN: tile-opt %s --split-input-file --verify-diagnostics

!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @slot_fragment(%fragment: !fragment, %i: i32) {
  // expected-error @below {{must be buffer in shared or tensor memory}}
  %0 = tile.slot %fragment[%i] : !fragment
  return
}

// -----

func.func @channel_stages() {
  // expected-error @below {{whose value is positive}}
  %0 = tile.channel stages 0
  return
}

// -----

func.func @acquire_nothing(%channel: !tile.channel) {
  // expected-error @below {{whose value is positive}}
  %0 = tile.acquire %channel bytes 0
  return
}

// -----

func.func @receive_pointer(%ptr: !tile.ptr) {
  // expected-error @below {{operand #0 must be}}
  %0 = "tile.receive"(%ptr) : (!tile.ptr) -> i32
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @release_fragment(%channel: !tile.channel, %fragment: !fragment) {
  // expected-error @below {{must be variadic of buffer in shared or tensor memory}}
  tile.release %channel(%fragment : !fragment)
  return
}

// -----

!window = memref<64x64xf16, #tile.scope<global>>
!narrow = memref<64x32xf16, #tile.scope<shared>>
func.func @bulk_load_shape(%window: !window, %narrow: !narrow, %channel: !tile.channel, %i: i32) {
  // expected-error @below {{have same shape}}
  tile.bulk_load %window to %narrow on %channel[%i] : !window to !narrow
  return
}

// -----

!window = memref<64x64xf16, #tile.scope<global>>
!floats = memref<64x64xf32, #tile.scope<shared>>
func.func @bulk_load_converts(%window: !window, %floats: !floats, %channel: !tile.channel, %i: i32) {
  // expected-error @below {{have same element type}}
  tile.bulk_load %window to %floats on %channel[%i] : !window to !floats
  return
}

// -----

!window = memref<64x64xf16, #tile.scope<global>>
!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @bulk_store_direction(%window: !window, %shared: !shared) {
  // expected-error @below {{must be shared buffer}}
  tile.bulk_store %window to %shared : !window to !shared
  return
}

// -----

!floats = memref<64x64xf32, #tile.scope<shared>>
!window = memref<64x64xf16, #tile.scope<global>>
func.func @bulk_store_converts(%floats: !floats, %window: !window) {
  // expected-error @below {{have same element type}}
  tile.bulk_store %floats to %window : !floats to !window
  return
}

// -----

func.func @commit_operand(%i: i32) {
  // expected-error @below {{requires zero operands}}
  "tile.commit"(%i) : (i32) -> ()
  return
}

// -----

func.func @await_pending() {
  // expected-error @below {{whose value is non-negative}}
  tile.await <load> pending -1
  return
}

// -----

!window = memref<64x64xf16, #tile.scope<global>>
func.func @await_global(%window: !window) {
  // expected-error @below {{must be variadic of shared buffer, fragment or local buffer}}
  tile.await <store> pending 0(%window : !window)
  return
}

// -----

func.func @fence_operand(%i: i32) {
  // expected-error @below {{must be variadic of fragment}}
  "tile.fence"(%i) : (i32) -> ()
  return
}

// -----

func.func @launch_grid() {
  // expected-error @below {{needs a grid of 1 to 3 dimensions, but got 0}}
  tile.launch @kernel grid [] {shared_bytes = 0, threads = 32}
  return
}

// -----

func.func @launch_persistent_grid(%i: i32) {
  // expected-error @below {{is persistent, so it needs a grid of 1 dimension}}
  tile.launch @kernel grid [%i, %i] {persistent, shared_bytes = 0, threads = 32}
  return
}

// -----

func.func @launch_threads(%i: i32) {
  // expected-error @below {{minimum value is 1}}
  tile.launch @kernel grid [%i] {shared_bytes = 0, threads = 0}
  return
}

// -----

func.func @memref_at_rank(%address: !llvm.ptr<1>, %long: i64) {
  // expected-error @below {{must be 1D memref}}
  %0 = tile.memref_at "A" %address, %long : !llvm.ptr<1> to memref<?x4xf16, 1>
  return
}

// -----

func.func @memref_at_space(%address: !llvm.ptr<1>, %long: i64) {
  // expected-error @below {{needs one address space}}
  %0 = tile.memref_at "A" %address, %long : !llvm.ptr<1> to memref<?xf16, 3>
  return
}

// -----

func.func @memref_at_strided(%address: !llvm.ptr<1>, %long: i64) {
  // expected-error @below {{needs a memref with no layout}}
  %0 = tile.memref_at "A" %address, %long : !llvm.ptr<1> to memref<?xf16, strided<[2]>, 1>
  return
}

// -----

func.func @address_of_space(%flat: memref<128xf32>, %index: index) {
  // expected-error @below {{needs one address space}}
  %0 = tile.address_of %flat[%index] : memref<128xf32> to !llvm.ptr<3>
  return
}

// -----

!counts = memref<64xi32, #tile.scope<shared>>
func.func @address_of_buffer(%counts: !counts, %index: index) {
  // expected-error @below {{needs one address space}}
  %0 = tile.address_of %counts[%index] : !counts to !llvm.ptr
  return
}
