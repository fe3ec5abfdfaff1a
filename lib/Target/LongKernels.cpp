//===- LongKernels.cpp - Keeps LLVM's backends near linear ----------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "LongKernels.h"

#include "Calls.h"
#include "Remarks.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/CommandLine.h"

using namespace llvm;
using namespace tilec;

constexpr unsigned kMaxShortInstructions = 12'000;
constexpr unsigned kMaxShortChain = 500;
constexpr unsigned kMaxPaths = 1 << 20;
constexpr unsigned kMaxShortBlocks = 2'000;
constexpr unsigned kMaxShortPipelines = 64;
constexpr unsigned kMaxAccessesInBlock = 768;
constexpr unsigned kMaxShortBlocksWithMfma = 16;
constexpr unsigned kJoinsOfLargeInterval = 16;

/// Whether some integer measures more than `limit`. `extend` takes the measure
/// of an integer so far, which starts at 1, and that of one of its operands.
static bool hasIntegerAbove(Module &module, unsigned limit,
                            function_ref<unsigned(unsigned, unsigned)> extend) {
  DenseMap<Value *, unsigned> measures;
  for (Function &function : module)
    for (Instruction &instruction : instructions(function)) {
      if (!instruction.getType()->isIntegerTy() || isa<CallBase>(instruction))
        continue;
      unsigned measure = 1;
      for (Value *operand : instruction.operand_values())
        measure = extend(measure, measures.lookup(operand));
      if ((measures[&instruction] = measure) > limit)
        return true;
    }
  return false;
}

static bool hasLongChain(Module &module) {
  return hasIntegerAbove(module, kMaxShortChain, [](unsigned a, unsigned b) {
    return std::max(a, b + 1);
  });
}

static bool hasManyBlocks(const Function &function) {
  return function.size() > kMaxShortBlocks;
}

/// Whether `loop` waits for other threads or for copies, as a pipeline does.
static bool waits(const Loop *loop) { return calls(*loop, "barrier"); }

static bool hasManyPipelines(Function &function) {
  if (function.isDeclaration())
    return false;
  DominatorTree dominators(function);
  LoopInfo info(dominators);
  return count_if(info.getLoopsInPreorder(), waits) > kMaxShortPipelines;
}

static std::string describeSkip(StringRef pass, StringRef cause) {
  return ("LLVM skips " + pass + ", because the kernel has " + cause).str();
}

constexpr StringLiteral kManyBlocks = "thousands of branches";

void tilec::skipSlowOptimizations(Module &module,
                                  PassInstrumentationCallbacks &callbacks) {
  callbacks.registerShouldRunOptionalPassCallback([&module](StringRef pass,
                                                            Any unit) {
    if (pass != "GVNPass" || !hasManyBlocks(*any_cast<const Function *>(unit)))
      return true;
    remark(module, describeSkip("value numbering", kManyBlocks));
    return false;
  });
  if (any_of(module, hasManyPipelines)) {
    remark(module,
           describeSkip("loop rotation", "dozens of loops with barriers"));
    callbacks.registerShouldRunOptionalPassCallback([](StringRef pass,
                                                       Any unit) {
      return pass != "LoopRotatePass" || !waits(any_cast<const Loop *>(unit));
    });
  }
  if (hasIntegerAbove(module, kMaxPaths, std::plus<unsigned>())) {
    remark(module,
           describeSkip("sparse constant propagation",
                        "a deep integer expression that reuses its steps"));
    callbacks.registerShouldRunOptionalPassCallback([](StringRef pass, Any) {
      return pass != "SCCPPass" && pass != "IPSCCPPass";
    });
  }
}

static bool hasBlockOfManyAccesses(Function &function) {
  return any_of(function, [](BasicBlock &block) {
    return count_if(block, std::mem_fn(&Instruction::mayReadOrWriteMemory)) >
           kMaxAccessesInBlock;
  });
}

QuadraticPassGate::QuadraticPassGate(Module &module) : module(module) {
  if (module.getInstructionCount() > kMaxShortInstructions ||
      hasLongChain(module)) {
    StringRef cause =
        "very many instructions, or a long chain of integer operations";
    skipped["slsr"] = describeSkip("strength reduction", cause);
    skipped["si-form-memory-clauses"] =
        describeSkip("forming memory clauses", cause);
  }
  if (any_of(module, hasManyBlocks)) {
    skipped["gvn"] = describeSkip("value numbering", kManyBlocks);
    skipped["machine-sink"] = describeSkip("sinking instructions", kManyBlocks);
  }
  if (any_of(module, hasBlockOfManyAccesses))
    skipped["postmisched"] =
        describeSkip("scheduling after register allocation",
                     "hundreds of memory accesses in one basic block");
  module.getContext().setOptPassGate(*this);
}

bool QuadraticPassGate::shouldRunPass(StringRef pass, StringRef) const {
  auto found = skipped.find(pass);
  if (found == skipped.end())
    return true;
  remark(module, found->second);
  return false;
}

QuadraticPassGate::~QuadraticPassGate() {
  module.getContext().setOptPassGate(getGlobalPassGate());
}

static size_t countBlocksWithMfma(const Module &module) {
  size_t count = 0;
  for (const Function &function : module)
    for (const BasicBlock &block : function)
      count += any_of(block, isMfma);
  return count;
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
  remark(module, "LLVM coalesces fewer register copies, because the kernel has "
                 "MFMAs in many basic blocks");
  alone = std::unique_lock(mutex);
  getCoalescerFlag() = kJoinsOfLargeInterval;
}

CoalescerLimit::~CoalescerLimit() {
  if (alone)
    getCoalescerFlag() = getCoalescerFlag().getDefault().getValue();
}
