//===- Plan.cpp - Recorded calls ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Launch/Plan.h"

#include <algorithm>
#include <cstring>
#include <utility>

using namespace tilec::launch;

namespace {
/// Keeps a device current while it lives.
class DeviceScope {
public:
  explicit DeviceScope(const Device &device) : device(device) {
    if (!device.isCurrent())
      previous = device.enter();
  }
  ~DeviceScope() {
    if (previous)
      device.leave(*previous);
  }

private:
  const Device &device;
  std::optional<int> previous;
};

/// A call that needs more than this takes the rest from the heap.
constexpr size_t kStackBytes = 16384;
} // namespace

static nb::object tupleOf(const std::vector<Register> &items,
                          const Words &registers) {
  nb::object tuple = nb::steal(PyTuple_New(items.size()));
  if (!tuple)
    throw nb::python_error();
  for (size_t i = 0; i < items.size(); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i,
                     toPython(registers[items[i]]).release().ptr());
  return tuple;
}

static nb::object allocate(const Allocation &allocation, const Device &device,
                           const Reader &reader, Words &registers) {
  nb::object shape = tupleOf(allocation.shape, registers);
  nb::object strides = tupleOf(allocation.strides, registers);
  if (!allocation.allocateHere.is_none() && device.isCurrent()) {
    nb::object tensor =
        allocation.allocateHere(shape, strides, allocation.dtype);
    // PyTorch puts off changing the driver's device until the new one is used.
    if (auto [address, gpu] = reader.locate(tensor); gpu == device.index) {
      registers[allocation.result] = address;
      return tensor;
    }
  }
  nb::object tensor = allocation.allocate(shape, strides);
  registers[allocation.result] = reader.locate(tensor).address;
  return tensor;
}

static TensorMapFields fieldsOf(const Encoding &encoding,
                                const Words &registers) {
  TensorMapFields fields{};
  fields.address = registers[encoding.address];
  fields.rank = encoding.sizes.size();
  fields.format = encoding.format;
  fields.clearedBits = encoding.clearedBits;
  for (size_t dim = 0; dim < fields.rank; ++dim) {
    fields.sizes[dim] = registers[encoding.sizes[dim]];
    fields.box[dim] = encoding.box[dim];
  }
  for (size_t dim = 0; dim < encoding.stridesBytes.size(); ++dim)
    fields.stridesBytes[dim] = registers[encoding.stridesBytes[dim]];
  return fields;
}

static int start(const Launch &launch, const Words &registers,
                 const std::pmr::vector<TensorMap> &maps, nb::handle stream) {
  const auto &layout = launch.function.layout;
  size_t bytes =
      layout.empty() ? 0 : layout.back().first + layout.back().second;
  std::pmr::memory_resource *memory = registers.get_allocator().resource();
  std::pmr::vector<uint64_t> buffer((bytes + 7) / 8, memory);
  std::pmr::vector<void *> pointers(layout.size(), memory);
  for (size_t i = 0; i < layout.size(); ++i) {
    auto [offset, size] = layout[i];
    pointers[i] = reinterpret_cast<char *>(buffer.data()) + offset;
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    if (size == sizeof(TensorMap))
      std::memcpy(pointers[i], &maps[launch.arguments[i]], size);
    else
      std::memcpy(pointers[i], &registers[launch.arguments[i]], size);
  }

  Window window;
  if (launch.window) {
    window = {uint64_t(registers[launch.window->first]),
              int64_t(registers[launch.window->second])};
    launch.setAside(window.sizeBytes, stream);
  }
  std::array<uint32_t, 3> grid;
  for (size_t dim = 0; dim < 3; ++dim)
    grid[dim] = registers[launch.grid[dim]];
  return launch.function.launch(
      grid, reinterpret_cast<void *>(nb::cast<uintptr_t>(stream)),
      layout.empty() ? nullptr : pointers.data(),
      launch.window ? &window : nullptr);
}

