// However a cache file is overwritten or cut short, it gives what was stored, or nothing.
#include <unistd.h>

#include <fstream>

#include "support/disk_cache.h"
#include "support/settings.h"

namespace fs = std::filesystem;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  const fs::path folder = fs::temp_directory_path() / ("tarry-fuzz-" + std::to_string(getpid()));
  tarry::settings().cache_dir.set(folder);
  const tarry::DiskCache cache;
  cache.store("key", "machine code");
  if (cache.load("key") != "machine code") __builtin_trap();

  const fs::path file = *fs::directory_iterator(*fs::directory_iterator(folder));
  fs::resize_file(file, data[0] % 64);
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(data[1] % 64)
      .write(reinterpret_cast<const char*>(data) + 2, static_cast<std::streamsize>(size) - 2);
  if (cache.load("key").value_or("machine code") != "machine code") __builtin_trap();
  fs::remove_all(folder);
  return 0;
}
