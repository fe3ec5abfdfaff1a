//===- LongKernels.cpp - Keeps LLVM's backends near linear ----------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "LongKernels.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Support/CommandLine.h"

using namespace llvm;
using namespace tilec;

constexpr unsigned kMaxShortInstructions = 12'000;
constexpr unsigned kMaxShortChain = 500;
constexpr unsigned kMaxShortBlocks = 2'000;
constexpr unsigned kMaxAccessesInBlock = 768;
constexpr unsigned kMaxShortBlocksWithMfma = 16;
constexpr unsigned kJoinsOfLargeInterval = 16;

/// Whether some integer is the end of a long chain of computations.
static bool hasLongChain(Function &function) {
  DenseMap<Value *, unsigned> lengths;
  for (Instruction &instruction : instructions(function)) {
    if (!instruction.getType()->isIntegerTy() || isa<CallBase>(instruction))
      continue;
    unsigned length = 0;
    for (Value *operand : instruction.operand_values())
      length = std::max(length, lengths.lookup(operand));
    if ((lengths[&instruction] = length + 1) > kMaxShortChain)
      return true;
  }
  return false;
}

static bool hasBlockOfManyAccesses(Function &function) {
  return any_of(function, [](BasicBlock &block) {
    return count_if(block, std::mem_fn(&Instruction::mayReadOrWriteMemory)) >
           kMaxAccessesInBlock;
  });
}

QuadraticPassGate::QuadraticPassGate(Module &module)
    : context(module.getContext()) {
  if (module.getInstructionCount() > kMaxShortInstructions ||
      any_of(module, hasLongChain))
    skipped = {"slsr", "si-form-memory-clauses"};
  if (any_of(module, [](Function &f) { return f.size() > kMaxShortBlocks; }))
    skipped.push_back("gvn");
  if (any_of(module, hasBlockOfManyAccesses))
    skipped.push_back("postmisched");
  context.setOptPassGate(*this);
}

QuadraticPassGate::~QuadraticPassGate() {
  context.setOptPassGate(getGlobalPassGate());
}

static size_t countBlocksWithMfma(const Module &module) {
  SmallPtrSet<const BasicBlock *, 8> blocks;
  for (const Function &function : module)
    if (function.getName().starts_with("llvm.amdgcn.mfma."))
      for (const User *user : function.users())
        blocks.insert(cast<Instruction>(user)->getParent());
  return blocks.size();
}

static cl::opt<unsigned> &getCoalescerFlag() {
  return *static_cast<cl::opt<unsigned> *>(
      cl::getRegisteredOptions().lookup("large-interval-freq-threshold"));
}

CoalescerLimit::CoalescerLimit(const Module &module) {
  static std::shared_mutex mutex;
  if (countBlocksWithMfma(module) <= kMaxShortBlocksWithMfma) {
    withOthers = std::shared_lock(mutex);
    return;
  }
  alone = std::unique_lock(mutex);
  getCoalescerFlag() = kJoinsOfLargeInterval;
}

CoalescerLimit::~CoalescerLimit() {
  if (alone)
    getCoalescerFlag() = getCoalescerFlag().getDefault().getValue();
}
