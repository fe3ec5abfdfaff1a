//===- LongBlocks.cpp - Cuts blocks that are slow to compile --------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "LongBlocks.h"

#include "Calls.h"
#include "Remarks.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;
using namespace tilec;

constexpr unsigned kMaxPromotedBytes = 3'072;
constexpr unsigned kMaxLiveInBlock = 192;
constexpr unsigned kInstructionsInPart = 256;
constexpr unsigned kShufflesInPart = 128;
/// The pass that overlaps gemms waits after this many groups of wgmmas, which
/// leaves a place to cut.
constexpr unsigned kGroupsInPart = 24;

static bool isHugeArray(Instruction &instruction) {
  auto *array = dyn_cast<AllocaInst>(&instruction);
  return array && array->getAllocationSize(array->getDataLayout())
                          .value_or(TypeSize::getZero()) > kMaxPromotedBytes;
}

/// The results of these must stay in registers until a wait.
static bool mayWriteRegistersLate(Instruction &instruction) {
  return calls(instruction, "wgmma.") || calls(instruction, "tcgen05.");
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

/// A number that is never negative, though neither LLVM nor ptxas can tell.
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
      remark(module, "a fragment or local buffer stays in local memory, "
                     "because it takes over " +
                         Twine(kMaxPromotedBytes) + " bytes in each thread");
      cast<AllocaInst>(array).setAlignment(Align(16));
      IRBuilder<> builder(array.getNextNode());
      Value *zero = builder.CreateLShr(createUnknown(builder, isAMD), 31);
      Value *hidden =
          builder.CreateInBoundsGEP(builder.getInt128Ty(), &array, zero);
      array.replaceUsesWithIf(
          hidden, [&](Use &use) { return use.getUser() != hidden; });
    }
}

/// Whether many of the values that `block` uses are live at once. To evict one,
/// AMD's register allocator tries every pair of registers: 800 take a minute.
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

using Places = SmallVector<Instruction *>;

static void findEvenCuts(BasicBlock &block, Places &places) {
  for (auto [number, instruction] :
       enumerate(make_range(block.getFirstNonPHIOrDbgOrAlloca(), block.end())))
    if ((number + 1) % kInstructionsInPart == 0)
      places.push_back(&instruction);
}

/// ptxas 13.0 takes nine seconds over 120 groups of wgmmas in one block. A cut
/// has to come where none is in flight.
static void findCutsInWgmmas(BasicBlock &block, Places &places) {
  unsigned groups = 0;
  for (Instruction &instruction : block) {
    groups += calls(instruction, "llvm.nvvm.wgmma.commit_group.");
    if (groups >= kGroupsInPart &&
        calls(instruction, "wgmma.wait_group.sync.aligned 0;")) {
      places.push_back(instruction.getNextNode());
      groups = 0;
    }
  }
}

/// Before sm_90, ptxas takes over a second for a thousand shuffles in a block.
static void findCutsInShuffles(BasicBlock &block, Places &places) {
  unsigned shuffles = 0;
  for (Instruction &instruction : block)
    if (calls(instruction, "llvm.nvvm.shfl.") &&
        ++shuffles % kShufflesInPart == 0)
      places.push_back(instruction.getNextNode());
}

void tilec::cutLongBlocks(Module &module, StringRef chip) {
  bool isAMD = module.getTargetTriple().isAMDGPU();
  Places places;
  for (Function &function : module) {
    // Vectorising and scheduling compare each pair of a block's accesses.
    bool hasManyAccesses = worksInMemory(function);
    for (BasicBlock &block : function) {
      size_t earlier = places.size();
      StringRef cause;
      if (hasManyAccesses || (isAMD && isCrowded(block))) {
        findEvenCuts(block, places);
        cause = hasManyAccesses ? "accesses to local memory" : "live values";
      } else if (chip.starts_with("sm_8")) {
        findCutsInShuffles(block, places);
        cause = "shuffles";
      } else {
        findCutsInWgmmas(block, places);
        cause = "wgmmas";
      }
      if (places.size() > earlier)
        remark(module, "straight-line code is scheduled in separate parts, "
                       "because it has very many " +
                           cause);
    }
  }

  // Each branch tests another number, or only the first would be kept.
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
