//===- Emit.cpp - From LLVM IR to GPU assembly ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Target/Emit.h"

#include "FatalErrors.h"
#include "LongBlocks.h"
#include "LongKernels.h"
#include "Workarounds.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace llvm;
using namespace tilec;

namespace {

/// Collects a context's errors, and the messages of `tilec::remark`. By default
/// LLVM prints the first error and exits.
class DiagnosticCollector : public DiagnosticHandler {
public:
  explicit DiagnosticCollector(std::vector<std::string> &remarks)
      : remarks(remarks) {}

  bool handleDiagnostics(const DiagnosticInfo &info) override {
    if (auto *generic = dyn_cast<DiagnosticInfoGeneric>(&info);
        generic && info.getSeverity() == DS_Remark) {
      if (std::string text = generic->getMsgStr().str();
          !is_contained(remarks, text))
        remarks.push_back(std::move(text));
      return true;
    }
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
  std::vector<std::string> &remarks;
};

} // namespace

/// Links the definitions that `module` needs from the bitcode file at `path`,
/// with internal linkage so that none outlives inlining.
static Error linkLibrary(Module &module, StringRef path,
                         const DiagnosticCollector &errors) {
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

static void optimize(Module &module, TargetMachine &machine) {
  // Layouts have already decided what is a vector. The vectorisers would pack
  // f32 accumulators into register pairs, which ptxas has to unpack between
  // asynchronous matrix instructions.
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = false;
  tuning.LoopInterleaving = false;
  tuning.SLPVectorization = false;

  PassInstrumentationCallbacks callbacks;
  skipSlowOptimizations(module, callbacks);

  // The builder adds the machine's own passes, such as NVVMReflect.
  PassBuilder builder(&machine, tuning, std::nullopt, &callbacks);
  workAroundWhileOptimizing(builder, module.getTargetTriple().isAMDGPU());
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

static Expected<std::string> generateAssembly(Module &module,
                                              TargetMachine &machine) {
  SmallString<0> assembly;
  raw_svector_ostream stream(assembly);
  QuadraticPassGate gate(module);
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
                     const DiagnosticCollector &errors, Emission &result) {
  Module &module = *input.module;
  for (StringRef path : libraries)
    if (Error error = linkLibrary(module, path, errors))
      return error;

  workAroundBeforeOptimizing(module);
  keepHugeArraysInMemory(module);
  optimize(module, *input.machine);
  workAroundAfterOptimizing(module);
  cutLongBlocks(module, input.machine->getTargetCPU());
  raw_string_ostream(result.llvmIR) << module;

  if (Error error =
          generateAssembly(module, *input.machine).moveInto(result.assembly))
    return error;
  return errors.check();
}

Expected<Emission> tilec::emit(TranslatedModule input,
                               ArrayRef<std::string> libraries) {
  Emission result;
  auto handler = std::make_unique<DiagnosticCollector>(result.remarks);
  const DiagnosticCollector &errors = *handler;
  input.context->setDiagnosticHandler(std::move(handler),
                                      /*RespectFilters=*/true);

  CoalescerLimit limit(*input.module);
  if (Error error = catchFatalErrors(
          [&] { return compile(std::move(input), libraries, errors, result); }))
    return error;
  return result;
}
