#include "torch/device/mapped_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace tarry::aten {

void copy_and_unmap(char* to, const char* from, size_t bytes) {
  // A page of a private mapping loses this bit of `pagemap` once it has been written to.
  constexpr uint64_t kBackedByFile = uint64_t{1} << 61;
  std::array<uint64_t, 1024> entries{};
  const size_t page = getpagesize(), chunk = entries.size() * page;
  const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  for (size_t done = 0; done < bytes; done += chunk) {
    const size_t size = std::min(chunk, bytes - done);
    std::memcpy(to + done, from + done, size);
    const auto start = std::bit_cast<uintptr_t>(from + done);
    const size_t first = (start + page - 1) / page, end = std::max((start + size) / page, first);
    const auto wanted = static_cast<ssize_t>(8 * (end - first));
    if (pread(pagemap, entries.data(), wanted, static_cast<off_t>(8 * first)) == wanted &&
        std::all_of(entries.begin(), entries.begin() + (end - first),
                    [](uint64_t entry) { return (entry & kBackedByFile) != 0; })) {
      madvise(std::bit_cast<void*>(first * page), (end - first) * page, MADV_DONTNEED);
    }
  }
  close(pagemap);
}

}  // namespace tarry::aten
