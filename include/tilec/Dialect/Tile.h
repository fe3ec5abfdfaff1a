//===- Tile.h - The tile dialect ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_DIALECT_TILE_H
#define TILEC_DIALECT_TILE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Tile/TileDialect.h.inc"
#include "Tile/TileEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Tile/TileAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Tile/TileTypes.h.inc"

namespace tilec::tile {

/// What barriers, waits and output to the host read and write.
struct ControlResource : mlir::SideEffects::Resource::Base<ControlResource> {
  llvm::StringRef getName() final { return "tile.control"; }
};

/// Whether `type` is a memref of scalars in one of `scopes`.
bool isBufferIn(mlir::Type type, llvm::ArrayRef<Scope> scopes);

/// The type of the values that are loaded from and stored to `buffer`.
mlir::Type getScalarType(mlir::Type buffer);

} // namespace tilec::tile

#define GET_OP_CLASSES
#include "Tile/TileOps.h.inc"

#endif // TILEC_DIALECT_TILE_H
