//===- FatalErrors.h - Surviving llvm::report_fatal_error -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_FATALERRORS_H
#define TILEC_LIB_TARGET_FATALERRORS_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

namespace tilec {

/// Runs `body` and returns its result, or the message of a fatal LLVM error in
/// it. After a fatal error, `body`'s frames are abandoned without running their
/// destructors, so `body` should own whatever LLVM may leave half-changed.
///
/// llvm::CrashRecoveryContext does the same, but takes over the signal handlers
/// of the whole process. Calls do not nest.
llvm::Error catchFatalErrors(llvm::function_ref<llvm::Error()> body);

} // namespace tilec

#endif // TILEC_LIB_TARGET_FATALERRORS_H
