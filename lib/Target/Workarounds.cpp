//===- Workarounds.cpp - For the faults of LLVM ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "Workarounds.h"

#include "Remarks.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Scalar/DCE.h"
#include "llvm/Transforms/Scalar/SROA.h"

using namespace llvm;
using namespace tilec;

constexpr unsigned kMaxUnpinnedLoads = 192;

/// LLVM 22 takes `mma.sync` for a pure function of one thread. It would sink
/// one into the branch of the few lanes that use its result, though the whole
/// warp has to run it. This can go once the intrinsics are convergent.
static void keepWarpsTogether(Module &module) {
  for (Function &function : module)
    if (function.getName().starts_with("llvm.nvvm.mma."))
      for (User *user : function.users())
        if (auto *call = dyn_cast<CallBase>(user)) {
          call->setConvergent();
          call->getFunction()->setConvergent();
        }
}

/// An inlined call of C++ may hold a barrier, and MLIR cannot say so.
static void markExternCallsConvergent(Function &function) {
  for (Instruction &instruction : instructions(function))
    if (auto *call = dyn_cast<CallBase>(&instruction))
      if (auto *text = dyn_cast<InlineAsm>(call->getCalledOperand());
          text && text->hasSideEffects() &&
          text->getAsmString().starts_with("// T.call_extern")) {
        call->setConvergent();
        function.setConvergent();
      }
}

static bool extends(Value *value, Type::TypeID from) {
  auto *extension = dyn_cast<FPExtInst>(value);
  return extension &&
         extension->getSrcTy()->getScalarType()->getTypeID() == from;
}

/// LLVM 22 takes f16 to hold whatever has few significant bits, even where it
/// would overflow. It skips f16 between such an integer and a wider float, and
/// computes on extended bf16 in f16 if the result is narrowed to that, or is a
/// remainder. So the optimiser is not shown where such a float comes from.
static void fenceConversions(Function &function) {
  bool extendsHalf = false, mayNarrowToHalf = false;
  for (Instruction &each : instructions(function)) {
    extendsHalf |= extends(&each, Type::HalfTyID);
    mayNarrowToHalf |=
        each.getOpcode() == Instruction::FRem ||
        (isa<FPTruncInst>(each) && each.getType()->getScalarType()->isHalfTy());
  }
  for (Instruction &conversion : instructions(function)) {
    bool isFromWideInteger =
        isa<SIToFPInst, UIToFPInst>(conversion) &&
        conversion.getOperand(0)->getType()->getScalarSizeInBits() > 16;
    if (!(extendsHalf && isFromWideInteger) &&
        !(mayNarrowToHalf && extends(&conversion, Type::BFloatTyID)))
      continue;
    IRBuilder<> builder(conversion.getNextNode());
    Value *fence =
        builder.CreateArithmeticFence(&conversion, conversion.getType());
    conversion.replaceUsesWithIf(
        fence, [&](Use &use) { return use.getUser() != fence; });
  }
}

static void removeFences(Function &function) {
  for (Instruction &instruction : make_early_inc_range(instructions(function)))
    if (auto *call = dyn_cast<IntrinsicInst>(&instruction);
        call && call->getIntrinsicID() == Intrinsic::arithmetic_fence) {
      call->replaceAllUsesWith(call->getArgOperand(0));
      call->eraseFromParent();
    }
}

/// The AMDGPU backend has no remainder for bf16, and the optimiser narrows one
/// of extended operands. A remainder is exact, so f32 gives the same result.
static void widenRemainders(Function &function) {
  for (Instruction &narrow : make_early_inc_range(instructions(function))) {
    Type *type = narrow.getType();
    if (narrow.getOpcode() != Instruction::FRem ||
        !type->getScalarType()->isBFloatTy())
      continue;
    IRBuilder<> builder(&narrow);
    Type *wide = type->getWithNewType(builder.getFloatTy());
    Value *dividend = builder.CreateFPExt(narrow.getOperand(0), wide);
    Value *divisor = builder.CreateFPExt(narrow.getOperand(1), wide);
    narrow.replaceAllUsesWith(
        builder.CreateFPTrunc(builder.CreateFRem(dividend, divisor), type));
    narrow.eraseFromParent();
  }
}

