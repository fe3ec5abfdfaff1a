//===- PartitionVerifiers.cpp - Verifiers of warp specialization ----------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

using namespace mlir;
using namespace tilec::tile;

constexpr uint64_t maxThreads = 1024, numBarriers = 16;

LogicalResult WarpSpecializeOp::verifyRegions() {
  SmallVector<PartitionOp> earlier;
  for (Operation &op : getBody()->without_terminator()) {
    auto partition = dyn_cast<PartitionOp>(op);
    if (!partition)
      return emitOpError("may hold only partitions, not ") << op.getName();
    for (PartitionOp other : earlier) {
      if (partition.getFirst() < other.getEnd() &&
          other.getFirst() < partition.getEnd())
        return partition.emitOpError("shares threads with another");
      if (partition.getRole().has_value() != other.getRole().has_value())
        return emitOpError("needs a role on all its partitions, or on none");
    }
    earlier.push_back(partition);
  }
  return verifyBlockWide(*this);
}

LogicalResult PartitionOp::verify() {
  if (getEnd() > maxThreads)
    return emitOpError("has threads past the ")
           << maxThreads << " that a block can have";
  if (getReplicas() && getRole() != Role::Consumer)
    return emitOpError("can have replicas only as a consumer");
  if (getBarrier().value_or(0) + getReplicas().value_or(1) > numBarriers)
    return emitOpError("needs a hardware barrier for each replica");
  std::optional<ThreadRange> outer = threadsAround(*this);
  if (!outer || (getRole() && !(*this)->getParentOfType<PartitionOp>()))
    return success();
  int64_t first = getFirst(), end = getEnd();
  if (first < outer->first || end > outer->first + outer->count)
    return emitOpError("has threads that the ")
           << outer->owner << " around it lacks";
  return success();
}
