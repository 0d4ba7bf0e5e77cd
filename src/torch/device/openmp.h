// GNU OpenMP keeps a team of threads for each caller, for which a forked child would wait.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

namespace tarry::aten {

// Uploads and ATen calls use that team, so it is sent home before each fork.
inline void dismiss_openmp_before_forks() {
  constexpr int kSoftPause = 1;
  void* gomp = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  static const auto pause = reinterpret_cast<int (*)(int)>(
      gomp != nullptr ? dlsym(gomp, "omp_pause_resource_all") : nullptr);
  if (pause != nullptr) pthread_atfork([] { pause(kSoftPause); }, nullptr, nullptr);
}

}  // namespace tarry::aten
