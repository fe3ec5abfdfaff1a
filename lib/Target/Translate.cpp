//===- Translate.cpp - From the LLVM dialect to LLVM IR -------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Target/Emit.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace tilec;

static void initializeBackends() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();

  // A 32-bit pointer to shared memory takes one register instead of two. The
  // backend offers this only as a flag; our copy of LLVM is private, so setting
  // it affects nobody else.
  const char *flags[] = {"tilec", "-nvptx-short-ptr"};
  llvm::cl::ParseCommandLineOptions(std::size(flags), flags);
}

static llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
createTargetMachine(const TargetSpec &spec) {
  static std::once_flag initialized;
  std::call_once(initialized, initializeBackends);

  llvm::Triple triple(spec.triple);
  std::string unused;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, unused);
  if (!target)
    return llvm::createStringError("no backend for the triple '" + spec.triple +
                                   "'");

  // LLVM would only warn, and generate code for its oldest GPU.
  std::unique_ptr<llvm::MCSubtargetInfo> subtargets(
      target->createMCSubtargetInfo(triple, /*CPU=*/"", /*Features=*/""));
  if (!subtargets->isCPUStringValid(spec.cpu))
    return llvm::createStringError(
        "'" + spec.cpu + "' is not a processor of '" + spec.triple + "'");

  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, spec.cpu, spec.features, options, llvm::Reloc::PIC_,
      /*CM=*/std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

llvm::Expected<TranslatedModule> tilec::translate(mlir::Operation *module,
                                                  const TargetSpec &target) {
  TranslatedModule result;
  if (llvm::Error error = createTargetMachine(target).moveInto(result.machine))
    return error;

  // Translation takes default alignments from the data layout, so it has to be
  // in place beforehand.
  mlir::MLIRContext *context = module->getContext();
  mlir::OwningOpRef<mlir::Operation *> copy = module->clone();
  llvm::DataLayout layout = result.machine->createDataLayout();
  copy->setAttr(
      "llvm.data_layout",
      mlir::StringAttr::get(context, layout.getStringRepresentation()));
  copy->setAttr("llvm.target_triple",
                mlir::StringAttr::get(context, target.triple));

  std::string errors;
  mlir::ScopedDiagnosticHandler collect(context, [&](mlir::Diagnostic &diag) {
    if (diag.getSeverity() != mlir::DiagnosticSeverity::Error)
      return mlir::failure();
    llvm::raw_string_ostream(errors) << '\n'
                                     << diag.getLocation() << ": " << diag;
    return mlir::success();
  });

  result.context = std::make_unique<llvm::LLVMContext>();
  result.module =
      mlir::translateModuleToLLVMIR(*copy, *result.context, "tilec");
  if (!result.module)
    return llvm::createStringError("translation to LLVM IR failed" + errors);
  return result;
}
