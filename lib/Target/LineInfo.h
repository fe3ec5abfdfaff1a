//===- LineInfo.h - Source lines for profilers and sanitizers ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_LINEINFO_H
#define TILEC_LIB_TARGET_LINEINFO_H

namespace mlir {
class Operation;
} // namespace mlir

namespace tilec {

/// Gives the functions of `module`, which must be in the LLVM dialect, the
/// debug scopes without which translation drops their locations. The assembly
/// then has `.file` and `.loc` directives, and no other debug information.
void addLineInfo(mlir::Operation *module);

} // namespace tilec

#endif // TILEC_LIB_TARGET_LINEINFO_H
