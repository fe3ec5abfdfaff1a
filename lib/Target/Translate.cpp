//===- Translate.cpp - From the LLVM dialect to LLVM IR -------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Target/Emit.h"

#include "Backends.h"
#include "LineInfo.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/Target/LLVMIR/Export.h"

using namespace tilec;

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

  addLineInfo(*copy);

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
