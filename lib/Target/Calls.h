//===- Calls.h - Recognises a target's instructions -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_CALLS_H
#define TILEC_LIB_TARGET_CALLS_H

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstrTypes.h"

namespace tilec {

/// Whether `instruction` calls an intrinsic whose name has `text`, or inline
/// assembly that has.
inline bool calls(const llvm::Instruction &instruction, llvm::StringRef text) {
  auto *call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  if (!call)
    return false;
  llvm::Value *callee = call->getCalledOperand();
  auto *assembly = llvm::dyn_cast<llvm::InlineAsm>(callee);
  return (assembly ? assembly->getAsmString() : callee->getName())
      .contains(text);
}

inline bool calls(const llvm::Loop &loop, llvm::StringRef text) {
  return llvm::any_of(loop.blocks(), [&](const llvm::BasicBlock *block) {
    return llvm::any_of(*block, [&](const llvm::Instruction &instruction) {
      return calls(instruction, text);
    });
  });
}

inline bool isMfma(const llvm::Instruction &instruction) {
  return calls(instruction, "llvm.amdgcn.mfma.");
}

} // namespace tilec

#endif // TILEC_LIB_TARGET_CALLS_H
