#include "support/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "support/fault_injection.h"
#include "support/settings.h"

namespace tarry {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFormat = "kernels-1";
constexpr int64_t kDiskBlock = 4096;

// FNV-1a
uint64_t checksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

std::string as_bytes(uint64_t word) { return {reinterpret_cast<const char*>(&word), sizeof word}; }

// What trimming leaves of the budget. A larger file is not worth writing.
int64_t kept_bytes() { return settings().max_cache_bytes.number() / 8 * 7; }

bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

DiskCache::DiskCache() {
  const fs::path parent = settings().cache_dir.text();
  if (parent.empty() || settings().max_cache_bytes.number() == 0) return;
  const fs::path folder = parent / kFormat;
  std::error_code ignored;
  fs::create_directories(parent, ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  if (stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && is_private(status)) {
    folder_ = folder;
  }
}

fs::path DiskCache::file_for(const std::string& key) const {
  return folder_ / std::to_string(checksum(key));
}

std::optional<std::string> DiskCache::load(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path file = file_for(key);
  struct stat status{};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || !is_private(status) ||
      status.st_size < 8 || status.st_size > kept_bytes()) {
    return std::nullopt;
  }
  std::string contents(status.st_size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(contents.data(), status.st_size))
    return std::nullopt;
  const std::string head =
      as_bytes(checksum(std::string_view(contents).substr(8))) + as_bytes(key.size()) + key;
  if (!contents.starts_with(head)) return std::nullopt;
  utimensat(AT_FDCWD, file.c_str(), nullptr, 0);  // update the time, as trimming is LRU
  return contents.substr(head.size());
}

void DiskCache::store(const std::string& key, const std::string& value) const {
  if (folder_.empty() || std::ssize(key) + std::ssize(value) > kept_bytes()) return;
  const std::string body = as_bytes(key.size()) + key + value;
  const std::string contents = as_bytes(checksum(body)) + body;
  std::string draft = folder_ / "draft-XXXXXX";
  const int descriptor = mkostemp(draft.data(), O_CLOEXEC);
  if (descriptor < 0) return;
  const size_t room = faults::cache_write.strikes() ? contents.size() / 2 : contents.size();
  const bool written = write(descriptor, contents.data(), room) == std::ssize(contents);
  if (close(descriptor) != 0 || !written || rename(draft.c_str(), file_for(key).c_str()) != 0) {
    unlink(draft.c_str());
  }
  // Trimming lists the folder, so do it on the first store and after each eighth of the budget.
  static std::atomic<int64_t> allowance = 0;
  if ((allowance -= std::ssize(contents) + kDiskBlock) < 0) {
    allowance = settings().max_cache_bytes.number() / 8;
    trim();
  }
}

void DiskCache::trim() const {
  struct Entry {
    int64_t used, bytes;
    fs::path file;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error), end; !error && it != end; it.increment(error)) {
    struct stat status{};
    if (lstat(it->path().c_str(), &status) != 0) continue;
    entries.push_back({status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
                       status.st_size + kDiskBlock, it->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  int64_t room = kept_bytes();
  for (const Entry& entry : entries) {
    room -= entry.bytes;
    if (room < 0) unlink(entry.file.c_str());
  }
}

}  // namespace tarry
