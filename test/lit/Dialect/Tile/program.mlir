// RUN: tile-opt %s | tile-opt | FileCheck %s

!shared = memref<64x32xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>
!square = memref<32x32xf32, #tile.scope<fragment>>
!rows = memref<64xf32, #tile.scope<fragment>>
!scratch = memref<64xf32, #tile.scope<shared>>
!scales = memref<64x2xf8E8M0FNU, #tile.scope<shared>>
!local = memref<64xf32, #tile.scope<local>>
#cyclic = #tile.distributed<padded = [64], threads = [32:1], registers = [2:32]>

// CHECK-LABEL: @loops
func.func @loops(%m: i32, %n: i32) {
  // CHECK-NEXT: tile.kernel [%[[X:.*]], %[[Y:.*]]] in [%arg0, %arg1] {
  tile.kernel [%x, %y] in [%m, %n] {
    // CHECK-NEXT: tile.pipeline %[[K:.*]] = %[[X]] to %[[Y]] {
    tile.pipeline %k = %x to %y {
      // CHECK-NEXT: tile.parallel [%{{.*}}] in [%[[K]]] {
      // CHECK-NEXT: } {async, layout = #tile.distributed<padded = [64], threads = [32:1], registers = [2:32]>}
      tile.parallel [%i] in [%k] {} {async, layout = #cyclic}
    // CHECK-NEXT: } {stages = 3 : i64}
    } {stages = 3}
  // CHECK-NEXT: } {row_panel = 8 : i64, threads = 32 : i64}
  } {row_panel = 8, threads = 32}

  // CHECK-NEXT: tile.kernel
  // CHECK-NEXT: } {column_panel = 4 : i64, persistent, shared_bytes = 512 : i64, threads = 1024 : i64}
  tile.kernel [%x] in [%m] {} {column_panel = 4, persistent, shared_bytes = 512, threads = 1024}
  return
}

// CHECK-LABEL: @copies
func.func @copies(%scratch: !scratch, %rows: !rows, %float: f32) {
  // CHECK-NEXT: tile.copy %arg0 to %arg1 {layout = #tile.distributed<{{.*}}>, no_bulk} : memref<64xf32, #tile.scope<shared>> to memref<64xf32, #tile.scope<fragment>>
  tile.copy %scratch to %rows {layout = #cyclic, no_bulk} : !scratch to !rows
  // CHECK-NEXT: tile.fill %arg2, %arg1 {layout = #tile.distributed<{{.*}}>} : memref<64xf32, #tile.scope<fragment>>
  tile.fill %float, %rows {layout = #cyclic} : !rows
  return
}

// CHECK-LABEL: @local_tiles_in_a_parallel_loop
func.func @local_tiles_in_a_parallel_loop(%scratch: !scratch, %local: !local, %float: f32, %n: i32) {
  // CHECK-NEXT: tile.parallel
  tile.parallel [%i] in [%n] {
    // CHECK-NEXT: tile.fill %arg2, %arg1
    tile.fill %float, %local : !local
    // CHECK-NEXT: tile.copy %arg0 to %arg1
    tile.copy %scratch to %local : !scratch to !local
  }
  return
}

// CHECK-LABEL: @gemms
func.func @gemms(%shared: !shared, %fragment: !fragment, %square: !square, %first: i1) {
  // CHECK-NEXT: tile.gemm %arg0, %arg0 into %arg1 {policy = #tile.policy<rows>, transpose_b} :
  tile.gemm %shared, %shared into %fragment {policy = #tile.policy<rows>, transpose_b}
      : !shared, !shared, !fragment
  // CHECK-NEXT: tile.gemm %arg0, %arg0 into %arg2 clear %arg3 {async, instruction = "wgmma", transpose_a} :
  tile.gemm %shared, %shared into %square clear %first {async, instruction = "wgmma", transpose_a}
      : !shared, !shared, !square
  return
}

// CHECK-LABEL: @scaled_gemm
func.func @scaled_gemm(%shared: !shared, %scales: !scales, %fragment: !fragment, %first: i1) {
  // CHECK-NEXT: tile.gemm %arg0, %arg0 into %arg2 clear %arg3 scales(%arg1, %arg1 : {{.*}}) {transpose_b} :
  tile.gemm %shared, %shared into %fragment clear %first scales(%scales, %scales : !scales, !scales)
      {transpose_b} : !shared, !shared, !fragment
  return
}

// CHECK-LABEL: @reductions
func.func @reductions(%fragment: !fragment, %rows: !rows, %scratch: !scratch) {
  // CHECK-NEXT: tile.reduce <add> %arg0 to %arg1 dim 0 :
  tile.reduce <add> %fragment to %rows dim 0 : !fragment to !rows
  // CHECK-NEXT: tile.reduce <max_nan> %arg0 to %arg1 dim 1 scratch(%arg2 : memref<64xf32, #tile.scope<shared>>) {absolute, accumulate} :
  tile.reduce <max_nan> %fragment to %rows dim 1 scratch(%scratch : !scratch) {absolute, accumulate}
      : !fragment to !rows
  // CHECK-NEXT: tile.scan <min> %arg1 to %arg2 dim 0 {reverse} :
  tile.scan <min> %rows to %scratch dim 0 {reverse} : !rows to !scratch
  return
}

// CHECK-LABEL: @threads
func.func @threads(%bit: i1, %mask: i32, %long: i64, %double: f64) {
  // CHECK-NEXT: %0 = tile.thread_id
  %thread = tile.thread_id
  // CHECK-NEXT: tile.barrier{{$}}
  tile.barrier
  // CHECK-NEXT: tile.barrier {count = 128 : i64, id = 15 : i64}
  tile.barrier {count = 128, id = 15}
  // CHECK-NEXT: tile.barrier {warp}
  tile.barrier {warp}
  // CHECK-NEXT: tile.shuffle <down> %arg3, %0 mask %arg1 width 16 : f64
  %other = tile.shuffle <down> %double, %thread mask %mask width 16 : f64
  // CHECK-NEXT: tile.ballot %arg0 mask %arg1
  %votes = tile.ballot %bit mask %mask
  // CHECK-NEXT: tile.print "100%%d\0A"{{$}}
  tile.print "100%%d\n"
  // CHECK-NEXT: tile.print "%08x %llu %.3g"(%0, %arg2, %arg3 : i32, i64, f64)
  tile.print "%08x %llu %.3g"(%thread, %long, %double : i32, i64, f64)
  // CHECK-NEXT: tile.assert %arg0, "in range"
  tile.assert %bit, "in range"
  // CHECK-NEXT: tile.exit
  tile.exit
  return
}
