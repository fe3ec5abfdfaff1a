// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @copy_of_six_bytes(%from: memref<3xf16, #tile.scope<global>>, %to: memref<3xf16, #tile.scope<shared>>) {
  // expected-error @+1 {{needs a source of 4 or 8 or 16 bytes, but got 48 bits}}
  tile.async_copy %from to %to : memref<3xf16, #tile.scope<global>> to memref<3xf16, #tile.scope<shared>>
  return
}

// -----

func.func @copy_converts(%from: memref<4xf16, #tile.scope<global>>, %to: memref<4xf32, #tile.scope<shared>>) {
  // expected-error @+1 {{have same element type}}
  tile.async_copy %from to %to : memref<4xf16, #tile.scope<global>> to memref<4xf32, #tile.scope<shared>>
  return
}

// -----

func.func @copy_to_registers(%from: memref<4xf16, #tile.scope<global>>, %to: memref<4xf16, #tile.scope<local>>) {
  // expected-error @+1 {{must be static one-dimensional shared buffer}}
  tile.async_copy %from to %to : memref<4xf16, #tile.scope<global>> to memref<4xf16, #tile.scope<local>>
  return
}

// -----

func.func @short_row(%from: memref<4xf16, #tile.scope<shared>>, %to: memref<2xf16, #tile.scope<local>>) {
  // expected-error @+1 {{needs a row of 16 bytes, but got 64 bits}}
  tile.load_matrices %from to %to : memref<4xf16, #tile.scope<shared>> to memref<2xf16, #tile.scope<local>>
  return
}

// -----

func.func @three_matrices(%from: memref<8xf16, #tile.scope<shared>>, %to: memref<6xf16, #tile.scope<local>>) {
  // expected-error @+1 {{needs a target of 4 or 8 or 16 bytes, but got 96 bits}}
  tile.load_matrices %from to %to : memref<8xf16, #tile.scope<shared>> to memref<6xf16, #tile.scope<local>>
  return
}

// -----

func.func @in_a_parallel_loop(%from: memref<8xf16, #tile.scope<shared>>, %to: memref<2xf16, #tile.scope<local>>, %n: i32) {
  tile.parallel [%i] in [%n] {
    // expected-error @+1 {{involves a whole warp}}
    tile.load_matrices %from to %to : memref<8xf16, #tile.scope<shared>> to memref<2xf16, #tile.scope<local>>
  }
  return
}

// -----

func.func @too_few_elements(%a: memref<4xf16, #tile.scope<local>>, %c: memref<4xf32, #tile.scope<local>>) {
  // expected-error @+1 {{needs the 256 elements of a spread over 32 lanes, but each has 4}}
  tile.mma [16, 8, 16] %a, %a into %c
      : memref<4xf16, #tile.scope<local>>, memref<4xf16, #tile.scope<local>>, memref<4xf32, #tile.scope<local>>
  return
}

// -----

func.func @sums_of_another_shape(%a: memref<4xf16, #tile.scope<local>>, %c: memref<4xf32, #tile.scope<local>>) {
  // expected-error @+1 {{needs the 1024 elements of c spread over 64 lanes, but each has 4}}
  tile.mfma [32, 32, 8] %a, %a into %c
      : memref<4xf16, #tile.scope<local>>, memref<4xf16, #tile.scope<local>>, memref<4xf32, #tile.scope<local>>
  return
}

// -----

func.func @empty_shape(%a: memref<4xf16, #tile.scope<local>>, %c: memref<4xf32, #tile.scope<local>>) {
  // expected-error @+1 {{needs extents from 1 to 256}}
  tile.mfma [16, 16, 0] %a, %a into %c
      : memref<4xf16, #tile.scope<local>>, memref<4xf16, #tile.scope<local>>, memref<4xf32, #tile.scope<local>>
  return
}

// -----

func.func @registers_of_memory(%s: memref<64xf32, #tile.scope<shared>>) {
  // expected-error @+1 {{must be fragment}}
  %own = tile.registers %s : memref<64xf32, #tile.scope<shared>> to memref<2xf32, #tile.scope<local>>
  return
}

// -----

func.func @symbol_without_operands() {
  // expected-error @+1 {{needs two results for each symbol}}
  %s = tile.alloc "s" {layout = #tile.mapped<affine_map<(i, j)[s] -> (s)>, size = 16>}
      : memref<4x4xf32, #tile.scope<shared>>
  return
}

// -----

func.func @symbol_of_itself() {
  // expected-error @+1 {{result 1 uses symbol 0 before it is defined}}
  %s = tile.alloc "s" {layout = #tile.mapped<affine_map<(i, j)[s] -> (i, s, s)>, size = 16>}
      : memref<4x4xf32, #tile.scope<shared>>
  return
}

// -----

func.func @map_of_another_rank() {
  // expected-error @+1 {{has 1 indices for a buffer of rank 2}}
  %s = tile.alloc "s" {layout = #tile.mapped<affine_map<(i) -> (i)>, size = 16>}
      : memref<4x4xf32, #tile.scope<shared>>
  return
}

// -----

func.func @mapped_fragment() {
  // expected-error @+1 {{cannot give a fragment buffer the layout}}
  %s = tile.alloc "s" {layout = #tile.mapped<affine_map<(i, j) -> (i * 4 + j)>, size = 16>}
      : memref<4x4xf32, #tile.scope<fragment>>
  return
}
