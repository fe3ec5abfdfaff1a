// RUN: tile-opt %s --tile-scf-to-cf -o %t.ours
// RUN: tile-opt %s --convert-scf-to-cf -o %t.upstream
// RUN: FileCheck %s --implicit-check-not=scf. < %t.ours
// RUN: diff %t.ours %t.upstream

// CHECK-LABEL: @nested
// CHECK-COUNT-4: cf.cond_br
llvm.func @nested(%n: i32, %c: i1) -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %sum = scf.for %i = %zero to %n step %one iter_args(%total = %zero) -> i32 : i32 {
    %term = scf.if %c -> i32 {
      scf.yield %i : i32
    } else {
      scf.yield %one : i32
    }
    %next = arith.addi %total, %term : i32
    scf.yield %next : i32
  }
  %rest = scf.while (%left = %sum) : (i32) -> i32 {
    %more = arith.cmpi sgt, %left, %n : i32
    scf.condition(%more) %left : i32
  } do {
  ^bb0(%left: i32):
    %less = arith.subi %left, %one : i32
    scf.yield %less : i32
  }
  %result = scf.if %c -> i32 {
    scf.yield %rest : i32
  } else {
    scf.yield %sum : i32
  }
  llvm.return %result : i32
}
