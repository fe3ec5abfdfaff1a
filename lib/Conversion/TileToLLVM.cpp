//===- TileToLLVM.cpp - Lowering of the tile dialect's thin ops -----------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Conversion.h"
#include "tilec/Dialect/NV.h"
#include "tilec/Dialect/Tile.h"

#include "mlir/Conversion/ConvertToLLVM/ToLLVMInterface.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace tilec;

namespace {

struct MemrefAtLowering : ConvertOpToLLVMPattern<tile::MemrefAtOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(tile::MemrefAtOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Value one =
        createIndexAttrConstant(rewriter, op.getLoc(), getIndexType(), 1);
    Value memref = createMemRefDescriptor(
        op.getLoc(), op.getType(), adaptor.getAddress(), adaptor.getAddress(),
        {adaptor.getSize()}, {one}, rewriter);
    rewriter.replaceOp(op, memref);
    return success();
  }
};

struct AddressOfLowering : ConvertOpToLLVMPattern<tile::AddressOfOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(tile::AddressOfOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOp(op, getStridedElementPtr(
                               rewriter, op.getLoc(), op.getBuffer().getType(),
                               adaptor.getBuffer(), adaptor.getIndex()));
    return success();
  }
};

/// Expansion has removed those that ask for another target's instruction set.
struct HasIsaLowering : ConvertOpToLLVMPattern<tile::HasIsaOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(tile::HasIsaOp op, OpAdaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithNewOp<LLVM::ConstantOp>(op,
                                                  rewriter.getBoolAttr(true));
    return success();
  }
};

template <auto populate>
struct ToLLVMInterface : ConvertToLLVMPatternInterface {
  using ConvertToLLVMPatternInterface::ConvertToLLVMPatternInterface;

  void loadDependentDialects(MLIRContext *context) const final {
    context->loadDialect<LLVM::LLVMDialect>();
  }

  void populateConvertToLLVMConversionPatterns(
      ConversionTarget &, LLVMTypeConverter &converter,
      RewritePatternSet &patterns) const final {
    populate(converter, patterns);
  }
};

} // namespace

void tilec::populateTileToLLVMPatterns(const LLVMTypeConverter &converter,
                                       RewritePatternSet &patterns) {
  patterns.add<MemrefAtLowering, AddressOfLowering, HasIsaLowering>(converter);
}

void tilec::registerConversions(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, tile::TileDialect *dialect) {
    dialect->addInterfaces<ToLLVMInterface<populateTileToLLVMPatterns>>();
  });
  registry.addExtension(+[](MLIRContext *, nv::NVDialect *dialect) {
    dialect->addInterfaces<ToLLVMInterface<populateNVToLLVMPatterns>>();
  });
}
