//===- Arguments.cpp - A call's arguments as integers ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Launch/Arguments.h"

#include <algorithm>
#include <cstring>

using namespace tilec::launch;

namespace {
enum Kind { Tensor, Described, Int, Bool, Float, Tuple, List, Object, Keyword };

/// DLPack's `DLTensor`.
struct View {
  char *data;
  int32_t deviceType, deviceIndex;
  int32_t rank;
  /// The type's code, bits and lanes.
  uint32_t dtype;
  int64_t *sizes, *strides;
  uint64_t offsetBytes;

  uint64_t address() const { return uint64_t(data) + offsetBytes; }
  int64_t itemBytes() const { return (dtype >> 8 & 0xff) * (dtype >> 16) / 8; }
  /// The elements from its first to its last.
  int64_t span() const {
    int64_t span = 1;
    for (int32_t dim = 0; dim < rank; ++dim) {
      if (sizes[dim] == 0)
        return 0;
      span += (sizes[dim] - 1) * strides[dim];
    }
    return span;
  }
  int64_t gpu() const {
    constexpr int32_t kCuda = 2, kRocm = 10;
    return deviceType == kCuda || deviceType == kRocm ? deviceIndex
                                                      : -1 - deviceType;
  }
};

/// Deeper sequences, which may hold themselves, are left to Python.
constexpr int kMaxDepth = 4;
} // namespace

/// DLPack's `DLPackExchangeAPI`, in major version 1.
struct tilec::launch::ExchangeApi {
  uint32_t major, minor;
  void *previous, *allocate, *exportOwned, *importOwned;
  /// Neither synchronises nor takes ownership. It may be null.
  int (*view)(void *object, View *out);
};

Arguments::Arguments(std::pmr::memory_resource *memory)
    : form(memory), objects(memory), words(memory), values(memory) {
  form.reserve(64);
  words.reserve(64);
  values.reserve(16);
}

Reader::Reader(nb::type_object tensorType,
               std::vector<nb::type_object> plainTypes, nb::handle exchangeApi,
               nb::object describe, Torch torch)
    : torch(std::move(torch)), tensorType(tensorType), describe(describe) {
  const char *name = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(exchangeApi.ptr(), name))
    return;
  api =
      static_cast<ExchangeApi *>(PyCapsule_GetPointer(exchangeApi.ptr(), name));
  if (api->major == 1 && api->view)
    this->plainTypes = std::move(plainTypes);
}

bool Reader::isPlain(nb::handle value) const {
  return std::any_of(plainTypes.begin(), plainTypes.end(),
                     [&](nb::handle type) { return type.is(value.type()); });
}

bool Reader::readPlain(nb::handle tensor, Arguments &into) const {
  View view;
  if (api->view(tensor.ptr(), &view) != 0) {
    PyErr_Clear();
    return false;
  }
  if ((view.rank > 0 && !view.strides) ||
      !torch.isLaunchable(tensor, view.span(), view.itemBytes()))
    return false;
  for (int64_t fact :
       {int64_t(Tensor), view.gpu(), int64_t(view.dtype), int64_t(view.rank)})
    into.form.push_back(fact);
  into.words.push_back(view.address());
  for (int64_t *extents : {view.sizes, view.strides})
    for (int32_t dim = 0; dim < view.rank; ++dim)
      into.words.push_back(extents[dim]);
  return true;
}

bool Reader::readDescribed(nb::handle tensor, Arguments &into) const {
  nb::object result = describe(tensor);
  if (result.is_none())
    return false;
  auto fields = nb::cast<nb::tuple>(result);
  into.objects.push_back(fields[0]);
  into.form.insert(into.form.end(), {Described, nb::cast<int64_t>(fields[1]),
                                     int64_t(fields.size())});
  for (size_t field = 2; field < fields.size(); ++field)
    into.words.push_back(nb::cast<int64_t>(fields[field]));
  return true;
}

static bool readInteger(PyObject *object, Arguments &into) {
  int overflow;
  Word word = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) {
    word = PyLong_AsUnsignedLongLong(object);
    if (PyErr_Occurred()) {
      PyErr_Clear();
      return false;
    }
  }
  into.form.push_back(PyBool_Check(object) ? Bool : Int);
  into.words.push_back(word);
  return true;
}

bool Reader::read(nb::handle value, Arguments &into, int depth) const {
  PyObject *object = value.ptr();
  if (isPlain(value))
    return readPlain(value, into);
  if (PyLong_CheckExact(object) || PyBool_Check(object))
    return readInteger(object, into);
  if (PyFloat_CheckExact(object)) {
    double number = PyFloat_AS_DOUBLE(object);
    uint64_t bits;
    std::memcpy(&bits, &number, sizeof bits);
    into.form.push_back(Float);
    into.words.push_back(bits);
    return true;
  }
  if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    nb::tuple items(value);
    into.form.push_back(PyTuple_CheckExact(object) ? Tuple : List);
    into.form.push_back(items.size());
    for (nb::handle item : items)
      if (depth == kMaxDepth || !read(item, into, depth + 1))
        return false;
    return true;
  }
  if (PyObject_TypeCheck(object,
                         reinterpret_cast<PyTypeObject *>(tensorType.ptr())))
    return readDescribed(value, into);
  into.form.push_back(Object);
  into.objects.push_back(nb::borrow(value));
  return true;
}

bool Reader::readCall(nb::tuple positional, nb::dict keywords,
                      Arguments &into) const {
  if (torch.isWatching())
    return false;
  for (nb::handle value : positional) {
    into.values.push_back(value);
    if (!read(value, into))
      return false;
  }
  for (auto [name, value] : keywords) {
    into.values.push_back(value);
    into.form.push_back(Keyword);
    into.objects.push_back(nb::borrow(name));
    if (!read(value, into))
      return false;
  }
  return true;
}

Reader::Memory Reader::locate(nb::handle tensor) const {
  if (!isPlain(tensor)) {
    nb::object fields = describe(tensor);
    return {nb::cast<uint64_t>(fields[2]), nb::cast<int64_t>(fields[1])};
  }
  View view;
  if (api->view(tensor.ptr(), &view) != 0)
    throw nb::python_error();
  return {view.address(), view.gpu()};
}