nb::object Plan::run(const Reader &reader, const Arguments &arguments,
                     Words &registers) const {
  std::pmr::memory_resource *memory = registers.get_allocator().resource();
  // PyTorch hands freed memory only to later work on the same stream, so
  // scratch can go once we return.
  std::pmr::vector<nb::object> tensors(memory);
  tensors.reserve(allocations.size());
  for (const Allocation &allocation : allocations)
    tensors.push_back(allocate(allocation, *device, reader, registers));
  nb::object stream = currentStream(device->index);

  DeviceScope scope(*device);
  std::pmr::vector<TensorMap> maps(encodings.size(), memory);
  for (size_t i = 0; i < maps.size(); ++i)
    if (!device->encode(fieldsOf(encodings[i], registers), maps[i]))
      return {};
  PyList_SetItem(latest.ptr(), 0, variant.inc_ref().ptr());
  for (size_t position : written)
    reader.torch.bumpVersion(arguments.values[position]);
  bool isCaptured = device->isCapturing(nb::cast<uintptr_t>(stream));
  for (const Launch &launch : launches) {
    if (isCaptured)
      launch.pin();
    if (int status = start(launch, registers, maps, stream))
      device->fail("launching " + launch.function.name, status);
  }

  if (outputs <= 1)
    return outputs ? tensors[0] : nb::none();
  nb::list results;
  for (size_t i = 0; i < outputs; ++i)
    results.append(tensors[i]);
  return results;
}

/// Strings compare by their text, and all else by identity.
static bool isSame(nb::handle a, nb::handle b) {
  return a.is(b) || (a.type().is(b.type()) && PyUnicode_Check(a.ptr()) &&
                     PyUnicode_Compare(a.ptr(), b.ptr()) == 0);
}

static bool haveSameForm(const Arguments &a, const Arguments &b) {
  return a.form == b.form &&
         std::equal(a.objects.begin(), a.objects.end(), b.objects.begin(),
                    b.objects.end(), isSame);
}

void Dispatcher::add(nb::tuple positional, nb::dict keywords, Plan plan) {
  Arguments example(std::pmr::new_delete_resource());
  if (!reader.readCall(positional, keywords, example))
    return;
  example.values.clear();
  entries.insert(entries.begin(), std::make_shared<Entry>(Entry{
                                      std::move(example), std::move(plan)}));
  if (entries.size() > capacity) {
    // Destroying a plan may run Python, which must find `entries` whole.
    std::shared_ptr<const Entry> oldest = std::move(entries.back());
    entries.pop_back();
  }
}

void Dispatcher::forget(nb::handle latest) {
  // As in `add`, the plans are destroyed only once `entries` is whole.
  decltype(entries) all = std::exchange(entries, {});
  std::copy_if(
      all.begin(), all.end(), std::back_inserter(entries),
      [&](const auto &entry) { return !entry->plan.latest.is(latest); });
}

nb::object Dispatcher::call(nb::tuple positional, nb::dict keywords) {
  std::byte stack[kStackBytes];
  std::pmr::monotonic_buffer_resource memory(stack, sizeof stack,
                                             std::pmr::new_delete_resource());
  Arguments arguments(&memory);
  if (!reader.readCall(positional, keywords, arguments))
    return nb::not_implemented();

  // Any call into Python lets other threads change `entries`.
  Words registers(&memory);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!haveSameForm(entries[i]->example, arguments))
      continue;
    std::shared_ptr<const Entry> entry = entries[i];
    if (!entry->plan.tape.run(arguments.words, registers))
      continue;
    if (auto at = std::find(entries.begin(), entries.end(), entry);
        at != entries.end())
      std::rotate(entries.begin(), at, at + 1);
    nb::object result = entry->plan.run(reader, arguments, registers);
    return result ? result : nb::not_implemented();
  }
  return nb::not_implemented();
}
