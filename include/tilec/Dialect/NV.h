//===- NV.h - NVIDIA instructions that upstream lacks -===//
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

#define GET_OP_CLASSES
#include "NV/NVOps.h.inc"

#endif // TILEC_DIALECT_NV_H
