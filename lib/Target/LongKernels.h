//===- LongKernels.h - Keeps LLVM's backends near linear --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_LONGKERNELS_H
#define TILEC_LIB_TARGET_LONGKERNELS_H

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/PassInstrumentation.h"

#include <mutex>
#include <shared_mutex>

namespace tilec {

/// While one exists, a long module goes without the backends' passes that gain
/// little and, in LLVM 22, cost at least the square of
///  - its length or its longest chain: straight-line strength reduction, which
///    takes over a minute for 70,000 instructions, and forming memory clauses;
///  - its branches: value numbering, and sinking instructions;
///  - a block's accesses: scheduling again after register allocation.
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

/// Has the optimiser go without
///  - value numbering in a function of thousands of branches, as above;
///  - rotating dozens of pipelines, which puts a branch around each, and a phi
///    for every element of its accumulator;
///  - sparse constant propagation if very many paths lead to one integer, as
///    each `x = x / 2 + (x + 1) / 2` doubles them. That pass sends a loop
///    counter's growing range down every one.
void skipSlowOptimizations(llvm::Module &module,
                           llvm::PassInstrumentationCallbacks &callbacks);

/// While one exists, the register coalescer gives up sooner if `module` has
/// MFMAs in many blocks. Following an accumulator through them all costs far
/// more than their number. The limit is a global flag, and the copies that it
/// leaves would serialise wgmmas, so such a module is compiled alone.
class CoalescerLimit {
public:
  explicit CoalescerLimit(const llvm::Module &module);
  ~CoalescerLimit();

private:
  std::shared_lock<std::shared_mutex> withOthers;
  std::unique_lock<std::shared_mutex> alone;
};

} // namespace tilec

#endif // TILEC_LIB_TARGET_LONGKERNELS_H
