// RUN: tile-opt %s --split-input-file --verify-diagnostics | tile-opt --split-input-file | FileCheck %s

// CHECK-LABEL: @round_trip
// CHECK: tile.rounded "fma" "down" %arg0, %arg0, %arg0 : f32
// CHECK: tile.rounded_cast "up" unsigned %arg1 : i32 to bf16
// CHECK: tile.libdevice "jn"(%arg1, %arg0) : (i32, f32) -> f32
// CHECK: tile.clock
// CHECK: tile.atomic <increment> %arg1, %arg2[%arg1]
// CHECK: tile.atomic <exchange> %arg1, %arg2[%arg1] if %arg1 : i32 : memref
func.func @round_trip(%x: f32, %i: i32, %cells: memref<4xi32, #tile.scope<global>>) {
  %0 = tile.rounded "fma" "down" %x, %x, %x : f32
  %1 = tile.rounded_cast "up" unsigned %i : i32 to bf16
  %2 = tile.libdevice "jn"(%i, %x) : (i32, f32) -> f32
  %3 = tile.clock
  %4 = tile.atomic <increment> %i, %cells[%i] : memref<4xi32, #tile.scope<global>>
  %5 = tile.atomic <exchange> %i, %cells[%i] if %i : i32 : memref<4xi32, #tile.scope<global>>
  return
}

// -----

func.func @too_few_operands(%x: f32) {
  // expected-error @below {{as many operands as its function takes}}
  %0 = tile.rounded "div" "up" %x : f32
  return
}

// -----

func.func @unknown_rounding(%x: f32) {
  // expected-error @below {{one of nearest, zero, up, down}}
  %0 = tile.rounded "sqrt" "odd" %x : f32
  return
}

// -----

func.func @widening(%x: f32) {
  // expected-error @below {{a float is converted to a narrower one}}
  %0 = tile.rounded_cast "up" %x : f32 to f64
  return
}

// -----

func.func @addition_expects(%i: i32, %cells: memref<4xi32, #tile.scope<global>>) {
  // expected-error @below {{only an exchange expects a value}}
  %0 = tile.atomic <add> %i, %cells[%i] if %i : i32 : memref<4xi32, #tile.scope<global>>
  return
}

// -----

func.func @increment_of_float(%x: f32, %i: i32, %cells: memref<4xf32, #tile.scope<global>>) {
  // expected-error @below {{cannot combine 'f32' with increment}}
  %0 = tile.atomic <increment> %x, %cells[%i] : memref<4xf32, #tile.scope<global>>
  return
}
