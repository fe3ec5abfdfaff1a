// RUN: tile-opt %s --tile-skip-masks --tile-clean-up | FileCheck %s

!scores = memref<64x64xf32, #tile.scope<fragment>>
!operand = memref<64x64xf16, #tile.scope<shared>>

// The last column of the first row is the first to be masked.
// CHECK-LABEL: @mask_in_place
// CHECK: scf.for %[[K:.*]] =
// CHECK: %[[CORNER:.*]] = arith.addi %[[K]], %c63_i32
// CHECK: arith.cmpi sle, %[[CORNER]], %c0_i32
// CHECK: } else {
// CHECK-NEXT: tile.parallel
func.func @mask_in_place() {
  %c1 = arith.constant 1 : i32
  %first = arith.constant -256 : i32
  %c64 = arith.constant 64 : i32
  %lowest = arith.constant 0xFF800000 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %s = tile.alloc "s" : !scores
    scf.for %k = %first to %c64 step %c64 : i32 {
      tile.gemm %a, %a into %s : !operand, !operand, !scores
      tile.parallel [%i, %j] in [%c64, %c64] {
        %key = arith.addi %k, %j : i32
        %is_seen = arith.cmpi sle, %key, %i : i32
        %x = tile.load %s[%i, %j] : !scores
        %y = arith.select %is_seen, %x, %lowest : f32
        tile.store %y, %s[%i, %j] : !scores
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @gemm_clears_instead_of_a_fill
// CHECK-NOT: tile.parallel
// CHECK: tile.gemm {{.*}} clear %true
func.func @gemm_clears_instead_of_a_fill() {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %s = tile.alloc "s" : !scores
    tile.parallel [%i, %j] in [%c64, %c64] {
      tile.store %zero, %s[%i, %j] : !scores
    }
    tile.gemm %a, %a into %s : !operand, !operand, !scores
  } {threads = 128}
  return
}

// CHECK-LABEL: @partial_fill_stays
// CHECK: tile.parallel
// CHECK-NOT: clear
func.func @partial_fill_stays() {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %s = tile.alloc "s" : !scores
    tile.parallel [%i, %j] in [%c32, %c32] {
      tile.store %zero, %s[%i, %j] : !scores
    }
    tile.gemm %a, %a into %s : !operand, !operand, !scores
  } {threads = 128}
  return
}

// `s` is cleared only for the gemm, but the zeros in `t` are read after the loop.
// CHECK-LABEL: @gemm_clears_instead_of_the_last_step
// CHECK: %[[S:.*]] = tile.alloc "s"
// CHECK: %[[T:.*]] = tile.alloc "t"
// CHECK-NOT: tile.store {{.*}} %[[S]][
// CHECK: tile.gemm {{.*}} into %[[S]] clear
// CHECK-NEXT: tile.gemm {{.*}} into %[[T]] :
// CHECK-NOT: tile.store {{.*}} %[[S]][
// CHECK: tile.store {{.*}} %[[T]][
func.func @gemm_clears_instead_of_the_last_step(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %s = tile.alloc "s" : !scores
    %t = tile.alloc "t" : !scores
    tile.parallel [%i, %j] in [%c64, %c64] { tile.store %zero, %s[%i, %j] : !scores }
    tile.parallel [%i, %j] in [%c64, %c64] { tile.store %zero, %t[%i, %j] : !scores }
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.gemm %a, %a into %s : !operand, !operand, !scores
      tile.gemm %a, %a into %t : !operand, !operand, !scores
      tile.parallel [%i, %j] in [%c64, %c64] { tile.store %zero, %s[%i, %j] : !scores }
      tile.parallel [%i, %j] in [%c64, %c64] { tile.store %zero, %t[%i, %j] : !scores }
    }
    tile.copy %t to %a : !scores to !operand
  } {threads = 128}
  return
}
