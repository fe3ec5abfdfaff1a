//===- Torch.cpp - What DLPack does not say of PyTorch's state ------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Launch/Torch.h"

#include <algorithm>

using namespace tilec::launch;

Torch::Torch(nb::callable addressOf, size_t implOffset,
             std::vector<uint16_t> tracingKeys, nb::dict forwardAD)
    : implOffset(implOffset), tracingKeys(std::move(tracingKeys)),
      forwardAD(forwardAD),
      levelName(nb::steal(PyUnicode_InternFromString("_current_level"))) {
  auto find = [&](auto *&function, const char *symbol) {
    function = reinterpret_cast<std::decay_t<decltype(function)>>(
        nb::cast<uintptr_t>(addressOf(symbol)));
  };
  find(isKeyIncluded,
       "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE");
  find(isGradEnabled, "_ZN3c108GradMode10is_enabledEv");
  find(requiresGrad, "_ZNK3c1010TensorImpl13requires_gradEv");
  find(isNegated, "_ZN2at6native6is_negERKNS_6TensorE");
  find(isInference, "_ZN2at6native12is_inferenceERKNS_6TensorE");
  find(bump, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  find(storageBytes, "aoti_torch_get_storage_size");
  find(storageOffset, "aoti_torch_get_storage_offset");
}

const Torch::Tensor &Torch::unwrap(nb::handle tensor) const {
  return *reinterpret_cast<const Tensor *>(
      reinterpret_cast<char *>(tensor.ptr()) + implOffset);
}

bool Torch::isWatching() const {
  PyObject *level = PyDict_GetItem(forwardAD.ptr(), levelName.ptr());
  return !level || PyLong_AsLong(level) >= 0 ||
         std::any_of(tracingKeys.begin(), tracingKeys.end(), isKeyIncluded);
}

bool Torch::isLaunchable(nb::handle object, int64_t span,
                         int64_t itemBytes) const {
  const Tensor &tensor = unwrap(object);
  if (isNegated(tensor) || (requiresGrad(tensor.impl) && isGradEnabled()))
    return false;
  int64_t bytes, offset;
  return span == 0 ||
         (!storageBytes(&tensor, &bytes) && !storageOffset(&tensor, &offset) &&
          (offset + span) * itemBytes <= bytes);
}

void Torch::bumpVersion(nb::handle object) const {
  // An inference tensor has no version, since autograd never saves one.
  if (const Tensor &tensor = unwrap(object); !isInference(tensor))
    bump(tensor);
}
