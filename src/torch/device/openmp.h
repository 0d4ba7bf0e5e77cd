// GNU OpenMP keeps a thread pool per calling thread, and a forked child would hang waiting for it.
#pragma once

#include <dlfcn.h>

#include "support/locks.h"

namespace tarry::aten {

// Uploads and fallback ops use that pool, so its threads are stopped before each fork.
inline void dismiss_openmp_before_forks() {
  constexpr int kSoftPause = 1;
  void* gomp = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  static const auto pause = reinterpret_cast<int (*)(int)>(
      gomp != nullptr ? dlsym(gomp, "omp_pause_resource_all") : nullptr);
  if (pause != nullptr) before_fork([] { pause(kSoftPause); });
}

}  // namespace tarry::aten
