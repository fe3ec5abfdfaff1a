//===- MmaToNVVM.cpp - Lowers mma.sync on 16-bit floats -------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//
//
// In MLIR 22, `convert-nvgpu-to-nvvm` has no lowering for bf16. For f16 it
// takes each matrix apart and puts it together again, in some thirty ops that
// LLVM then has to fold. Here registers pass straight from one op to the next.
//
//===----------------------------------------------------------------------===//

#include "tilec/Conversion.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace {

/// Reads the rows of operands, each a pair of elements, and each only once.
class Registers {
public:
  SmallVector<Value> of(TypedValue<VectorType> matrix) {
    return llvm::map_to_vector(llvm::seq(matrix.getType().getDimSize(0)),
                               [&](int64_t row) { return get(matrix, row); });
  }

private:
  Value get(Value matrix, int64_t row) {
    ValueRange pair;
    if (auto packed = matrix.getDefiningOp<vector::FromElementsOp>()) {
      pair = packed.getElements().slice(2 * row, 2);
      auto source = pair[0].getDefiningOp<vector::ToElementsOp>();
      if (source && isWholeRow(pair, source)) {
        matrix = source.getSource();
        row = cast<OpResult>(pair[0]).getResultNumber() / 2;
        pair = {};
      }
    }

    Value &result = known[{matrix, row}];
    if (result)
      return result;
    ImplicitLocOpBuilder b(matrix.getLoc(), matrix.getContext());
    b.setInsertionPointAfterValue(matrix);
    Type element = cast<VectorType>(matrix.getType()).getElementType();
    if (pair.empty())
      result = vector::ExtractOp::create(b, matrix, row);
    else
      result =
          vector::FromElementsOp::create(b, VectorType::get(2, element), pair);
    if (element.isBF16())
      result = LLVM::BitcastOp::create(b, b.getI32Type(), result);
    return result;
  }

  static bool isWholeRow(ValueRange pair, vector::ToElementsOp source) {
    ArrayRef<int64_t> shape = source.getSource().getType().getShape();
    unsigned first = cast<OpResult>(pair[0]).getResultNumber();
    return shape.size() == 2 && shape[1] == 2 && first % 2 == 0 &&
           pair[1] == source.getResult(first + 1);
  }

  DenseMap<std::pair<Value, int64_t>, Value> known;
};

} // namespace

static bool sumsHalvesInFloats(nvgpu::MmaSyncOp op) {
  Type input = op.getMatrixA().getType().getElementType();
  return (input.isF16() || input.isBF16()) &&
         op.getType().getElementType().isF32() &&
         op.getType() == op.getMatrixC().getType();
}

static void lower(nvgpu::MmaSyncOp op, Registers &registers) {
  SmallVector<Value> left = registers.of(op.getMatrixA());
  SmallVector<Value> right = registers.of(op.getMatrixB());
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> sums;
  b.createOrFold<vector::ToElementsOp>(sums, op.getMatrixC());

  auto input = op.getMatrixA().getType().getElementType().isBF16()
                   ? NVVM::MMATypes::bf16
                   : NVVM::MMATypes::f16;
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(sums.size(), b.getF32Type()));
  Value product = NVVM::MmaOp::create(
      b, type, left, right, sums, op.getMmaShapeAsArray(),
      /*b1Op=*/std::nullopt, /*intOverflow=*/std::nullopt,
      std::array{input, input},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [number, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(b, product, number);
  op->replaceAllUsesWith(vector::FromElementsOp::create(b, op.getType(), sums));
  op.erase();
}

namespace {

struct LowerMma : PassWrapper<LowerMma, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerMma)

  StringRef getArgument() const override { return "tile-mma-to-nvvm"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, LLVM::LLVMDialect, NVVM::NVVMDialect,
                    vector::VectorDialect>();
  }

  void runOnOperation() override {
    Registers registers;
    getOperation()->walk([&](nvgpu::MmaSyncOp op) {
      if (sumsHalvesInFloats(op))
        lower(op, registers);
    });
  }
};

} // namespace

std::unique_ptr<Pass> tilec::createLowerMmaPass() {
  return std::make_unique<LowerMma>();
}
