//===- Backends.h - LLVM's backends and their global state ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_BACKENDS_H
#define TILEC_LIB_TARGET_BACKENDS_H

#include "tilec/Target/Emit.h"

namespace tilec {

llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
createTargetMachine(const TargetSpec &spec);

/// Runs `body`, which may reset LLVM's command-line flags as lld does, and then
/// restores ours. Only one body runs at a time.
void preservingFlags(llvm::function_ref<void()> body);

} // namespace tilec

#endif // TILEC_LIB_TARGET_BACKENDS_H
