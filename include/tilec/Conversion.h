//===- Conversion.h - Lowering of thin ops to LLVM ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_CONVERSION_H
#define TILEC_CONVERSION_H

namespace mlir {
class DialectRegistry;
class LLVMTypeConverter;
class RewritePatternSet;
} // namespace mlir

namespace tilec {

void populateTileToLLVMPatterns(const mlir::LLVMTypeConverter &converter,
                                mlir::RewritePatternSet &patterns);
void populateNVToLLVMPatterns(const mlir::LLVMTypeConverter &converter,
                              mlir::RewritePatternSet &patterns);

/// Lets `convert-to-llvm` find the patterns above.
void registerConversions(mlir::DialectRegistry &registry);

/// Lets `convert-to-llvm` lower `nvgpu.mma.sync` on bf16.
void registerNVGPUConversion(mlir::DialectRegistry &registry);

} // namespace tilec

#endif // TILEC_CONVERSION_H
