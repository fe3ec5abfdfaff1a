//===- LineInfo.cpp - Source lines for profilers and sanitizers -----------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//
//
// MLIR's own pass for this leaves fused locations as they are, and LLVM merges
// those to line 0. Here an op keeps the first of its lines.
//
//===----------------------------------------------------------------------===//

#include "LineInfo.h"

#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"
#include "mlir/IR/Operation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/BinaryFormat/Dwarf.h"

using namespace mlir;

/// The first line that `location` names. The parser puts ops that were printed
/// without a location, such as implicit terminators, in a file called "-".
static FileLineColLoc findLine(Location location) {
  FileLineColLoc found;
  location->walk([&](Location each) {
    auto line = dyn_cast<FileLineColLoc>(each);
    if (!line || line.getFilename() == "-")
      return WalkResult::advance();
    found = line;
    return WalkResult::interrupt();
  });
  return found;
}

/// ptxas reads no escapes in a file's name, and refuses any byte that is not
/// ASCII, even in a comment. So awkward bytes are written as in a URL.
static std::string escapePath(StringRef path) {
  std::string escaped;
  for (char c : path) {
    if (llvm::isPrint(c) && c != '"' && c != '\\')
      escaped += c;
    else
      escaped += '%' + llvm::toHex(StringRef(&c, 1));
  }
  return escaped;
}

static LLVM::DIFileAttr getFile(FileLineColLoc line) {
  return LLVM::DIFileAttr::get(line.getContext(),
                               escapePath(line.getFilename()), "");
}

static LLVM::DISubprogramAttr createScope(FunctionOpInterface function,
                                          FileLineColLoc line,
                                          LLVM::DICompileUnitAttr unit) {
  MLIRContext *context = function.getContext();
  return LLVM::DISubprogramAttr::get(
      context, DistinctAttr::create(UnitAttr::get(context)), unit,
      getFile(line), function.getNameAttr(), function.getNameAttr(),
      getFile(line), line.getLine(), line.getLine(),
      LLVM::DISubprogramFlags::Definition | LLVM::DISubprogramFlags::Optimized,
      LLVM::DISubroutineTypeAttr::get(context, llvm::dwarf::DW_CC_normal, {}),
      /*retainedNodes=*/{}, /*annotations=*/{});
}

void tilec::addLineInfo(Operation *module) {
  MLIRContext *context = module->getContext();
  LLVM::DICompileUnitAttr unit;
  for (auto function : module->getRegion(0).getOps<FunctionOpInterface>()) {
    FileLineColLoc start = findLine(function.getLoc());
    if (function.isExternal() || !start)
      continue;
    if (!unit)
      unit = LLVM::DICompileUnitAttr::get(
          DistinctAttr::create(UnitAttr::get(context)), llvm::dwarf::DW_LANG_C,
          getFile(start), StringAttr::get(context, "tilec"),
          /*isOptimized=*/true, LLVM::DIEmissionKind::DebugDirectivesOnly);
    LLVM::DISubprogramAttr scope = createScope(function, start, unit);

    llvm::DenseMap<Location, LocationAttr> scoped;
    function.getFunctionBody().walk([&](Operation *op) {
      LocationAttr &location = scoped[op->getLoc()];
      if (!location) {
        FileLineColLoc line = findLine(op->getLoc());
        line = line ? line : start;
        // A macro may come from another file than the kernel.
        auto block = LLVM::DILexicalBlockFileAttr::get(scope, getFile(line),
                                                       /*discriminator=*/0);
        location = FusedLoc::get(context, {Location(line)}, block);
      }
      op->setLoc(location);
    });
    function->setLoc(FusedLoc::get(context, {Location(start)}, scope));
  }
}
