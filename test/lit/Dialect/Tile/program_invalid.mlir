// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @kernel_no_grid() {
  // expected-error @below {{needs a grid of 1 to 3 dimensions, but got 0}}
  tile.kernel [] in [] {} {threads = 32}
  return
}

// -----

func.func @kernel_large_grid(%i: i32) {
  // expected-error @below {{needs a grid of 1 to 3 dimensions, but got 4}}
  tile.kernel [%x, %y, %z, %w] in [%i, %i, %i, %i] {} {threads = 32}
  return
}

// -----

func.func @kernel_variables(%i: i32) {
  // expected-error @below {{needs 2 variables of type i32}}
  tile.kernel [%x] in [%i, %i] {} {threads = 32}
  return
}

// -----

func.func @kernel_no_threads(%i: i32) {
  // expected-error @below {{requires attribute 'threads'}}
  tile.kernel [%x] in [%i] {}
  return
}

// -----

func.func @kernel_too_many_threads(%i: i32) {
  // expected-error @below {{maximum value is 1024}}
  tile.kernel [%x] in [%i] {} {threads = 2048}
  return
}

// -----

func.func @kernel_persistent_grid(%i: i32) {
  // expected-error @below {{is persistent, so it needs a grid of 1 dimension}}
  tile.kernel [%x, %y] in [%i, %i] {} {persistent, threads = 32}
  return
}

// -----

func.func @kernel_nested(%i: i32) {
  tile.kernel [%x] in [%i] {
    // expected-error @below {{cannot be inside another kernel}}
    tile.kernel [%y] in [%i] {} {threads = 32}
  } {threads = 32}
  return
}

// -----

func.func @parallel_variables(%i: i32) {
  // expected-error @below {{needs 1 variables of type i32}}
  tile.parallel [%x, %y] in [%i] {}
  return
}

// -----

func.func @parallel_nested(%i: i32) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{involves the whole block, so it cannot be inside a parallel loop}}
    tile.parallel [%y] in [%i] {}
  }
  return
}

// -----

func.func @parallel_layout() {
  %c65 = arith.constant 65 : i32
  // expected-error @below {{has a layout for (64), which does not cover (65)}}
  tile.parallel [%x] in [%c65] {} {layout = #tile.distributed<padded = [64], threads = [32:1], registers = [2:32]>}
  return
}

// -----

func.func @pipeline_stages(%i: i32) {
  // expected-error @below {{whose value is non-negative}}
  tile.pipeline %k = %i to %i {} {stages = -1}
  return
}

// -----

func.func @pipeline_in_parallel(%i: i32) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{involves the whole block, so it cannot be inside a parallel loop}}
    tile.pipeline %k = %i to %i {} {stages = 2}
  }
  return
}

// -----

func.func @yield_value(%i: i32) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{can yield a value only to a remap}}
    tile.yield %i : i32
  }
  return
}

// -----

func.func @yield_parent() {
  scf.execute_region {
    // expected-error @below {{expects parent op to be one of}}
    tile.yield
  }
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
!narrow = memref<64x32xf16, #tile.scope<shared>>
func.func @copy_shape(%shared: !shared, %narrow: !narrow) {
  // expected-error @below {{needs a target of shape (64, 64), but got (64, 32)}}
  tile.copy %shared to %narrow : !shared to !narrow
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @copy_dynamic(%tensor: !tensor) {
  // expected-error @below {{needs a static shape}}
  tile.copy %tensor to %tensor : !tensor to !tensor
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @copy_layout(%shared: !shared, %fragment: !fragment) {
  // expected-error @below {{does not cover (64, 64)}}
  tile.copy %shared to %fragment {layout = #tile.distributed<padded = [64], threads = [32:1], registers = [2:32]>}
      : !shared to !fragment
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @copy_in_parallel(%i: i32, %shared: !shared, %fragment: !fragment) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{involves the whole block, so it cannot be inside a parallel loop}}
    tile.copy %shared to %fragment : !shared to !fragment
  }
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @fill_type(%half: f16, %rows: !rows) {
  // expected-error @below {{value has the buffer's element type}}
  "tile.fill"(%half, %rows) : (f16, !rows) -> ()
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @fill_dynamic(%half: f16, %tensor: !tensor) {
  // expected-error @below {{needs a static shape}}
  tile.fill %half, %tensor : !tensor
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @fill_in_parallel(%i: i32, %float: f32, %rows: !rows) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{involves the whole block, so it cannot be inside a parallel loop}}
    tile.fill %float, %rows : !rows
  }
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_rank(%rows: !rows, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{needs operands of rank 2, but got (64)}}
  tile.gemm %rows, %shared into %fragment : !rows, !shared, !fragment
  return
}

// -----

!narrow = memref<64x32xf16, #tile.scope<shared>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_depth(%narrow: !narrow, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{needs equal K, but A has 32 and B has 64}}
  tile.gemm %narrow, %shared into %fragment : !narrow, !shared, !fragment
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
!narrow = memref<64x32xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_transposed_depth(%shared: !shared, %narrow: !narrow, %fragment: !fragment) {
  // expected-error @below {{needs equal K, but A has 64 and B has 32}}
  tile.gemm %shared, %narrow into %fragment {transpose_b} : !shared, !narrow, !fragment
  return
}

// -----

!narrow = memref<64x32xf16, #tile.scope<shared>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_result(%narrow: !narrow, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{needs a target of shape (32, 64), but got (64, 64)}}
  tile.gemm %narrow, %shared into %fragment {transpose_a} : !narrow, !shared, !fragment
  return
}

// -----

!scales = memref<64x3xf8E8M0FNU, #tile.scope<shared>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_uneven_blocks(%scales: !scales, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{needs scales of 64 and 64 rows that cut a K of 64 into the same blocks}}
  tile.gemm %shared, %shared into %fragment scales(%scales, %scales : !scales, !scales)
      : !shared, !shared, !fragment
  return
}

