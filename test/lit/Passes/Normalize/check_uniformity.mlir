// RUN: tile-opt %s --tile-check-uniformity --split-input-file --verify-diagnostics

!g_4_i32 = memref<4xi32, #tile.scope<global>>
!l_4_i32 = memref<4xi32, #tile.scope<local>>
!s_64_f32 = memref<64xf32, #tile.scope<shared>>

func.func @condition_is_the_same_in_a_block(%flags_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %zero = arith.constant 0.0 : f32
  %Flags = tile.tensor "Flags" %flags_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_i32
  tile.kernel [%bx] in [%c4] {
    %s = tile.alloc "s" : !s_64_f32
    %flag = tile.load %Flags[%bx] : !g_4_i32
    %set = arith.cmpi ne, %flag, %c0 : i32
    scf.if %set {
      tile.fill %zero, %s : !s_64_f32
    }
  } {threads = 128}
  return
}

func.func @each_thread_fills_its_own() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %own = tile.alloc "own" : !l_4_i32
    %t = tile.thread_id
    %first = arith.cmpi eq, %t, %c0 : i32
    scf.if %first {
      tile.fill %t, %own : !l_4_i32
    }
  } {threads = 128}
  return
}

// -----

!s_64_f32 = memref<64xf32, #tile.scope<shared>>

func.func @divergent_branch() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    %t = tile.thread_id
    %first = arith.cmpi eq, %t, %c0 : i32
    scf.if %first {
      // expected-error @below {{must run this fill together, but threads may disagree on the condition at line}}
      tile.fill %zero, %s : !s_64_f32
    }
  } {threads = 128}
  return
}

// -----

!l_i32 = memref<i32, #tile.scope<local>>
!s_64_f32 = memref<64xf32, #tile.scope<shared>>

// The variable holds a constant, but only some threads assign it.
func.func @divergent_through_a_variable() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    %count = tile.alloc "count" : !l_i32
    tile.store %c1, %count[] : !l_i32
    %t = tile.thread_id
    %first = arith.cmpi eq, %t, %c0 : i32
    scf.if %first {
      tile.store %c2, %count[] : !l_i32
    }
    %stop = tile.load %count[] : !l_i32
    scf.for %k = %c0 to %stop step %c1 : i32 {
      // expected-error @below {{threads may disagree on the loop}}
      tile.fill %zero, %s : !s_64_f32
    }
  } {threads = 128}
  return
}

// -----

!g_1024_f32 = memref<1024xf32, #tile.scope<global>>
!g_64_f32 = memref<64xf32, #tile.scope<global>>
!s_64_f32 = memref<64xf32, #tile.scope<shared>>

func.func @operand_differs(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c1024] strides [%c1] : !g_1024_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    %t = tile.thread_id
    %window = tile.slice %A[%t] dims [0] : !g_1024_f32 to !g_64_f32
    // expected-error @below {{runs this copy together, but its operands may differ between threads}}
    tile.copy %window to %s : !g_64_f32 to !s_64_f32
  } {threads = 128}
  return
}
