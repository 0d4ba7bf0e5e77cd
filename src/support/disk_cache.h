// Compiled code on disk, in the `cache_dir` folder. Whatever goes wrong here only costs a compile.
//
// An entry is one file: a checksum of the rest, the key's length, the whole key, and the value.
// Files appear by renaming, so processes share the folder without locks. As they hold code that
// will run, a folder that another user owns or may write to is not used.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tarry {

class DiskCache {
 public:
  DiskCache();

  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& value) const;

 private:
  std::filesystem::path file_for(const std::string& key) const;
  void trim() const;

  std::filesystem::path folder_;  // empty if there is no usable one
};

}  // namespace tarry
