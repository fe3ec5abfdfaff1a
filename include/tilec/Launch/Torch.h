//===- Torch.h - What DLPack does not say of PyTorch's state ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

// Through Python, these questions would add a tenth to the time of a launch. So
// they go to functions that PyTorch's libraries export, found at run time.

#ifndef TILEC_LAUNCH_TORCH_H
#define TILEC_LAUNCH_TORCH_H

#include "tilec/Launch/Tape.h"

namespace tilec::launch {

class Torch {
public:
  /// The parameters are documented in python/tilec/runtime/_launch.pyi.
  Torch(nb::callable addressOf, size_t implOffset,
        std::vector<uint16_t> tracingKeys, nb::dict forwardAD);

  /// Whether a tracer, a transform or forward-mode AD may need to see a call.
  bool isWatching() const;
  /// Whether a kernel can take `tensor` by its address: it is not lazily
  /// negated, needs no gradient, and its storage holds all `span` elements.
  bool isLaunchable(nb::handle tensor, int64_t span, int64_t itemBytes) const;
  /// Tells autograd that `tensor` has been written.
  void bumpVersion(nb::handle tensor) const;

private:
  /// `at::Tensor`, which is a pointer to its `c10::TensorImpl`.
  struct Tensor {
    void *impl;
  };
  const Tensor &unwrap(nb::handle tensor) const;

  size_t implOffset;
  std::vector<uint16_t> tracingKeys;
  nb::dict forwardAD;
  nb::object levelName;

  bool (*isKeyIncluded)(uint16_t key);
  bool (*isGradEnabled)();
  bool (*requiresGrad)(const void *impl);
  bool (*isNegated)(const Tensor &), (*isInference)(const Tensor &);
  void (*bump)(const Tensor &);
  int32_t (*storageBytes)(const Tensor *, int64_t *);
  int32_t (*storageOffset)(const Tensor *, int64_t *);
};

} // namespace tilec::launch

#endif // TILEC_LAUNCH_TORCH_H
