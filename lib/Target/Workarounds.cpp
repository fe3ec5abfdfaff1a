//===- Workarounds.cpp - For the faults of LLVM and ptxas -----------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "Workarounds.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Scalar/DCE.h"
#include "llvm/Transforms/Scalar/SROA.h"

using namespace llvm;
using namespace tilec;

constexpr unsigned kMaxUnpinnedLoads = 192;
constexpr unsigned kMaxUnrollableLoops = 32;
/// overlap_gemms.py waits after as many, which leaves a place to cut.
constexpr unsigned kMaxGroupsInBlock = 24;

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

static bool isAssembly(Instruction &instruction, StringRef text) {
  auto *call = dyn_cast<CallBase>(&instruction);
  auto *assembly =
      call ? dyn_cast<InlineAsm>(call->getCalledOperand()) : nullptr;
  return assembly && assembly->getAsmString().contains(text);
}

/// When ptxas 12.9 to 13.2 unroll a loop, they lose sight of what its wgmmas
/// write, and reuse an earlier iteration's results. And unrolling many loops
/// costs the square of their number. In both cases the loops that LLVM has left
/// get `.pragma "nounroll"`.
static void keepLoopsRolled(Function &function) {
  if (function.isDeclaration())
    return;
  DominatorTree dominators(function);
  LoopInfo info(dominators);
  auto hasWgmma = [](BasicBlock *block) {
    return any_of(*block, [](Instruction &instruction) {
      return isAssembly(instruction, "wgmma.mma_async");
    });
  };
  SmallVector<Loop *, 4> loops = info.getLoopsInPreorder();
  for (Loop *loop : loops)
    if (loops.size() > kMaxUnrollableLoops || any_of(loop->blocks(), hasWgmma))
      loop->setLoopAlreadyUnrolled();
}

/// ptxas 13.0 takes nine seconds over 120 groups of wgmmas in one basic block.
/// So a long block is cut, where none is in flight, by a branch that is never
/// taken: no size of shared memory is negative. Each tests another size, or
/// ptxas would keep only the first.
static void cutLongBlocks(Function &function) {
  int cuts = 0;
  for (BasicBlock &block : function) {
    unsigned groups = 0;
    for (Instruction &instruction : block) {
      if (auto *call = dyn_cast<IntrinsicInst>(&instruction))
        groups += call->getIntrinsicID() ==
                  Intrinsic::nvvm_wgmma_commit_group_sync_aligned;
      if (groups < kMaxGroupsInBlock ||
          !isAssembly(instruction, "wgmma.wait_group.sync.aligned 0;"))
        continue;
      groups = 0;
      IRBuilder<> builder(instruction.getNextNode());
      auto *type = FunctionType::get(builder.getVoidTy(), builder.getInt32Ty(),
                                     /*isVarArg=*/false);
      builder.CreateCall(
          InlineAsm::get(type,
                         "{ .reg .pred never; .reg .b32 size; "
                         "mov.b32 size, %dynamic_smem_size; "
                         "setp.eq.b32 never, size, $0; @never trap; }",
                         "n", /*hasSideEffects=*/true),
          ConstantInt::getSigned(builder.getInt32Ty(), --cuts));
    }
  }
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
          value->isUsedOutsideOfBlock(value->getParent()))
        IRBuilder<>(value->getNextNode())
            .CreateIntrinsic(Intrinsic::fake_use, {value});
    return PreservedAnalyses::none();
  }
};

} // namespace

void tilec::workAroundBeforeOptimizing(Module &module) {
  keepWarpsTogether(module);
  for (Function &function : module)
    fenceConversions(function);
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
    if (module.getTargetTriple().isNVPTX()) {
      keepLoopsRolled(function);
      cutLongBlocks(function);
      negateMinimaWithOne(function);
      maskWideShifts(function);
      selectSignedBooleans(function);
    }
  }
}
