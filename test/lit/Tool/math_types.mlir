// RUN: tile-opt %s --target=sm_80 --emit=llvm --split-input-file --verify-diagnostics
// RUN: tile-opt %s --target=gfx942 --emit=llvm --split-input-file --verify-diagnostics

llvm.func @too_wide(%x: f80) -> f80 {
  // expected-error @below {{no target has math.tan for f80}}
  %y = math.tan %x : f80
  llvm.return %y : f80
}

// -----

llvm.func @not_scalar(%x: vector<2xf32>) -> vector<2xf32> {
  // expected-error @below {{no target has math.tan for vector<2xf32>}}
  %y = math.tan %x : vector<2xf32>
  llvm.return %y : vector<2xf32>
}
