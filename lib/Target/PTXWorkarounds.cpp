//===- PTXWorkarounds.cpp - For the faults of NVPTX and ptxas -------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "Workarounds.h"

#include "Calls.h"
#include "Remarks.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Support/NVPTXAddrSpace.h"

using namespace llvm;
using namespace tilec;

constexpr unsigned kMaxUnrollableLoops = 32;

/// When ptxas 12.9 to 13.2 unroll a loop, they lose sight of what its wgmmas
/// write, and reuse an earlier iteration's results. And unrolling many loops
/// costs the square of their number. In both cases the loops that LLVM has left
/// get `.pragma "nounroll"`.
static void keepLoopsRolled(Function &function) {
  if (function.isDeclaration())
    return;
  DominatorTree dominators(function);
  LoopInfo info(dominators);
  SmallVector<Loop *, 4> loops = info.getLoopsInPreorder();
  bool hasManyLoops = loops.size() > kMaxUnrollableLoops;
  if (hasManyLoops)
    remark(*function.getParent(),
           "ptxas unrolls no loop, because the kernel has over " +
               Twine(kMaxUnrollableLoops) + " loops");
  for (Loop *loop : loops)
    if (hasManyLoops || calls(*loop, "wgmma.mma_async"))
      loop->setLoopAlreadyUnrolled();
}

/// ptxas 13.0 saturates for `max(min(x, 1), 0)`, which takes NaN to 0 and not
/// to 1. It does not see through negations. In the other order, it is right.
static void negateMinimaWithOne(Function &function) {
  using namespace PatternMatch;
  for (Instruction &minimum : make_early_inc_range(instructions(function))) {
    Value *operand;
    if (!match(&minimum, m_FMinNum(m_Value(operand), m_FPOne())) ||
        match(operand, m_FMaxNum(m_Value(), m_AnyZeroFP())))
      continue;
    IRBuilder<> builder(&minimum);
    Value *maximum = builder.CreateMaxNum(
        builder.CreateFNeg(operand), ConstantFP::get(minimum.getType(), -1));
    minimum.replaceAllUsesWith(builder.CreateFNeg(maximum));
    minimum.eraseFromParent();
  }
}

/// The NVPTX backend drops a guard against long shifts, and relies on PTX's
/// own. But that sees only 32 bits of the count. It keeps the guard of a shift
/// whose count is masked.
static void maskWideShifts(Function &function) {
  for (Instruction &shift : instructions(function))
    if (shift.isLogicalShift() && shift.getType()->isIntOrIntVectorTy(64) &&
        !isa<Constant>(shift.getOperand(1)) &&
        any_of(shift.users(), IsaPred<SelectInst>))
      shift.setOperand(1,
                       IRBuilder<>(&shift).CreateAnd(shift.getOperand(1), 63));
}

/// The NVPTX backend converts a signed `true` to bf16 as 1, and not as -1.
static void selectSignedBooleans(Function &function) {
  for (Instruction &conversion : make_early_inc_range(instructions(function))) {
    if (!isa<SIToFPInst>(conversion) ||
        !conversion.getOperand(0)->getType()->isIntOrIntVectorTy(1))
      continue;
    Type *type = conversion.getType();
    conversion.replaceAllUsesWith(IRBuilder<>(&conversion)
                                      .CreateSelect(conversion.getOperand(0),
                                                    ConstantFP::get(type, -1),
                                                    ConstantFP::get(type, 0)));
    conversion.eraseFromParent();
  }
}

/// The NVPTX backend counts the leading zeros of 64 bits in a node of 32. It
/// then folds `clz(x) >> 5` as though `x` had 32 too.
static void hideWideCounts(Function &function) {
  using namespace PatternMatch;
  for (Instruction &count : make_early_inc_range(instructions(function))) {
    Value *operand;
    if (!count.getType()->isIntegerTy(64) ||
        !match(&count, m_Intrinsic<Intrinsic::ctlz>(m_Value(operand))))
      continue;
    IRBuilder<> builder(&count);
    auto *type = FunctionType::get(builder.getInt32Ty(), count.getType(),
                                   /*isVarArg=*/false);
    Value *narrow =
        builder.CreateCall(InlineAsm::get(type, "clz.b64 $0, $1;", "=r,l",
                                          /*hasSideEffects=*/false),
                           operand);
    count.replaceAllUsesWith(builder.CreateZExt(narrow, count.getType()));
    count.eraseFromParent();
  }
}

