// RUN: tile-opt %s --target=sm_100a --tile-allocate-tmem --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @a_power_of_two
// CHECK: "packed" {offset = 0 :
// CHECK: "unpacked" {offset = 32 :
// CHECK: "two bands" {offset = 96 :
// CHECK: tmem_columns = 256
func.func @a_power_of_two(%n: i32) {
  tile.kernel [%block] in [%n] {
    %0 = tile.alloc "packed" : memref<128x48xf16, #tile.scope<tmem>>
    %1 = tile.alloc "unpacked" {unpacked} : memref<128x48xf16, #tile.scope<tmem>>
    %2 = tile.alloc "two bands" {stages = 2} : memref<256x32xf32, #tile.scope<tmem>>
  } {threads = 128}
  return
}

// -----

func.func @too_many(%n: i32) {
  tile.kernel [%block] in [%n] {
    %0 = tile.alloc "a" : memref<128x512xf32, #tile.scope<tmem>>
    // expected-error @+1 {{the kernel needs 544 columns of tensor memory, but 512 are available on sm_100a}}
    %1 = tile.alloc "b" : memref<128x8xf32, #tile.scope<tmem>>
  } {threads = 128}
  return
}