namespace {

/// SROA leaves an `alloca` that has a count, or is in a dead memref descriptor.
/// The AMDGPU backend would make one long vector of it, which costs copies.
struct PromoteFragments : PassInfoMixin<PromoteFragments> {
  PreservedAnalyses run(Function &function, FunctionAnalysisManager &analyses) {
    for (Instruction &instruction : function.getEntryBlock())
      if (auto *slot = dyn_cast<AllocaInst>(&instruction);
          slot && slot->isStaticAlloca()) {
        auto *count = cast<ConstantInt>(slot->getArraySize());
        slot->setAllocatedType(
            ArrayType::get(slot->getAllocatedType(), count->getZExtValue()));
        slot->setOperand(0, ConstantInt::get(count->getType(), 1));
      }
    DCEPass().run(function, analyses);
    SROAPass(SROAOptions::PreserveCFG).run(function, analyses);
    return PreservedAnalyses::none();
  }
};

} // namespace

static SetVector<Instruction *> findGuardedLoads(Function &function) {
  SetVector<Instruction *> results;
  for (BasicBlock &block : function)
    for (PHINode &phi : block.phis())
      if (any_of(phi.incoming_values(), IsaPred<LoadInst>))
        results.insert(&phi);
  return results;
}

namespace {

/// LLVM sinks a computation towards its use, but leaves a guarded load in its
/// branch. A long sum of such loads would then hold all its terms at once, and
/// spill. So where they could fill the registers, what is computed from them
/// gets a use in its own block.
struct PinUsesOfGuardedLoads : PassInfoMixin<PinUsesOfGuardedLoads> {
  PreservedAnalyses run(Function &function, FunctionAnalysisManager &analyses) {
    if (findGuardedLoads(function).size() <= kMaxUnpinnedLoads)
      return PreservedAnalyses::all();
    PromoteFragments().run(function, analyses);

    SetVector<Instruction *> loaded = findGuardedLoads(function);
    for (size_t next = 0; next < loaded.size(); ++next)
      for (User *user : loaded[next]->users())
        loaded.insert(cast<Instruction>(user));
    for (Instruction *value : loaded)
      if (isa<BinaryOperator, SelectInst, IntrinsicInst>(value) &&
          value->getType()->isSingleValueType() &&
          value->isUsedOutsideOfBlock(value->getParent())) {
        remark(*function.getParent(),
               "arithmetic stays next to its guarded loads, because there are "
               "too many of them to keep in registers");
        IRBuilder<>(value->getNextNode())
            .CreateIntrinsic(Intrinsic::fake_use, {value});
      }
    return PreservedAnalyses::none();
  }
};

} // namespace

void tilec::workAroundBeforeOptimizing(Module &module) {
  keepWarpsTogether(module);
  for (Function &function : module) {
    markExternCallsConvergent(function);
    fenceConversions(function);
    returnAfterExits(function);
    if (module.getTargetTriple().isNVPTX())
      freezeVectorLoads(function);
  }
}

void tilec::workAroundWhileOptimizing(PassBuilder &builder, bool isAMD) {
  builder.registerPipelineEarlySimplificationEPCallback(
      [=](ModulePassManager &passes, OptimizationLevel, ThinOrFullLTOPhase) {
        if (isAMD)
          passes.addPass(createModuleToFunctionPassAdaptor(PromoteFragments()));
        passes.addPass(
            createModuleToFunctionPassAdaptor(PinUsesOfGuardedLoads()));
      });
}

void tilec::workAroundAfterOptimizing(Module &module) {
  for (Function &function : module) {
    removeFences(function);
    widenRemainders(function);
    if (module.getTargetTriple().isNVPTX())
      prepareForPTX(function);
  }
}
