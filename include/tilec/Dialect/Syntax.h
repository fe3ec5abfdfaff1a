//===- Syntax.h - Custom directives that both dialects use ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_DIALECT_SYNTAX_H
#define TILEC_DIALECT_SYNTAX_H

#include "mlir/IR/OpImplementation.h"

namespace tilec {

/// operands-if-any ::= (value,+ `:` type,+)?
///
/// They must start on the op's own line. Otherwise an op that has none would
/// take the result of the next op for its first.
inline mlir::ParseResult parseOperandsIfAny(
    mlir::OpAsmParser &parser,
    llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand> &operands,
    llvm::SmallVectorImpl<mlir::Type> &types) {
  const char *name = parser.getNameLoc().getPointer();
  const char *next = parser.getCurrentLocation().getPointer();
  if (llvm::StringRef(name, next - name).contains('\n'))
    return mlir::success();
  return mlir::failure(parser.parseOperandList(operands) ||
                       (!operands.empty() && parser.parseColonTypeList(types)));
}

inline void printOperandsIfAny(mlir::OpAsmPrinter &printer, mlir::Operation *,
                               mlir::ValueRange operands,
                               mlir::TypeRange types) {
  if (!operands.empty())
    printer << ' ' << operands << " : " << types;
}

} // namespace tilec

#endif // TILEC_DIALECT_SYNTAX_H
