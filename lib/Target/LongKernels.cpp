//===- LongKernels.cpp - Keeps LLVM's backends near linear ----------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "LongKernels.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;
using namespace tilec;

constexpr unsigned kMaxShortInstructions = 12'000;
constexpr unsigned kMaxShortChain = 500;
constexpr unsigned kMaxPaths = 1 << 20;
constexpr unsigned kMaxShortBlocks = 2'000;
constexpr unsigned kMaxPromotedBytes = 3'072;
constexpr unsigned kMaxAccessesInBlock = 768;
constexpr unsigned kMaxLiveInBlock = 192;
constexpr unsigned kInstructionsInPart = 256;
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

void tilec::skipExponentialPasses(Module &module,
                                  PassInstrumentationCallbacks &callbacks) {
  if (hasIntegerAbove(module, kMaxPaths, std::plus<unsigned>()))
    callbacks.registerShouldRunOptionalPassCallback([](StringRef pass, Any) {
      return pass != "SCCPPass" && pass != "IPSCCPPass";
    });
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
      hasLongChain(module))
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

static bool isHugeArray(Instruction &instruction) {
  auto *array = dyn_cast<AllocaInst>(&instruction);
  return array && array->getAllocationSize(array->getDataLayout())
                          .value_or(TypeSize::getZero()) > kMaxPromotedBytes;
}

/// Whether it is one of those whose results must stay in registers until a
/// wait.
static bool mayWriteRegistersLate(Instruction &instruction) {
  auto *call = dyn_cast<CallBase>(&instruction);
  if (!call)
    return false;
  Value *callee = call->getCalledOperand();
  auto *assembly = dyn_cast<InlineAsm>(callee);
  StringRef text = assembly ? assembly->getAsmString() : callee->getName();
  return text.contains("wgmma.") || text.contains("tcgen05.");
}

static bool worksInMemory(Function &function) {
  return any_of(instructions(function), isHugeArray) &&
         none_of(instructions(function), mayWriteRegistersLate);
}

static Value *assemble(IRBuilder<> &builder, Type *result, StringRef text,
                       StringRef constraints) {
  return builder.CreateCall(
      InlineAsm::get(FunctionType::get(result, /*isVarArg=*/false), text,
                     constraints, /*hasSideEffects=*/true));
}

/// A number that is never negative, as neither the backend nor ptxas can tell.
static Value *createUnknown(IRBuilder<> &builder, bool isAMD) {
  return assemble(builder, builder.getInt32Ty(),
                  isAMD ? "s_mov_b32 $0, 0" : "mov.b32 $0, %dynamic_smem_size;",
                  isAMD ? "=s" : "=r");
}

void tilec::keepHugeArraysInMemory(Module &module) {
  bool isAMD = module.getTargetTriple().isAMDGPU();
  for (Function &function : make_filter_range(module, worksInMemory))
    for (Instruction &array :
         make_filter_range(instructions(function), isHugeArray)) {
      cast<AllocaInst>(array).setAlignment(Align(16));
      IRBuilder<> builder(array.getNextNode());
      Value *zero = builder.CreateLShr(createUnknown(builder, isAMD), 31);
      Value *hidden =
          builder.CreateInBoundsGEP(builder.getInt128Ty(), &array, zero);
      array.replaceUsesWithIf(
          hidden, [&](Use &use) { return use.getUser() != hidden; });
    }
}

static bool isMfma(const Instruction &instruction) {
  auto *call = dyn_cast<IntrinsicInst>(&instruction);
  return call &&
         call->getCalledFunction()->getName().starts_with("llvm.amdgcn.mfma.");
}

/// Whether many of the values that `block` uses are live at once.
static bool isCrowded(BasicBlock &block) {
  // Attention's loop has hundreds, and a cut would spoil its schedule.
  unsigned most = kMaxLiveInBlock * (any_of(block, isMfma) ? 3 : 1);
  SmallPtrSet<Instruction *, 32> live;
  for (Instruction &instruction : reverse(block)) {
    live.erase(&instruction);
    if (isa<PHINode>(instruction))
      break;
    // A part or a view of a vector needs no register of its own.
    for (Value *operand : instruction.operand_values())
      if (auto *source = dyn_cast<Instruction>(operand);
          source &&
          !isa<ExtractElementInst, ShuffleVectorInst, BitCastInst>(source))
        live.insert(source);
    if (live.size() > most)
      return true;
  }
  return false;
}

void tilec::cutCrowdedBlocks(Module &module) {
  bool isAMD = module.getTargetTriple().isAMDGPU();
  SmallVector<Instruction *> places;
  for (Function &function : module) {
    bool cutsAll = worksInMemory(function);
    for (BasicBlock &block : function)
      if (cutsAll || (isAMD && isCrowded(block)))
        for (auto [number, instruction] : enumerate(
                 make_range(block.getFirstNonPHIOrDbgOrAlloca(), block.end())))
          if ((number + 1) % kInstructionsInPart == 0)
            places.push_back(&instruction);
  }

  // No branch is taken. Each tests another number, or only one would be kept.
  int negative = 0;
  for (Instruction *place : reverse(places)) {
    IRBuilder<> builder(place);
    Value *never = builder.CreateICmpEQ(createUnknown(builder, isAMD),
                                        builder.getInt32(--negative));
    builder.SetInsertPoint(
        SplitBlockAndInsertIfThen(never, place, /*Unreachable=*/false));
    assemble(builder, builder.getVoidTy(), isAMD ? "" : "trap;", "");
  }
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
  alone = std::unique_lock(mutex);
  getCoalescerFlag() = kJoinsOfLargeInterval;
}

CoalescerLimit::~CoalescerLimit() {
  if (alone)
    getCoalescerFlag() = getCoalescerFlag().getDefault().getValue();
}
