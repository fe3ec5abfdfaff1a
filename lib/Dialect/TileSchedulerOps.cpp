//===- TileSchedulerOps.cpp - Verifiers of SchedulerOps.td ----------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

using namespace mlir;
using namespace tilec::tile;

LogicalResult SchedulerOp::verify() {
  if (failed(verifyGrid(*this, getGrid(), /*isPersistent=*/false)))
    return failure();
  bool isStreamK = getPolicy() == Dispatch::StreamK;
  if (llvm::any_of(ArrayRef<Value>{getSteps(), getPieces(), getHandover()},
                   [&](Value value) { return bool(value) != isStreamK; }))
    return emitOpError("has steps if and only if its policy is stream_k");
  if (bool(getMailbox()) != (getPolicy() == Dispatch::Dynamic))
    return emitOpError("has a mailbox if and only if its policy is dynamic");
  if (getMirrored() &&
      (getPolicy() != Dispatch::Static || *getMirrored() >= getGrid().size()))
    return emitOpError("can mirror only a dimension of a static grid");
  return verifyVariables(*this, getGrid().size() + 2 * isStreamK);
}
