//===- TileLayoutOps.cpp - Verifiers of the ops that change layouts -------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

using namespace mlir;
using namespace tilec::tile;

LogicalResult ConvertLayoutOp::verify() {
  for (Value side : {getSource(), getTarget()}) {
    Operation *maker = side.getDefiningOp();
    if (maker && !isa<AllocOp>(maker))
      return emitOpError("needs whole fragments, but got the result of ")
             << maker->getName();
  }
  if (getWarp() && !getScratch())
    return emitOpError("has no barriers without a scratch, so it takes no "
                       "`warp`");
  return verifyBlockWide(*this);
}
