// A stand-in for libamdhip64 that records what it is asked to do, one line of
// JSON for each request. It is compiled against HIP's own header, which checks
// its signatures, structures and error codes.

#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  kDevices = 4,
  kComputeUnits = 304,
  kBlocksPerUnit = 2,
  kMaxObjects = 256
};
static const char *const kArchitectures[kDevices] = {
    "gfx942:sramecc+:xnack-", "gfx942:sramecc+:xnack-",
    "gfx950:sramecc+:xnack-", "gfx1100"};

struct ihipModule_t {
  int device;
  const void *image;
};
struct ihipModuleSymbol_t {
  hipModule_t module;
  char name[64];
};

// The tests read and write these.
char records[1 << 16];
int argumentSizes[64]; // Ends at a zero. HIP finds the sizes in the module's
                       // metadata.
char failingFunction[64];
hipStream_t capturingStream;
// Stands in for a kernel's work, which happens when its stream is awaited.
void (*onSynchronize)(void);

static _Thread_local hipError_t lastError;
static _Thread_local int current;
static struct ihipModule_t modules[kMaxObjects];
static struct ihipModuleSymbol_t functions[kMaxObjects];
static int moduleCount, functionCount;

#define RECORD(...)                                                            \
  snprintf(records + strlen(records), sizeof records - strlen(records),        \
           __VA_ARGS__)
#define REQUIRE(condition, error)                                              \
  if (!(condition) || strcmp(failingFunction, __func__) == 0)                  \
  return lastError = error

const char *hipGetErrorName(hipError_t error) {
#define NAME(name)                                                             \
  if (error == name)                                                           \
  return #name
  NAME(hipErrorInvalidDevice);
  NAME(hipErrorInvalidImage);
  NAME(hipErrorInvalidValue);
  NAME(hipErrorLaunchFailure);
  NAME(hipErrorLaunchOutOfResources);
  NAME(hipErrorNoDevice);
  NAME(hipErrorNotFound);
  NAME(hipErrorOutOfMemory);
  return "hipErrorUnknown";
}

const char *hipGetErrorString(hipError_t error) { return "a fake failure"; }

hipError_t hipGetLastError(void) {
  hipError_t error = lastError;
  lastError = hipSuccess;
  return error;
}

hipError_t hipGetDeviceCount(int *count) {
  REQUIRE(count, hipErrorNoDevice);
  *count = kDevices;
  return hipSuccess;
}

hipError_t hipGetDevice(int *device) {
  *device = current;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  REQUIRE(0 <= device && device < kDevices, hipErrorInvalidDevice);
  current = device;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  REQUIRE(0 <= device && device < kDevices, hipErrorInvalidDevice);
  memset(properties, 0x55, sizeof *properties);
  strcpy(properties->name, "Fake Instinct");
  strcpy(properties->gcnArchName, kArchitectures[device]);
  properties->sharedMemPerBlock = (device == 2 ? 160 : 64) * 1024;
  properties->regsPerBlock = 65536;
  properties->multiProcessorCount = kComputeUnits;
  properties->l2CacheSize = 4 << 20;
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  REQUIRE(memcmp(image, "\177ELF", 4) == 0 && moduleCount < kMaxObjects,
          hipErrorInvalidImage);
  *module = &modules[moduleCount++];
  **module = (struct ihipModule_t){current, image};
  RECORD("{\"request\": \"load\", \"device\": %d, \"image\": %zu}\n", current,
         (size_t)image);
  return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
  REQUIRE(module->device == current && memcmp(module->image, "\177ELF", 4) == 0,
          hipErrorInvalidImage);
  RECORD("{\"request\": \"unload\", \"image\": %zu}\n", (size_t)module->image);
  return hipSuccess;
}

hipError_t hipDeviceSynchronize(void) {
  RECORD("{\"request\": \"wait\", \"device\": %d}\n", current);
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module,
                                const char *name) {
  REQUIRE(module->device == current && functionCount < kMaxObjects,
          hipErrorNotFound);
  *function = &functions[functionCount++];
  (*function)->module = module;
  snprintf((*function)->name, sizeof(*function)->name, "%s", name);
  return hipSuccess;
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
    int *blocks, hipFunction_t function, int threads, size_t sharedBytes) {
  REQUIRE(function->module->device == current && threads > 0,
          hipErrorInvalidValue);
  *blocks = sharedBytes > 32 * 1024 ? 1 : kBlocksPerUnit;
  return hipSuccess;
}

hipError_t hipMalloc(void **address, size_t size) {
  REQUIRE((*address = malloc(size)), hipErrorOutOfMemory);
  memset(*address, 0x55, size);
  RECORD("{\"request\": \"allocate\", \"device\": %d, \"address\": %zu, "
         "\"size\": %zu}\n",
         current, (size_t)*address, size);
  return hipSuccess;
}

hipError_t hipMemsetAsync(void *address, int value, size_t size,
                          hipStream_t stream) {
  memset(address, value, size);
  RECORD("{\"request\": \"fill\", \"stream\": %zu}\n", (size_t)stream);
  return hipSuccess;
}

hipError_t hipMemcpyDtoH(void *target, hipDeviceptr_t source, size_t size) {
  memcpy(target, source, size);
  return hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream,
                                hipStreamCaptureStatus *status) {
  *status = stream && stream == capturingStream ? hipStreamCaptureStatusActive
                                                : hipStreamCaptureStatusNone;
  return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  REQUIRE(1, hipErrorLaunchFailure);
  RECORD("{\"request\": \"wait\", \"stream\": %zu}\n", (size_t)stream);
  if (onSynchronize)
    onSynchronize();
  return hipSuccess;
}

#define LAUNCH_PARAMETERS                                                      \
  hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned width,  \
      unsigned height, unsigned depth, unsigned sharedBytes,                   \
      hipStream_t stream, void **arguments

static hipError_t launch(const char *request, LAUNCH_PARAMETERS) {
  REQUIRE(function->module->device == current, hipErrorInvalidDevice);
  REQUIRE(x && y && z, hipErrorInvalidValue);
  RECORD("{\"request\": \"%s\", \"device\": %d, \"name\": \"%s\", \"grid\": "
         "[%u, %u, %u], "
         "\"block\": [%u, %u, %u], \"shared_bytes\": %u, \"stream\": %zu, "
         "\"arguments\": [",
         request, current, function->name, x, y, z, width, height, depth,
         sharedBytes, (size_t)stream);
  for (int i = 0; argumentSizes[i]; ++i) {
    RECORD("%s[%td, \"", i ? ", " : "",
           (char *)arguments[i] - (char *)arguments[0]);
    for (int byte = 0; byte < argumentSizes[i]; ++byte)
      RECORD("%02x", ((unsigned char *)arguments[i])[byte]);
    RECORD("\"]");
  }
  RECORD("]}\n");
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(LAUNCH_PARAMETERS, void **extra) {
  REQUIRE(!extra, hipErrorLaunchOutOfResources);
  return launch("launch", function, x, y, z, width, height, depth, sharedBytes,
                stream, arguments);
}

// HIP 5.5 added this one, so an older header cannot check it.
hipError_t hipModuleLaunchCooperativeKernel(LAUNCH_PARAMETERS) {
  return launch("cooperate", function, x, y, z, width, height, depth,
                sharedBytes, stream, arguments);
}
