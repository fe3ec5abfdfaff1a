//===- Workarounds.h - For the faults of LLVM and ptxas ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_WORKAROUNDS_H
#define TILEC_LIB_TARGET_WORKAROUNDS_H

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/IR/OptBisect.h"

namespace llvm {
class LLVMContext;
class Module;
class PassBuilder;
} // namespace llvm

namespace tilec {

void workAroundBeforeOptimizing(llvm::Module &module);
void workAroundWhileOptimizing(llvm::PassBuilder &builder);
void workAroundAfterOptimizing(llvm::Module &module);

/// While one exists, a long module goes without the backends' passes that gain
/// little and are quadratic in LLVM 22. Straight-line strength reduction takes
/// over a minute for 70,000 instructions. Value numbering, which the optimiser
/// has already done, grows with the square of the branches.
class QuadraticPassGate : public llvm::OptPassGate {
public:
  explicit QuadraticPassGate(llvm::Module &module);
  ~QuadraticPassGate() override;

  bool isEnabled() const override { return !skipped.empty(); }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef) const override {
    return !llvm::is_contained(skipped, pass);
  }

private:
  llvm::LLVMContext &context;
  llvm::SmallVector<llvm::StringRef> skipped;
};

} // namespace tilec

#endif // TILEC_LIB_TARGET_WORKAROUNDS_H
