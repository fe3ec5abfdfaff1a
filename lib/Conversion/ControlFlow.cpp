//===- ControlFlow.cpp - From scf to cf, in linear time -------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Conversion.h"

#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Rewrite/PatternApplicator.h"

using namespace mlir;

namespace {

/// Applies the patterns of `convert-scf-to-cf`, from a block's end to its
/// start. Each splits the block and moves all that follows, so upstream's order
/// is quadratic: a few thousand guarded loads take 30 seconds and 9 GB.
struct LowerControlFlow : PassWrapper<LowerControlFlow, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerControlFlow)

  StringRef getArgument() const override { return "tile-scf-to-cf"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, cf::ControlFlowDialect>();
  }

  void runOnOperation() override {
    SmallVector<Operation *> structured;
    getOperation()->walk<WalkOrder::PreOrder, ReverseIterator>(
        [&](Operation *op) {
          if (isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::IndexSwitchOp,
                  scf::ExecuteRegionOp>(op))
            structured.push_back(op);
        });

    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    FrozenRewritePatternSet frozen(std::move(patterns));
    PatternApplicator applicator(frozen);
    applicator.applyDefaultCostModel();
    PatternRewriter rewriter(&getContext());
    for (Operation *op : structured)
      if (failed(applicator.matchAndRewrite(op, rewriter))) {
        op->emitOpError("cannot be lowered to branches");
        return signalPassFailure();
      }
  }
};

} // namespace

std::unique_ptr<Pass> tilec::createLowerControlFlowPass() {
  return std::make_unique<LowerControlFlow>();
}
