//===- TileChecks.h - Checks that several verifiers share -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_DIALECT_TILECHECKS_H
#define TILEC_DIALECT_TILECHECKS_H

#include "tilec/Dialect/Tile.h"

namespace tilec::tile {

/// The bits that one element takes in memory. A bool takes a byte.
int64_t storageBits(mlir::MemRefType type);

mlir::MemRefType typeOf(mlir::Value buffer);

Scope scopeOf(mlir::Value buffer);

/// `value` if it is a constant, or else a dynamic extent. `matchPattern` would
/// fold the op that defines it, which may come later and be invalid.
int64_t extentOf(mlir::Value value);

std::string describe(llvm::ArrayRef<int64_t> shape);

mlir::LogicalResult verifyStatic(mlir::Operation *op, mlir::Value buffer);

mlir::LogicalResult verifyRank(mlir::Operation *op, mlir::Value buffer,
                               size_t count, llvm::StringRef what = "indices");

mlir::LogicalResult verifyShape(mlir::Operation *op, mlir::Value target,
                                llvm::ArrayRef<int64_t> expected);

mlir::LogicalResult verifyVariables(mlir::Operation *op, size_t count);

/// A block-wide op runs in a kernel, and in no parallel loop. Outside any
/// kernel is allowed, so that small pieces of IR can stand alone.
mlir::LogicalResult verifyBlockWide(mlir::Operation *op);

struct ThreadRange {
  int64_t first, count;
  llvm::StringRef owner;
};

/// The threads of the innermost partition or kernel around `op`.
std::optional<ThreadRange> threadsAround(mlir::Operation *op);

/// An op that reads or writes the buffer that `op` makes; or else `op` itself.
/// A fragment is spread over the threads that use it, wherever it is allocated.
mlir::Operation *findAccessor(mlir::Operation *op);

mlir::LogicalResult verifyCovers(mlir::Operation *op, DistributedAttr layout,
                                 llvm::ArrayRef<int64_t> shape);

/// The `layout` of `op` is for the threads that run `user`.
mlir::LogicalResult verifyThreads(mlir::Operation *op, DistributedAttr layout,
                                  mlir::Operation *user);

/// The layout by which `op` spreads its work, if it has one yet.
mlir::LogicalResult verifyLayout(mlir::Operation *op, DistributedAttr layout,
                                 llvm::ArrayRef<int64_t> shape);

mlir::LogicalResult verifyCombiner(mlir::Operation *op, Combiner combiner,
                                   mlir::Value buffer);

mlir::LogicalResult verifyOrder(mlir::Operation *op, std::optional<Order> order,
                                Order opposite);

mlir::LogicalResult verifyGrid(mlir::Operation *op, mlir::ValueRange grid,
                               bool isPersistent);

mlir::LogicalResult verifyDim(mlir::Operation *op, mlir::Value buffer,
                              uint64_t dim);

} // namespace tilec::tile

#endif // TILEC_DIALECT_TILECHECKS_H
