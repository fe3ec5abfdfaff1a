// All that device code needs of <cuda.h>.
#pragma once

struct alignas(64) CUtensorMap_st {
  unsigned long long opaque[16];
};
typedef CUtensorMap_st CUtensorMap;
