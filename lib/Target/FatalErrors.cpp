//===- FatalErrors.cpp - Surviving llvm::report_fatal_error ---------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "FatalErrors.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/raw_ostream.h"

#include <csetjmp>
#include <mutex>
#include <string>

static thread_local std::jmp_buf *recoveryPoint = nullptr;
static thread_local std::string fatalMessage;

static void handleFatalError(void *, const char *reason, bool) {
  if (!recoveryPoint) {
    llvm::errs() << "LLVM ERROR: " << reason << '\n';
    return;
  }
  fatalMessage = reason;
  std::longjmp(*recoveryPoint, 1);
}

llvm::Error tilec::catchFatalErrors(llvm::function_ref<llvm::Error()> body) {
  static std::once_flag installed;
  std::call_once(installed,
                 [] { llvm::install_fatal_error_handler(handleFatalError); });

  // Pass managers link entries on their stack frames into this list.
  const void *stackTrace = llvm::SavePrettyStackState();
  std::jmp_buf here;
  recoveryPoint = &here;
  llvm::scope_exit leave([] { recoveryPoint = nullptr; });

  if (setjmp(here) == 0)
    return body();
  llvm::RestorePrettyStackState(stackTrace);
  return llvm::createStringError(fatalMessage);
}
