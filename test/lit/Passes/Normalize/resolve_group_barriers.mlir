// RUN: tile-opt %s --tile-resolve-group-barriers | FileCheck %s
// RUN: sed 's/^module/module attributes {tile.options = {barriers = false}}/' %s \
// RUN:   | tile-opt - --tile-resolve-group-barriers | FileCheck %s --check-prefix=OWN

module {

// CHECK-LABEL: @in_every_role
// CHECK-NOT: id =
// OWN-LABEL: @in_every_role
// OWN-COUNT-2: tile.barrier {id = 0 : i64}
func.func @in_every_role(%blocks: i32) {
  tile.kernel [%block] in [%blocks] {
    tile.warp_specialize {
      tile.partition first 0 threads 128 barrier 15 { tile.barrier }
      tile.partition first 128 threads 128 barrier 14 { tile.barrier }
    }
  } {threads = 256}
  return
}

// CHECK-LABEL: @in_one_role
// OWN-LABEL: @in_one_role
// OWN-NOT: id =
func.func @in_one_role(%blocks: i32) {
  tile.kernel [%block] in [%blocks] {
    tile.warp_specialize {
      tile.partition first 0 threads 128 barrier 15 { tile.barrier }
    }
  } {threads = 256}
  return
}

// Only number 1 is private to a group.
// OWN-LABEL: @numbered
// CHECK-LABEL: @numbered
// CHECK: tile.barrier{{( loc.*)?$}}
// CHECK-NEXT: tile.barrier {count = 128 : i64, id = 2 : i64}
// CHECK-NEXT: tile.barrier {count = 256 : i64, id = 3 : i64}
func.func @numbered(%blocks: i32) {
  tile.kernel [%block] in [%blocks] {
    tile.warp_specialize {
      tile.partition first 0 threads 128 barrier 15 {
        tile.barrier {id = 1, count = 128}
        tile.barrier {id = 2, count = 128}
        tile.barrier {id = 3, count = 256}
      }
      tile.partition first 128 threads 128 barrier 14 {
        tile.barrier {id = 2, count = 128}
        tile.barrier_arrive {id = 3, count = 256}
      }
    }
  } {threads = 256}
  return
}

}