// -----

!scales = memref<64x2xi8, #tile.scope<shared>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_integer_scales(%scales: !scales, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{with scales needs floats}}
  tile.gemm %shared, %shared into %fragment scales(%scales, %scales : !scales, !scales)
      : !shared, !shared, !fragment
  return
}

// -----

!scales = memref<64x2xf8E8M0FNU, #tile.scope<shared>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_one_scale(%scales: !scales, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{needs scales for both operands or for neither}}
  "tile.gemm"(%shared, %shared, %fragment, %scales) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 1, 0, 0, 0>}>
      : (!shared, !shared, !fragment, !scales) -> ()
  return
}

// -----

!bytes = memref<64x64xi8, #tile.scope<shared>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_mixed(%bytes: !bytes, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{cannot mix integers and floats}}
  tile.gemm %bytes, %shared into %fragment : !bytes, !shared, !fragment
  return
}

// -----

!bytes = memref<64x64xi8, #tile.scope<shared>>
!flags = memref<64x64xi1, #tile.scope<fragment>>
func.func @gemm_of_booleans(%bytes: !bytes, %flags: !flags) {
  // expected-error @below {{needs numbers, but got booleans}}
  tile.gemm %bytes, %bytes into %flags : !bytes, !bytes, !flags
  return
}

// -----

!window = memref<64x64xf16, #tile.scope<global>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_global_operand(%window: !window, %shared: !shared, %fragment: !fragment) {
  // expected-error @below {{must be shared buffer, fragment or tensor memory}}
  tile.gemm %window, %shared into %fragment : !window, !shared, !fragment
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
func.func @gemm_shared_accumulator(%shared: !shared) {
  // expected-error @below {{cannot be manual with C in shared memory}}
  tile.gemm %shared, %shared into %shared {manual} : !shared, !shared, !shared
  return
}

// -----

!a = memref<64x32xf16, #tile.scope<shared>>
!b = memref<64x64xf16, #tile.scope<shared>>
!c = memref<64x64xf32, #tile.scope<fragment>>
!e = memref<64x4xi8, #tile.scope<shared>>
func.func @gemm_short_metadata(%a: !a, %b: !b, %c: !c, %e: !e) {
  // expected-error @below {{needs 64 bits of metadata for each of 64 rows}}
  tile.gemm %a, %b into %c metadata(%e : !e) : !a, !b, !c
  return
}

// -----

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
func.func @gemm_in_parallel(%i: i32, %shared: !shared, %fragment: !fragment) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{involves the whole block, so it cannot be inside a parallel loop}}
    tile.gemm %shared, %shared into %fragment : !shared, !shared, !fragment
  }
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
!rows = memref<64xf32, #tile.scope<fragment>>
func.func @reduce_dim(%fragment: !fragment, %rows: !rows) {
  // expected-error @below {{has dim -1 for a buffer of rank 2}}
  tile.reduce <add> %fragment to %rows dim -1 : !fragment to !rows
  return
}

// -----

!narrow = memref<64x32xf16, #tile.scope<shared>>
!rows = memref<64xf32, #tile.scope<fragment>>
func.func @reduce_shape(%narrow: !narrow, %rows: !rows) {
  // expected-error @below {{needs a target of shape (32), but got (64)}}
  tile.reduce <add> %narrow to %rows dim 0 : !narrow to !rows
  return
}

// -----

