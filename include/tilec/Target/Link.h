//===- Link.h - From AMDGPU assembly to a code object -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_TARGET_LINK_H
#define TILEC_TARGET_LINK_H

#include "tilec/Target/Emit.h"

namespace tilec {

/// Assembles `assembly` for `target` and links it, with lld in this process,
/// into the shared object that a driver loads. Undefined symbols are errors.
llvm::Expected<std::string> assembleAndLink(llvm::StringRef assembly,
                                            const TargetSpec &target);

} // namespace tilec

#endif // TILEC_TARGET_LINK_H
