// RUN: tile-opt %s --nv-group-divisions | FileCheck %s

// CHECK-LABEL: @one_divisor
// CHECK: %[[ALL:.*]]:4 = scf.if
// CHECK-NEXT: rcp.approx
// CHECK-NOT: {{rcp.approx|arith.divf}}
// CHECK: } else {
// CHECK-COUNT-4: arith.divf
// CHECK: arith.divf %[[ALL]]#3
func.func @one_divisor(%a: f32, %b: f32, %c: f32, %d: f32, %by: f32) -> (f32, f32, f32, f32) {
  %0 = arith.divf %a, %by : f32
  %1 = arith.divf %b, %by : f32
  %2 = arith.divf %c, %by : f32
  %3 = arith.divf %d, %by : f32
  %4 = arith.divf %3, %by : f32
  return %0, %1, %2, %4 : f32, f32, f32, f32
}

// CHECK-LABEL: @too_few
// CHECK-NOT: scf.if
func.func @too_few(%a: f32, %b: f32, %c: f32, %d: f32) -> (f32, f32, f32, f32) {
  %0 = arith.divf %a, %b : f32
  %1 = arith.divf %b, %c : f32
  %2 = arith.divf %c, %d : f32
  return %0, %1, %2, %d : f32, f32, f32, f32
}
