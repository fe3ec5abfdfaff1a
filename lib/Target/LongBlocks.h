//===- LongBlocks.h - Cuts blocks that are slow to compile ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_LONGBLOCKS_H
#define TILEC_LIB_TARGET_LONGBLOCKS_H

#include "llvm/IR/Module.h"

namespace tilec {

/// Hides the address of each array that is far larger than a thread's
/// registers, so that it is not promoted. Spilling 4,096 elements again would
/// take minutes. For a smaller array, spilled code is much the faster.
void keepHugeArraysInMemory(llvm::Module &module);

/// Splits each basic block on which the backend or ptxas for `chip` would take
/// quadratic time or worse. The parts are separated by branches that are never
/// taken.
void cutLongBlocks(llvm::Module &module, llvm::StringRef chip);

} // namespace tilec

#endif // TILEC_LIB_TARGET_LONGBLOCKS_H
