// RUN: tile-opt %s --tile-check-program --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @a_program
func.func @a_program(%n: i32) {
  tile.kernel [%bx] in [%n] {
    %x = tile.alloc "x" : memref<4096xf8E5M2, #tile.scope<fragment>>
  } {threads = 1}
  return
}

// -----

// expected-error @below {{func.func cannot be in a program, which has only functions of one block}}
func.func private @declared()

// -----

// expected-error @below {{a buffer comes straight from a tile op}}
func.func @buffer_argument(%a: memref<4xf32, #tile.scope<global>>) {
  return
}

// -----

func.func @outside_a_kernel() {
  // expected-error @below {{tile.barrier must be inside a tile.kernel}}
  tile.barrier
  return
}

// -----

func.func @inside_a_kernel(%n: i32, %bytes: i64) {
  tile.kernel [%bx] in [%n] {
    // expected-error @below {{tile.scratch must be outside a tile.kernel}}
    %p = "tile.scratch"(%bytes) : (i64) -> !tile.ptr
  } {threads = 32}
  return
}

// -----

func.func @another_dialect(%n: i32) {
  // expected-error @below {{llvm.add cannot be in a program}}
  %0 = llvm.add %n, %n : i32
  return
}

// -----

func.func @odd_width(%n: i32) {
  // expected-error @below {{cannot have a value of type i3 here; the element types are}}
  %0 = arith.trunci %n : i32 to i3
  return
}

// -----

func.func @narrow_arithmetic(%x: f8E5M2) {
  // expected-error @below {{tile.widen gives an f32}}
  %0 = arith.addf %x, %x : f8E5M2
  return
}

// -----

func.func @the_work_of_a_pass(%n: i32) {
  tile.kernel [%bx] in [%n] {
    // expected-error @below {{has `offset`, which is made by a pass}}
    %x = tile.alloc "x" {offset = 0} : memref<8xf32, #tile.scope<shared>>
  } {threads = 32}
  return
}

// -----

func.func @layout_of_another_shape(%n: i32) {
  tile.kernel [%bx] in [%n] {
    // expected-error @below {{has a layout for (16, 16), which does not cover (64)}}
    %x = tile.alloc "x" {tile.stated_layout = #tile.distributed<padded = [16, 16], threads = [32:8], registers = [8:1]>} : memref<64xf32, #tile.scope<fragment>>
  } {threads = 32}
  return
}

// -----

func.func @swizzle_wider_than_a_row(%n: i32) {
  tile.kernel [%bx] in [%n] {
    // expected-error @below {{needs rows that are a multiple of 128 bytes}}
    %x = tile.alloc "x" {tile.stated_layout = #tile.swizzled<bytes = 128>} : memref<8x8xf32, #tile.scope<shared>>
  } {threads = 32}
  return
}

// -----

func.func @layout_of_another_scope(%n: i32) {
  tile.kernel [%bx] in [%n] {
    // expected-error @below {{has an invalid `tile.stated_layout`}}
    %x = tile.alloc "x" {tile.stated_layout = #tile.swizzled<bytes = 32>} : memref<8x8xf32, #tile.scope<fragment>>
  } {threads = 32}
  return
}

// -----

func.func @backward(%n: i32) {
  %step = arith.constant -1 : i32
  // expected-error @below {{needs a positive step, but has -1}}
  scf.for %i = %n to %n step %step : i32 {
  }
  return
}

// -----

func.func @past_a_limit(%n: i32) {
  tile.kernel [%bx] in [%n] {
    // expected-error @below {{limit of 4,096 elements of a tile for each thread}}
    %x = tile.alloc "x" : memref<4097xf32, #tile.scope<fragment>>
  } {threads = 1}
  return
}

// -----

func.func @ordered_registers(%n: i32) {
  tile.kernel [%bx] in [%n] {
    %x = tile.alloc "x" : memref<8xf32, #tile.scope<fragment>>
    // expected-error @below {{can have a memory order only in global or shared memory}}
    %0 = tile.load %x[%n] {order = #tile.order<acquire>} : memref<8xf32, #tile.scope<fragment>>
  } {threads = 32}
  return
}

// -----

func.func @part_of_a_warp(%n: i32) {
  tile.kernel [%bx] in [%n] {
    // expected-error @below {{a multiple of 32, but has 33}}
    tile.barrier {id = 1, count = 33}
  } {threads = 64}
  return
}

// -----

!left = memref<64x32xf8E4M3FN, #tile.scope<fragment>>
!scales = memref<64x1xf8E8M0FNU, #tile.scope<shared>>
!sums = memref<64x64xf32, #tile.scope<fragment>>
func.func @scaled_fragments(%n: i32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !left
    %s = tile.alloc "s" : !scales
    %c = tile.alloc "c" : !sums
    // expected-error @+1 {{with scales cannot take them or its operands from fragments}}
    tile.gemm %a, %a into %c scales(%s, %s : !scales, !scales) {transpose_b} : !left, !left, !sums
  } {threads = 128}
  return
}

// -----

func.func @barrier_in_a_parallel_loop(%n: i32) {
  tile.kernel [%block] in [%n] {
    tile.parallel [%i] in [%n] {
      tile.barrier {warp}
      // expected-error @+1 {{cannot be inside a tile.parallel, unless it is for a warp}}
      tile.barrier
    }
  } {threads = 128}
  return
}
