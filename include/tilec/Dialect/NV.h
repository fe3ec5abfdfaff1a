//===- NV.h - NVIDIA instructions that upstream lacks ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_DIALECT_NV_H
#define TILEC_DIALECT_NV_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "NV/NVDialect.h.inc"

namespace tilec::nv {

/// Whether `type` is a memref that can be cut into 32-bit wgmma registers.
bool isAccumulator(mlir::Type type);

} // namespace tilec::nv

#define GET_OP_CLASSES
#include "NV/NVOps.h.inc"

#endif // TILEC_DIALECT_NV_H
