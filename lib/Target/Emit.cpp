//===- Emit.cpp - From LLVM IR to GPU assembly ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Target/Emit.h"

#include "FatalErrors.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace llvm;
using namespace tilec;

namespace {

/// Collects a context's errors. By default LLVM prints the first and exits.
class ErrorCollector : public DiagnosticHandler {
public:
  bool handleDiagnostics(const DiagnosticInfo &info) override {
    if (info.getSeverity() != DS_Error)
      return false;
    raw_string_ostream stream(messages);
    DiagnosticPrinterRawOStream printer(stream);
    info.print(printer);
    stream << '\n';
    return true;
  }

  /// Fails with the errors so far, if there are any.
  Error check() const {
    if (messages.empty())
      return Error::success();
    return createStringError(StringRef(messages).rtrim());
  }

private:
  std::string messages;
};

} // namespace

/// Links the definitions that `module` needs from the bitcode file at `path`,
/// with internal linkage so that none outlives inlining.
static Error linkLibrary(Module &module, StringRef path,
                         const ErrorCollector &errors) {
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> library =
      getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    return createStringError("cannot read " + path + ": " +
                             diagnostic.getMessage());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());

  auto internalize = [](Module &linked, const StringSet<> &imported) {
    internalizeModule(linked, [&](const GlobalValue &value) {
      return !imported.contains(value.getName());
    });
  };
  if (Linker::linkModules(module, std::move(library), Linker::LinkOnlyNeeded,
                          internalize))
    return joinErrors(createStringError("cannot link " + path), errors.check());
  return Error::success();
}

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

/// LLVM 22 skips f16 between an integer and a wider float if the integer has
/// few significant bits, even where f16 would overflow. So the optimiser is not
/// shown where such a float comes from.
static void fenceConversions(Function &function) {
  auto extendsHalf = [](Instruction &instruction) {
    auto *extension = dyn_cast<FPExtInst>(&instruction);
    return extension && extension->getSrcTy()->getScalarType()->isHalfTy();
  };
  if (none_of(instructions(function), extendsHalf))
    return;
  for (Instruction &conversion : instructions(function)) {
    if (!isa<SIToFPInst, UIToFPInst>(conversion) ||
        conversion.getOperand(0)->getType()->getScalarSizeInBits() <= 16)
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

static void optimize(Module &module, TargetMachine &machine) {
  // Layouts have already decided what is a vector. The vectorisers would pack
  // f32 accumulators into register pairs, which ptxas has to unpack between
  // asynchronous matrix instructions.
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = false;
  tuning.LoopInterleaving = false;
  tuning.SLPVectorization = false;

  // The builder adds the machine's own passes, such as NVVMReflect.
  PassBuilder builder(&machine, tuning);
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager sccs;
  ModuleAnalysisManager modules;
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(sccs);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, sccs, modules);
  builder.buildPerModuleDefaultPipeline(OptimizationLevel::O3)
      .run(module, modules);
}

/// When ptxas 12.9 to 13.2 unroll a loop, they lose sight of what its wgmmas
/// write, and reuse an earlier iteration's results. So the loops that LLVM has
/// left get `.pragma "nounroll"`.
static void keepWgmmaLoopsRolled(Function &function) {
  if (function.isDeclaration())
    return;
  DominatorTree dominators(function);
  LoopInfo loops(dominators);
  auto isWgmma = [](Instruction &instruction) {
    auto *call = dyn_cast<CallBase>(&instruction);
    auto *assembly =
        call ? dyn_cast<InlineAsm>(call->getCalledOperand()) : nullptr;
    return assembly && assembly->getAsmString().contains("wgmma.mma_async");
  };
  for (Loop *loop : loops.getLoopsInPreorder())
    if (any_of(loop->blocks(),
               [&](BasicBlock *block) { return any_of(*block, isWgmma); }))
      loop->setLoopAlreadyUnrolled();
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

static Expected<std::string> generateAssembly(Module &module,
                                              TargetMachine &machine) {
  SmallString<0> assembly;
  raw_svector_ostream stream(assembly);
  {
    // The printer flushes when the pass manager destroys it.
    legacy::PassManager passes;
    passes.add(new TargetLibraryInfoWrapperPass(module.getTargetTriple()));
    if (machine.addPassesToEmitFile(passes, stream, /*DwoOut=*/nullptr,
                                    CodeGenFileType::AssemblyFile))
      return createStringError("the backend cannot emit assembly");
    passes.run(module);
  }
  return std::string(assembly);
}

static Error compile(TranslatedModule input, ArrayRef<std::string> libraries,
                     Emission &result) {
  auto handler = std::make_unique<ErrorCollector>();
  const ErrorCollector &errors = *handler;
  input.context->setDiagnosticHandler(std::move(handler),
                                      /*RespectFilters=*/true);

  Module &module = *input.module;
  for (StringRef path : libraries)
    if (Error error = linkLibrary(module, path, errors))
      return error;

  keepWarpsTogether(module);
  for (Function &function : module)
    fenceConversions(function);
  optimize(module, *input.machine);
  for (Function &function : module) {
    removeFences(function);
    keepWgmmaLoopsRolled(function);
    widenRemainders(function);
  }
  raw_string_ostream(result.llvmIR) << module;

  if (Error error =
          generateAssembly(module, *input.machine).moveInto(result.assembly))
    return error;
  return errors.check();
}

Expected<Emission> tilec::emit(TranslatedModule input,
                               ArrayRef<std::string> libraries) {
  Emission result;
  if (Error error = catchFatalErrors(
          [&] { return compile(std::move(input), libraries, result); }))
    return error;
  return result;
}
