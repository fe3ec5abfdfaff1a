// RUN: tile-opt %s --tile-define-arithmetic | FileCheck %s

// CHECK-LABEL: @conversions
// CHECK-NEXT: llvm.call_intrinsic "llvm.fptosi.sat"(%arg0) : (f32) -> i8
// CHECK-NEXT: llvm.call_intrinsic "llvm.fptoui.sat"(%arg0) : (f32) -> i64
// CHECK-NEXT: llvm.return
llvm.func @conversions(%x: f32) {
  %0 = arith.fptosi %x : f32 to i8
  %1 = arith.fptoui %x : f32 to i64
  llvm.return
}

// CHECK-LABEL: @shifts
// CHECK-NEXT: %[[LAST:.*]] = arith.constant 15
// CHECK-NEXT: %[[LONG:.*]] = arith.cmpi ugt, %arg1, %[[LAST]]
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0
// CHECK-NEXT: %[[SHIFTED:.*]] = arith.shli %arg0, %arg1
// CHECK-NEXT: %[[LEFT:.*]] = arith.select %[[LONG]], %[[ZERO]], %[[SHIFTED]]
// CHECK-NEXT: %[[LAST:.*]] = arith.constant 15
// CHECK-NEXT: %[[COUNT:.*]] = arith.minui %arg1, %[[LAST]]
// CHECK-NEXT: arith.shrsi %[[LEFT]], %[[COUNT]]
llvm.func @shifts(%x: i16, %n: i16) -> i16 {
  %0 = arith.shli %x, %n : i16
  %1 = arith.shrsi %0, %n : i16
  llvm.return %1 : i16
}

// CHECK-LABEL: @division
// CHECK: %[[NONE:.*]] = arith.cmpi ult, %arg1
// CHECK: %[[DIVISOR:.*]] = arith.select %[[NONE]], %{{.*}}, %arg1
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.muli %arg0, %arg1
// CHECK-NEXT: %[[QUOTIENT:.*]] = arith.divui %arg0, %[[DIVISOR]]
// CHECK-NEXT: %[[RESULT:.*]] = arith.select %[[NONE]], %[[PRODUCT]], %[[QUOTIENT]]
// CHECK-NEXT: llvm.return %[[RESULT]]
llvm.func @division(%x: vector<2xi32>, %n: vector<2xi32>) -> vector<2xi32> {
  %0 = arith.divui %x, %n : vector<2xi32>
  llvm.return %0 : vector<2xi32>
}

// CHECK-LABEL: @minus_one
// CHECK-NEXT: %[[N:.*]] = arith.constant -1
// CHECK-NEXT: %[[ONE:.*]] = arith.constant 1
// CHECK-NEXT: %[[NEXT:.*]] = arith.addi %[[N]], %[[ONE]]
// CHECK-NEXT: %[[SPECIAL:.*]] = arith.cmpi ule, %[[NEXT]], %[[ONE]]
// CHECK-NEXT: %[[DIVISOR:.*]] = arith.select %[[SPECIAL]], %[[ONE]], %[[N]]
// CHECK-NEXT: arith.remsi %arg0, %[[DIVISOR]]
llvm.func @minus_one(%x: i32) {
  %n = arith.constant -1 : i32
  %0 = arith.remsi %x, %n : i32
  llvm.return
}

// CHECK-LABEL: @harmless_constants
// CHECK-NEXT: %[[N:.*]] = arith.constant 31
// CHECK-NEXT: arith.shrui %arg0, %[[N]]
// CHECK-NEXT: arith.remsi %arg0, %[[N]]
// CHECK-NEXT: llvm.return
llvm.func @harmless_constants(%x: i32) {
  %n = arith.constant 31 : i32
  %0 = arith.shrui %x, %n : i32
  %1 = arith.remsi %x, %n : i32
  llvm.return
}
