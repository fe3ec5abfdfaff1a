// Each part is reported at its own line, and the good ones are still printed.
// RUN: not tile-opt %s --split-input-file 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=ERROR --implicit-check-not=Traceback < %t

// ERROR: errors.mlir:[[@LINE+1]]: error: custom op 'tile.nonsense' is unknown
tile.nonsense

// -----

// CHECK: func.func private @good
func.func private @good()

// -----

func.func @bad(%n: i32) {
  // ERROR: errors.mlir:[[@LINE+1]]: error: {{.*}}threads
  tile.kernel [%bx] in [%n] {
  } {threads = 2048}
  return
}
