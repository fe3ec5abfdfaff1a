//===- Remarks.h - Tells a kernel's author of a size gate -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_REMARKS_H
#define TILEC_LIB_TARGET_REMARKS_H

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/Module.h"

namespace tilec {

/// Reports that the size of `module` changed how it is optimised. `emit`
/// returns each distinct message once, and `explain()` shows it.
inline void remark(const llvm::Module &module, const llvm::Twine &message) {
  module.getContext().diagnose(
      llvm::DiagnosticInfoGeneric(message, llvm::DS_Remark));
}

} // namespace tilec

#endif // TILEC_LIB_TARGET_REMARKS_H
