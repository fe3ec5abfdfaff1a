//===- Conversion.h - The native part of the lowering to LLVM -------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_CONVERSION_H
#define TILEC_CONVERSION_H

#include <memory>

namespace mlir {
class DialectRegistry;
class LLVMTypeConverter;
class Pass;
class RewritePatternSet;
} // namespace mlir

namespace tilec {

void populateTileToLLVMPatterns(const mlir::LLVMTypeConverter &converter,
                                mlir::RewritePatternSet &patterns);
void populateNVToLLVMPatterns(const mlir::LLVMTypeConverter &converter,
                              mlir::RewritePatternSet &patterns);

/// Lets `convert-to-llvm` find the patterns above.
void registerConversions(mlir::DialectRegistry &registry);

/// `tile-mma-to-nvvm`: lowers `nvgpu.mma.sync` on f16 and bf16.
std::unique_ptr<mlir::Pass> createLowerMmaPass();

/// `tile-scf-to-cf`: lowers loops and conditionals to branches.
std::unique_ptr<mlir::Pass> createLowerControlFlowPass();

} // namespace tilec

#endif // TILEC_CONVERSION_H
