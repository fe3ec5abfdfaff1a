//===- Emit.h - From the LLVM dialect to GPU assembly -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//
//
// Emission takes two steps because only the first, which is short, touches the
// MLIR context. The second can run beside any other work.
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_TARGET_EMIT_H
#define TILEC_TARGET_EMIT_H

#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"
#include "llvm/Target/TargetMachine.h"

#include <memory>
#include <string>
#include <vector>

namespace mlir {
class Operation;
} // namespace mlir

namespace tilec {

/// A GPU in LLVM's terms, such as {"nvptx64-nvidia-cuda", "sm_90a", "+ptx84"}.
struct TargetSpec {
  std::string triple;
  std::string cpu;
  std::string features;
};

/// An LLVM module, with the context and the machine that it belongs to.
struct TranslatedModule {
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::LLVMContext> context;
  std::unique_ptr<llvm::Module> module;
};

struct Emission {
  /// The module after linking and optimisation.
  std::string llvmIR;
  std::string assembly;
  /// Each way in which the module's size changed how it was optimised.
  std::vector<std::string> remarks;
};

/// Translates `module`, which must be in the LLVM dialect, to LLVM IR for
/// `target`. Leaves `module` as it is.
llvm::Expected<TranslatedModule> translate(mlir::Operation *module,
                                           const TargetSpec &target);

/// Links the functions that `input` needs from the bitcode files `libraries`,
/// optimises at O3 and generates assembly. Errors that LLVM regards as fatal,
/// such as an instruction that the GPU lacks, are returned like any other.
llvm::Expected<Emission> emit(TranslatedModule input,
                              llvm::ArrayRef<std::string> libraries);

} // namespace tilec

#endif // TILEC_TARGET_EMIT_H