!integers = memref<64x64xi32, #tile.scope<fragment>>
!counts = memref<64xi32, #tile.scope<shared>>
func.func @reduce_integer_nan(%integers: !integers, %counts: !counts) {
  // expected-error @below {{cannot combine 'i32' with max_nan}}
  tile.reduce <max_nan> %integers to %counts dim 0 : !integers to !counts
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
!rows = memref<64xf32, #tile.scope<fragment>>
func.func @reduce_exchange(%fragment: !fragment, %rows: !rows) {
  // expected-error @below {{cannot combine 'f32' with exchange}}
  tile.reduce <exchange> %fragment to %rows dim 0 : !fragment to !rows
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
!rows = memref<64xf32, #tile.scope<fragment>>
func.func @reduce_in_parallel(%i: i32, %fragment: !fragment, %rows: !rows) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{involves the whole block, so it cannot be inside a parallel loop}}
    tile.reduce <add> %fragment to %rows dim 0 : !fragment to !rows
  }
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @scan_dim(%rows: !rows) {
  // expected-error @below {{has dim 1 for a buffer of rank 1}}
  tile.scan <add> %rows to %rows dim 1 : !rows to !rows
  return
}

// -----

!fragment = memref<64x64xf32, #tile.scope<fragment>>
!rows = memref<64xf32, #tile.scope<fragment>>
func.func @scan_shape(%fragment: !fragment, %rows: !rows) {
  // expected-error @below {{needs a target of shape (64, 64), but got (64)}}
  tile.scan <add> %fragment to %rows dim 0 : !fragment to !rows
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @scan_bitwise_float(%rows: !rows) {
  // expected-error @below {{cannot combine 'f32' with or}}
  tile.scan <or> %rows to %rows dim 0 : !rows to !rows
  return
}

// -----

!rows = memref<64xf32, #tile.scope<fragment>>
func.func @scan_in_parallel(%i: i32, %rows: !rows) {
  tile.parallel [%x] in [%i] {
    // expected-error @below {{involves the whole block, so it cannot be inside a parallel loop}}
    tile.scan <add> %rows to %rows dim 0 : !rows to !rows
  }
  return
}

// -----

func.func @thread_id_type() {
  // expected-error @below {{must be 32-bit signless integer}}
  %0 = "tile.thread_id"() : () -> i64
  return
}

// -----

func.func @barrier_id() {
  // expected-error @below {{maximum value is 15}}
  tile.barrier {id = 16, count = 32}
  return
}

// -----

func.func @barrier_count_alone() {
  // expected-error @below {{needs an id to go with its count}}
  tile.barrier {count = 32}
  return
}

// -----

func.func @barrier_warp_with_id() {
  // expected-error @below {{for a warp takes no id or count}}
  tile.barrier {id = 1, warp}
  return
}

// -----

func.func @shuffle_width(%float: f32, %i: i32) {
  // expected-error @below {{needs a width that is a power of two up to 64, not 24}}
  %0 = tile.shuffle <xor> %float, %i mask %i width 24 : f32
  return
}

// -----

func.func @ballot_type(%i: i32) {
  // expected-error @below {{must be 1-bit signless integer}}
  %0 = "tile.ballot"(%i, %i) : (i32, i32) -> i32
  return
}

// -----

func.func @exit_operand(%i: i32) {
  // expected-error @below {{requires zero operands}}
  "tile.exit"(%i) : (i32) -> ()
  return
}

// -----

func.func @print_f32(%float: f32) {
  // expected-error @below {{or 64-bit float, but got 'f32'}}
  tile.print "%f"(%float : f32)
  return
}

// -----

func.func @print_width(%long: i64) {
  // expected-error @below {{has a format for ('i32'), but got ('i64')}}
  tile.print "%d"(%long : i64)
  return
}

// -----

func.func @print_count(%i: i32) {
  // expected-error @below {{has a format for ('i32', 'f64'), but got ('i32')}}
  tile.print "%d %g"(%i : i32)
  return
}

// -----

func.func @print_string(%long: i64) {
  // expected-error @below {{has an unknown conversion}}
  tile.print "%s"(%long : i64)
  return
}

// -----

func.func @print_trailing_percent() {
  // expected-error @below {{has an unknown conversion}}
  tile.print "100%"
  return
}

// -----

func.func @assert_type(%i: i32) {
  // expected-error @below {{must be 1-bit signless integer}}
  "tile.assert"(%i) {message = ""} : (i32) -> ()
  return
}

// -----

func.func @extent_from_a_broken_constant() {
  tile.parallel [%i] in [%late] {}
  // expected-error @below {{requires attribute 'value'}}
  %late = "arith.constant"() : () -> i32
  return
}
