//===- Registration.h - The dialects and passes of tilec --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_REGISTRATION_H
#define TILEC_REGISTRATION_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace tilec {

/// Adds every dialect that a kernel passes through to `registry`, with its
/// conversion to the LLVM dialect or its translation to LLVM IR.
void registerDialects(mlir::DialectRegistry &registry);

/// Makes the upstream passes that tilec runs available to pipeline strings.
void registerPasses();

} // namespace tilec

#endif // TILEC_REGISTRATION_H
