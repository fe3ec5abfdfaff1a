//===- LongKernels.h - Keeps LLVM's backends near linear --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_LONGKERNELS_H
#define TILEC_LIB_TARGET_LONGKERNELS_H

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/PassInstrumentation.h"

#include <mutex>
#include <shared_mutex>

namespace tilec {

/// While an instance exists, the backend skips those passes that gain little on
/// a long module, and whose time in LLVM 22 is at least quadratic in
///  - its instructions, or its longest chain of integer operations:
///    straight-line strength reduction, which takes over a minute for 70,000
///    instructions, and forming memory clauses;
///  - its basic blocks: GVN and machine sinking;
///  - the memory accesses in one block: scheduling after register allocation.
class QuadraticPassGate : public llvm::OptPassGate {
public:
  explicit QuadraticPassGate(llvm::Module &module);
  ~QuadraticPassGate() override;

  bool isEnabled() const override { return !skipped.empty(); }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef) const override;

private:
  llvm::Module &module;
  /// The remark to make for each pass that is skipped.
  llvm::StringMap<std::string> skipped;
};

/// Makes the optimiser skip
///  - GVN in a function with thousands of basic blocks, as above;
///  - loop rotation of pipelined loops, if there are dozens. It would put a
///    branch around each, with a phi for every element of its accumulator;
///  - SCCP if very many paths of operands lead to one integer. Each step such
///    as `x = x / 2 + (x + 1) / 2` doubles the paths, and SCCP sends a loop
///    counter's growing range down every one.
void skipSlowOptimizations(llvm::Module &module,
                           llvm::PassInstrumentationCallbacks &callbacks);

/// While an instance exists, the register coalescer gives up sooner if `module`
/// has MFMAs in many blocks. Following an accumulator through them all costs
/// far more than their number. The limit is a global flag, and the copies that
/// it leaves would serialise wgmmas, so such a module is compiled alone.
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
