//===- NVGPUToLLVM.cpp - What convert-nvgpu-to-nvvm leaves behind ---------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//
//
// MLIR 22 verifies `nvgpu.mma.sync` on bf16, but has no lowering for it. This
// file can go once `convert-nvgpu-to-nvvm` has one.
//
//===----------------------------------------------------------------------===//

#include "tilec/Conversion.h"

#include "mlir/Conversion/ConvertToLLVM/ToLLVMInterface.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

using namespace mlir;

namespace {

/// After type conversion, each operand is an array of vectors of two elements.
struct BF16MmaLowering : ConvertOpToLLVMPattern<nvgpu::MmaSyncOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nvgpu::MmaSyncOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    if (!op.getMatrixA().getType().getElementType().isBF16() ||
        !op.getType().getElementType().isF32() ||
        op.getType() != op.getMatrixC().getType())
      return rewriter.notifyMatchFailure(op, "is not bf16 into f32");

    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    auto rows = [&](Value array) {
      int64_t count =
          cast<LLVM::LLVMArrayType>(array.getType()).getNumElements();
      return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) -> Value {
        return LLVM::ExtractValueOp::create(b, array, i);
      });
    };
    auto words = [&](Value array) {
      return llvm::map_to_vector(rows(array), [&](Value pair) -> Value {
        return LLVM::BitcastOp::create(b, b.getI32Type(), pair);
      });
    };
    Value columns[] = {LLVM::ConstantOp::create(b, b.getI32IntegerAttr(0)),
                       LLVM::ConstantOp::create(b, b.getI32IntegerAttr(1))};

    SmallVector<Value> left = words(adaptor.getMatrixA());
    SmallVector<Value> right = words(adaptor.getMatrixB());
    SmallVector<Value> pairs = rows(adaptor.getMatrixC());
    SmallVector<Value> addends;
    for (Value pair : pairs)
      for (Value column : columns)
        addends.push_back(LLVM::ExtractElementOp::create(b, pair, column));

    Type sumsType = LLVM::LLVMStructType::getLiteral(
        getContext(), SmallVector<Type>(addends.size(), b.getF32Type()));
    Value sums = NVVM::MmaOp::create(
        b, sumsType, left, right, addends, op.getMmaShapeAsArray(),
        /*b1Op=*/std::nullopt, /*intOverflow=*/std::nullopt,
        std::array{NVVM::MMATypes::bf16, NVVM::MMATypes::bf16},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});

    Value result = adaptor.getMatrixC();
    int64_t next = 0;
    for (auto [row, pair] : llvm::enumerate(pairs)) {
      for (Value column : columns)
        pair = LLVM::InsertElementOp::create(
            b, pair, LLVM::ExtractValueOp::create(b, sums, next++), column);
      result = LLVM::InsertValueOp::create(b, result, pair, row);
    }
    rewriter.replaceOp(op, result);
    return success();
  }
};

struct NVGPUToLLVMInterface : ConvertToLLVMPatternInterface {
  using ConvertToLLVMPatternInterface::ConvertToLLVMPatternInterface;

  void loadDependentDialects(MLIRContext *context) const final {
    context->loadDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  }

  void populateConvertToLLVMConversionPatterns(
      ConversionTarget &target, LLVMTypeConverter &converter,
      RewritePatternSet &patterns) const final {
    target.addLegalOp<NVVM::MmaOp>();
    patterns.add<BF16MmaLowering>(converter);
  }
};

} // namespace

void tilec::registerNVGPUConversion(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, nvgpu::NVGPUDialect *dialect) {
    dialect->addInterfaces<NVGPUToLLVMInterface>();
  });
}
