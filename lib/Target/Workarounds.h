//===- Workarounds.h - For the faults of LLVM and ptxas ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LIB_TARGET_WORKAROUNDS_H
#define TILEC_LIB_TARGET_WORKAROUNDS_H

namespace llvm {
class Function;
class Module;
class PassBuilder;
} // namespace llvm

namespace tilec {

void workAroundBeforeOptimizing(llvm::Module &module);
void workAroundWhileOptimizing(llvm::PassBuilder &builder, bool isAMD);
void workAroundAfterOptimizing(llvm::Module &module);

/// The parts of `workAroundBeforeOptimizing` that only NVIDIA's targets need.
void returnAfterExits(llvm::Function &function);
void freezeVectorLoads(llvm::Function &function);
/// The part of `workAroundAfterOptimizing` that only NVIDIA's targets need.
void prepareForPTX(llvm::Function &function);

} // namespace tilec

#endif // TILEC_LIB_TARGET_WORKAROUNDS_H
