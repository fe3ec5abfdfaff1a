// RUN: tile-opt %s --split-input-file --verify-diagnostics

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @tensor_rank(%ptr: !tile.ptr, %i: i32) {
  // expected-error @below {{has 1 sizes for a buffer of rank 2}}
  %0 = tile.tensor "A" %ptr : !tile.ptr sizes [%i] strides [%i] : !tensor
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @tensor_strides(%ptr: !tile.ptr, %i: i32) {
  // expected-error @below {{needs a stride for each size}}
  %0 = tile.tensor "A" %ptr : !tile.ptr sizes [%i, %i, %i] strides [%i] : !tensor
  return
}

// -----

func.func @tensor_extra_operand(%ptr: !tile.ptr, %i: i32) {
  // expected-error @below {{needs a stride for each size}}
  %0 = "tile.tensor"(%ptr, %i) {label = "A"} : (!tile.ptr, i32) -> memref<f16, #tile.scope<global>>
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @tensor_size(%ptr: !tile.ptr, %i: i32) {
  %c32 = arith.constant 32 : i32
  // expected-error @below {{has size 32 where its type has 64}}
  %0 = tile.tensor "A" %ptr : !tile.ptr sizes [%i, %c32] strides [%i, %i] : !tensor
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @tensor_padding(%ptr: !tile.ptr, %i: i32) {
  // expected-error @below {{needs padding of type 'f16'}}
  %0 = tile.tensor "A" %ptr : !tile.ptr sizes [%i, %i] strides [%i, %i] {padding = 1.0 : f32} : !tensor
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @tensor_scope(%ptr: !tile.ptr, %i: i32) {
  // expected-error @below {{must be global buffer}}
  %0 = tile.tensor "A" %ptr : !tile.ptr sizes [%i, %i] strides [%i, %i] : !shared
  return
}

// -----

func.func @scratch_size(%i: i32) {
  // expected-error @below {{must be 64-bit signless integer}}
  %0 = "tile.scratch"(%i) : (i32) -> !tile.ptr
  return
}

// -----

!window = memref<64x64xf16, #tile.scope<global>>
func.func @alloc_global() {
  // expected-error @below {{must be buffer outside global memory}}
  %0 = tile.alloc "a" : !window
  return
}

// -----

func.func @alloc_no_scope() {
  // expected-error @below {{must be buffer outside global memory}}
  %0 = tile.alloc "a" : memref<4xf32>
  return
}

// -----

!dynamic = memref<?x64xf16, #tile.scope<shared>>
func.func @alloc_dynamic() {
  // expected-error @below {{needs a static shape that is not empty, but got (?, 64)}}
  %0 = tile.alloc "a" : !dynamic
  return
}

// -----

func.func @alloc_empty() {
  // expected-error @below {{needs a static shape that is not empty, but got (0)}}
  %0 = tile.alloc "a" : memref<0xf32, #tile.scope<shared>>
  return
}

// -----

func.func @alloc_huge() {
  // expected-error @below {{needs fewer than 2^31 elements}}
  %0 = tile.alloc "a" : memref<4294967296x4294967296xf32, #tile.scope<shared>>
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @alloc_staged_fragment() {
  // expected-error @below {{can have stages or an offset only in shared or tensor memory}}
  %0 = tile.alloc "a" {stages = 2} : !fragment
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @alloc_swizzled_fragment() {
  // expected-error @below {{cannot give a fragment buffer the layout}}
  %0 = tile.alloc "a" {layout = #tile.swizzled<bytes = 128>} : !fragment
  return
}

// -----

!counts = memref<64xi32, #tile.scope<shared>>
func.func @alloc_distributed_shared() {
  // expected-error @below {{cannot give a shared buffer the layout}}
  %0 = tile.alloc "a" {layout = #tile.distributed<padded = [64], threads = [32:1], registers = [2:32]>} : !counts
  return
}

// -----

!narrow = memref<64x32xf16, #tile.scope<shared>>
func.func @alloc_partial_panel() {
  // expected-error @below {{needs rows that are a multiple of 128 bytes}}
  %0 = tile.alloc "a" {layout = #tile.swizzled<bytes = 128>} : !narrow
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @alloc_layout_rank() {
  // expected-error @below {{has a layout for (64), which does not cover (64, 64)}}
  %0 = tile.alloc "a" {layout = #tile.distributed<padded = [64], threads = [32:1], registers = [2:32]>} : !fragment
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @alloc_layout_too_small() {
  // expected-error @below {{has a layout for (32), which does not cover (64)}}
  %0 = tile.alloc "a" {layout = #tile.distributed<padded = [32], threads = [32:1], registers = []>} : !rows
  return
}

// -----

func.func @alloc_layout_stops_early() {
  // expected-error @below {{has a layout for (3, 12), which does not cover (3, 9)}}
  %0 = tile.alloc "a" {layout = #tile.distributed<padded = [3, 12], threads = [32:1], registers = []>}
      : memref<3x9xf32, #tile.scope<fragment>>
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @alloc_layout_threads(%i: i32) {
  tile.kernel [%x] in [%i] {
    // expected-error @below {{has a layout for 32 threads in a kernel of 64}}
    %0 = tile.alloc "a" {layout = #tile.distributed<padded = [64], threads = [32:1], registers = [2:32]>} : !rows
  } {threads = 64}
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
!window = memref<64x64xf16, #tile.scope<global>>
func.func @slice_origin(%tensor: !tensor, %i: i32) {
  // expected-error @below {{has 1 indices for a buffer of rank 2}}
  %0 = tile.slice %tensor[%i] dims [0, 1] : !tensor to !window
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
!window = memref<64x64xf16, #tile.scope<global>>
func.func @slice_dims(%tensor: !tensor, %i: i32) {
  // expected-error @below {{has 1 dims for a buffer of rank 2}}
  %0 = tile.slice %tensor[%i, %i] dims [0] : !tensor to !window
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
!window = memref<64x64xf16, #tile.scope<global>>
func.func @slice_transposes(%tensor: !tensor, %i: i32) {
  // expected-error @below {{needs increasing dims below 2}}
  %0 = tile.slice %tensor[%i, %i] dims [1, 0] : !tensor to !window
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
!window = memref<64x64xf16, #tile.scope<global>>
func.func @slice_dim_out_of_range(%tensor: !tensor, %i: i32) {
  // expected-error @below {{needs increasing dims below 2}}
  %0 = tile.slice %tensor[%i, %i] dims [0, 2] : !tensor to !window
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @slice_dynamic(%tensor: !tensor, %i: i32) {
  // expected-error @below {{needs a static shape}}
  %0 = tile.slice %tensor[%i, %i] dims [0, 1] : !tensor to !tensor
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @slice_scope(%tensor: !tensor, %i: i32) {
  // expected-error @below {{cannot change the element type or the scope}}
  %0 = tile.slice %tensor[%i, %i] dims [0, 1] : !tensor to !shared
  return
}

// -----

!narrow = memref<64x32xf16, #tile.scope<shared>>
!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @slice_larger_than_its_buffer(%narrow: !narrow, %i: i32) {
  // expected-error @below {{takes 64 elements along dim 1 of a buffer of shape (64, 32)}}
  %0 = tile.slice %narrow[%i, %i] dims [0, 1] : !narrow to !shared
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
!narrow = memref<64x32xf16, #tile.scope<shared>>
func.func @view_size(%shared: !shared) {
  // expected-error @below {{views 65536 bits as 32768}}
  %0 = tile.view %shared : !shared to !narrow
  return
}

// -----

!floats = memref<64x64xf32, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @view_scope(%floats: !floats) {
  // expected-error @below {{cannot change the scope}}
  %0 = tile.view %floats : !floats to !fragment
  return
}

// -----

!window = memref<64x64xf16, #tile.scope<global>>
func.func @view_global(%window: !window) {
  // expected-error @below {{must be shared, fragment or local buffer}}
  %0 = tile.view %window : !window to !window
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @remap_variables(%tensor: !tensor) {
  // expected-error @below {{needs 2 variables of type i32}}
  %0 = tile.remap %tensor : !tensor {
  ^bb0(%row: i32):
    tile.yield %row : i32
  }
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @remap_no_offset(%tensor: !tensor) {
  // expected-error @below {{must yield an offset}}
  %0 = tile.remap %tensor : !tensor {
  ^bb0(%row: i32, %column: i32):
    tile.yield
  }
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
!counts = memref<64xi32, #tile.scope<shared>>
func.func @remap_reads_memory(%tensor: !tensor, %counts: !counts) {
  // expected-error @below {{must compute its offset from the indices alone}}
  %0 = tile.remap %tensor : !tensor {
  ^bb0(%row: i32, %column: i32):
    %1 = tile.load %counts[%row] : !counts
    tile.yield %1 : i32
  }
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @load_rank(%shared: !shared, %i: i32) {
  // expected-error @below {{has 1 indices for a buffer of rank 2}}
  %0 = tile.load %shared[%i] : !shared
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @load_index_type(%rows: !rows, %index: index) {
  // expected-error @below {{must be variadic of 32-bit signless integer or 64-bit signless integer}}
  %0 = tile.load %rows[%index : index] : !rows
  return
}

// -----

!counts = memref<64xi32, #tile.scope<shared>>
func.func @load_order(%counts: !counts, %i: i32) {
  // expected-error @below {{cannot have the order release}}
  %0 = tile.load %counts[%i] {order = #tile.order<release>} : !counts
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @store_rank(%half: f16, %shared: !shared) {
  // expected-error @below {{has 0 indices for a buffer of rank 2}}
  tile.store %half, %shared[] : !shared
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @store_type(%half: f16, %rows: !rows, %i: i32) {
  // expected-error @below {{value has the buffer's element type}}
  "tile.store"(%half, %rows, %i) : (f16, !rows, i32) -> ()
  return
}

// -----

!counts = memref<64xi32, #tile.scope<shared>>
func.func @store_order(%i: i32, %counts: !counts) {
  // expected-error @below {{cannot have the order acq_rel}}
  tile.store %i, %counts[%i] {order = #tile.order<acq_rel>} : !counts
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @atomic_rank(%half: f16, %tensor: !tensor, %i: i32) {
  // expected-error @below {{has 1 indices for a buffer of rank 2}}
  %0 = tile.atomic <add> %half, %tensor[%i] : !tensor
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @atomic_fragment(%float: f32, %rows: !rows, %i: i32) {
  // expected-error @below {{must be global, shared or local buffer}}
  %0 = tile.atomic <add> %float, %rows[%i] : !rows
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @atomic_bitwise_float(%half: f16, %tensor: !tensor, %i: i32) {
  // expected-error @below {{cannot combine 'f16' with xor}}
  %0 = tile.atomic <xor> %half, %tensor[%i, %i] : !tensor
  return
}

// -----

func.func @narrow_to_f16(%float: f32) {
  // expected-error @below {{result #0 must be f8E4M3FN type}}
  %0 = tile.narrow %float : f16
  return
}

// -----

func.func @widen_from_f16(%half: f16) {
  // expected-error @below {{operand #0 must be f8E4M3FN type}}
  %0 = tile.widen %half : f16
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @clip_dim(%tensor: !tensor, %end: i32) {
  // expected-error @below {{needs a dim below 2}}
  %0 = tile.clip %tensor dim 2 at %end : i32 : !tensor
  return
}

// -----

!tensor = memref<64xf16, #tile.scope<global>>
func.func @clip_of_a_slice(%tensor: !tensor, %end: i32) {
  %0 = tile.slice %tensor[%end] dims [0] : !tensor to !tensor
  // expected-error @below {{must clip a tensor before it is sliced}}
  %1 = tile.clip %0 dim 0 at %end : i32 : !tensor
  return
}
