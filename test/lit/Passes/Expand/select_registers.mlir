// RUN: tile-opt %s --tile-select-registers | FileCheck %s

// The index is 1 or 3. The load that is left is for the simulator.
// CHECK-LABEL: llvm.func @load
// CHECK-DAG: %[[LOW:.*]] = memref.load %{{.*}}[%c1]
// CHECK-DAG: %[[HIGH:.*]] = memref.load %{{.*}}[%c3]
// CHECK: %[[PICKED:.*]] = arith.select %{{.*}}, %[[HIGH]], %[[LOW]]
// CHECK-NOT: arith.select
// CHECK: llvm.return %[[PICKED]]
llvm.func @load(%i: i32) -> f32 {
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %array = memref.alloca() : memref<8xf32>
  %even = arith.andi %i, %two : i32
  %odd = arith.addi %even, %one : i32
  %at = arith.index_cast %odd : i32 to index
  %x = memref.load %array[%at] : memref<8xf32>
  llvm.return %x : f32
}

// CHECK-LABEL: llvm.func @bytes_are_selected_by_words
// CHECK-COUNT-2: vector.load {{.*}} vector<4xi8>
// CHECK: arith.select {{.*}} : i32
// CHECK-NOT: arith.select
llvm.func @bytes_are_selected_by_words(%i: i32) -> i8 {
  %four = arith.constant 4 : i32
  %array = memref.alloca() : memref<8xi8>
  %scaled = arith.muli %i, %four : i32
  %at = arith.index_cast %scaled : i32 to index
  %x = memref.load %array[%at] : memref<8xi8>
  llvm.return %x : i8
}

// CHECK-LABEL: llvm.func @store
// CHECK-COUNT-3: memref.store %{{.*}}[%c{{[012]}}]
// CHECK-NOT: memref.store
llvm.func @store(%i: i32, %x: f32) {
  %array = memref.alloca() : memref<3xf32>
  %at = arith.index_cast %i : i32 to index
  memref.store %x, %array[%at] : memref<3xf32>
  llvm.return
}

// CHECK-LABEL: llvm.func @local_memory_is_cheaper
// CHECK-NOT: arith.select
llvm.func @local_memory_is_cheaper(%i: i32, %x: f32) {
  %array = memref.alloca() : memref<32xf32>
  %at = arith.index_cast %i : i32 to index
  memref.store %x, %array[%at] : memref<32xf32>
  llvm.return
}