/// LLVM 22 splits a load of a vector whose elements are only extracted, and
/// joins the loads again only if they have no gaps. It leaves a frozen one.
void tilec::freezeVectorLoads(Function &function) {
  for (Instruction &instruction : instructions(function))
    if (auto *load = dyn_cast<LoadInst>(&instruction);
        load && load->getType()->isVectorTy() &&
        load->getPointerAddressSpace() == NVPTXAS::ADDRESS_SPACE_GLOBAL) {
      Value *frozen = IRBuilder<>(load->getNextNode()).CreateFreeze(load);
      load->replaceUsesWithIf(
          frozen, [&](Use &use) { return use.getUser() != frozen; });
    }
}

/// The backend would not see through those to the registers that a load fills.
static void thawVectorLoads(Function &function) {
  for (Instruction &frozen : make_early_inc_range(instructions(function)))
    if (isa<FreezeInst>(frozen) && frozen.getType()->isVectorTy() &&
        isa<LoadInst>(frozen.getOperand(0))) {
      frozen.replaceAllUsesWith(frozen.getOperand(0));
      frozen.eraseFromParent();
    }
}

/// ptxas 13.0 takes two instructions to widen the bf16 in the upper half of a
/// register. Clearing the lower half gives the same bits in one.
static void maskUpperHalves(Function &function) {
  using namespace PatternMatch;
  for (Instruction &widened : make_early_inc_range(instructions(function))) {
    Value *vector;
    uint64_t lane;
    if (!widened.getType()->isFloatTy() ||
        !match(&widened,
               m_FPExt(m_ExtractElt(m_Value(vector), m_ConstantInt(lane)))))
      continue;
    auto *type = cast<FixedVectorType>(vector->getType());
    unsigned lanes = type->getNumElements();
    if (!type->getElementType()->isBFloatTy() || lanes % 2 || lane % 2 == 0)
      continue;
    IRBuilder<> builder(&widened);
    Value *words = builder.CreateBitCast(
        vector, FixedVectorType::get(builder.getInt32Ty(), lanes / 2));
    Value *word = builder.CreateExtractElement(words, lane / 2);
    widened.replaceAllUsesWith(builder.CreateBitCast(
        builder.CreateAnd(word, 0xFFFF0000), widened.getType()));
    widened.eraseFromParent();
  }
}

/// ptxas loses a sign in a chain of signed minima or maxima, and guarding
/// against that costs each an instruction. Unsigned ones need no guard.
static void dropSignsOfExtremes(Function &function) {
  SmallPtrSet<Value *, 16> unsignedExtremes;
  auto isNonNegative = [&](Value *value) {
    return unsignedExtremes.contains(value) ||
           isKnownNonNegative(value, function.getDataLayout());
  };
  for (Instruction &instruction : instructions(function)) {
    auto *extreme = dyn_cast<MinMaxIntrinsic>(&instruction);
    if (!extreme || !extreme->isSigned() ||
        !all_of(extreme->args(), isNonNegative))
      continue;
    bool isMinimum = extreme->getIntrinsicID() == Intrinsic::smin;
    extreme->setCalledFunction(Intrinsic::getOrInsertDeclaration(
        function.getParent(), isMinimum ? Intrinsic::umin : Intrinsic::umax,
        extreme->getType()));
    unsignedExtremes.insert(extreme);
  }
}

/// LLVM takes `llvm.nvvm.exit` for a trap, after which no one reads memory. So
/// it drops stores on the way there, or leaves a loop before its first
/// iteration. A return keeps them, and the instruction still ends the thread
/// where it is.
void tilec::returnAfterExits(Function &function) {
  SmallVector<CallInst *> exits;
  for (Instruction &instruction : instructions(function))
    if (auto *call = dyn_cast<IntrinsicInst>(&instruction);
        call && call->getIntrinsicID() == Intrinsic::nvvm_exit)
      exits.push_back(call);
  for (CallInst *exit : exits) {
    BasicBlock *block = exit->getParent();
    DebugLoc location = exit->getDebugLoc();
    block->splitBasicBlock(exit);
    exit->eraseFromParent();
    block->getTerminator()->eraseFromParent();
    IRBuilder<> builder(block);
    builder.SetCurrentDebugLocation(location);
    builder.CreateCall(InlineAsm::get(
        FunctionType::get(builder.getVoidTy(), /*isVarArg=*/false), "exit;",
        "~{memory}", /*hasSideEffects=*/true));
    builder.CreateRetVoid();
  }
}

void tilec::prepareForPTX(Function &function) {
  keepLoopsRolled(function);
  negateMinimaWithOne(function);
  maskWideShifts(function);
  selectSignedBooleans(function);
  hideWideCounts(function);
  thawVectorLoads(function);
  maskUpperHalves(function);
  dropSignsOfExtremes(function);
}
