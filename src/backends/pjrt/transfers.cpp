#include "backends/pjrt/transfers.h"

#include <cstring>
#include <set>

namespace tarry::pjrt {
namespace {

using runtime::Buffer;

int64_t bytes_of_shard(const Layout& layout) {
  return count_of(layout.shard_dims()) * ir::size_of(layout.dtype);
}

bool is_split(const Layout& layout) {
  return count_of(tiles_of(layout.sharding, std::ssize(layout.dims))) > 1;
}

// Calls `copy` for each run of bytes that a shard has of the whole array, with its place in both.
void for_each_run(const Layout& layout, const Dims& tile, const auto& copy) {
  const Dims shard = layout.shard_dims();
  const size_t size = ir::size_of(layout.dtype);
  const auto visit = [&](const auto& self, size_t axis, int64_t in_whole,
                         int64_t in_shard) -> void {
    const int64_t first = tile[axis] * shard[axis];
    const int64_t length = std::clamp<int64_t>(layout.dims[axis] - first, 0, shard[axis]);
    in_whole = in_whole * layout.dims[axis] + first, in_shard *= shard[axis];
    if (length > 0 && axis + 1 == shard.size())
      return copy(in_whole * size, in_shard * size, length * size);
    for (int64_t i = 0; i < length; ++i) self(self, axis + 1, in_whole + i, in_shard + i);
  };
  visit(visit, 0, 0, 0);
}

// PJRT buffers on consecutive devices, whose bytes are counted in those devices' memory usage.
struct DeviceArray {
  DeviceArray(const Client& client, int first, const Layout* layout, std::vector<Array> shards)
      : client(client), first(first), layout(layout), shards(std::move(shards)) {
    count(bytes_of_shard(*layout));
  }
  ~DeviceArray() { count(-bytes_of_shard(*layout)); }

  void count(int64_t bytes) const {
    for (runtime::Device* device : runtime::devices().subspan(first, shards.size()))
      device->allocator.count_external(bytes);
  }

  void download(char* whole) const {
    const int64_t bytes = bytes_of_shard(*layout), rank = std::ssize(layout->dims);
    if (!is_split(*layout)) return client.download(shards[0].get(), rank, whole, bytes);
    const runtime::Block part = runtime::pinned_allocator().allocate(bytes);
    std::set<Dims> done;
    for (int64_t device = 0; device < std::ssize(shards); ++device) {
      const Dims tile = tile_on(layout->sharding, rank, device);
      if (!done.insert(tile).second) continue;
      client.download(shards[device].get(), rank, part.data(), bytes);
      for_each_run(*layout, tile, [&](int64_t in_whole, int64_t in_shard, int64_t length) {
        std::memcpy(whole + in_whole, part.data() + in_shard, length);
      });
    }
  }

  const Client& client;
  const int first;
  const Layout* const layout;
  const std::vector<Array> shards;
};

// Guarded by `Rank::PluginAllocations`, as the host may map a buffer that a program is uploading.
struct Allocation : runtime::Allocation {
  char* download(int64_t bytes) {
    if (!on_host) on_host = runtime::pinned_allocator().allocate(bytes);
    // The download may be rounded up to a multiple of 8 bytes, which every block has room for.
    if (on_device && !is_mirrored) on_device->download(on_host.data());
    return on_host.data();
  }

  const Layout* layout = nullptr;
  bool is_requested = false;  // the user has asked for `layout`, and no program has used it yet
  std::optional<DeviceArray> on_device;  // if there is none, the contents are in `on_host`
  runtime::Block on_host;
  bool is_mirrored = false;  // the two have the same contents
  bool is_mapped = false;    // the host has a pointer to `on_host`, so it must not be freed

  // A program that was prepared before the user's request must not undo it.
  void note_use(const Layout* used) {
    is_requested = is_requested && used != layout;
    if (!is_requested) layout = used;
  }
};

Allocation& allocation_of(Buffer& buffer) {
  if (!buffer.allocation) buffer.allocation = std::make_unique<Allocation>();
  return static_cast<Allocation&>(*buffer.allocation);
}

}  // namespace

char* map_on_host(Buffer& buffer, runtime::MapMode mode) {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  Allocation& own = allocation_of(buffer);
  char* const data = own.download(buffer.bytes);
  own.is_mirrored = true;
  own.is_mapped = own.is_mapped || mode != runtime::MapMode::Upload;
  if (mode != runtime::MapMode::Read) own.on_device.reset();
  return data;
}

const Layout* layout_of(Buffer& buffer) {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  return buffer.allocation ? allocation_of(buffer).layout : nullptr;
}

void set_layout(Buffer& buffer, const Layout* layout) {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  allocation_of(buffer).layout = layout;
  allocation_of(buffer).is_requested = true;
}

Transfers::~Transfers() {
  for (const Event& upload : uploads_) {
    try {
      client_.await(upload);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the array has the error too
    }
  }
}

std::vector<Array> Transfers::upload(const char* contents, const Layout& layout) {
  std::vector<Array> shards;
  for (int device = 0; device < std::ssize(arguments_); ++device) {
    const char* from = contents;
    if (is_split(layout)) {
      const int64_t bytes = bytes_of_shard(layout);
      char* const part = staging_.emplace_back(runtime::pinned_allocator().allocate(bytes)).data();
      if (layout.padded_dims() != layout.dims) std::memset(part, 0, bytes);
      for_each_run(layout, tile_on(layout.sharding, std::ssize(layout.dims), device),
                   [&](int64_t in_whole, int64_t in_shard, int64_t length) {
                     std::memcpy(part + in_shard, contents + in_whole, length);
                   });
      from = part;
    }
    std::tie(shards.emplace_back(), uploads_.emplace_back()) =
        client_.upload(from, layout.dtype, layout.shard_dims(), first_ + device);
  }
  return shards;
}

void Transfers::pass(const std::vector<Array>& shards) {
  for (size_t i = 0; i < shards.size(); ++i) arguments_[i].push_back(shards[i].get());
}

void Transfers::pass(Buffer& buffer, const Layout* layout) {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  Allocation& own = allocation_of(buffer);
  own.note_use(layout);
  if (own.on_device && own.on_device->layout == layout &&
      own.on_device->shards.size() == arguments_.size()) {
    return pass(own.on_device->shards);
  }
  std::vector<Array> shards;
  for (int i = 0; !own.on_device && !own.on_host && i < std::ssize(arguments_); ++i) {
    if (Array blank = client_.allocate(layout->dtype, layout->shard_dims(), first_ + i))
      shards.push_back(std::move(blank));
  }
  if (shards.size() < arguments_.size()) {
    shards = upload(own.download(buffer.bytes), *layout);
    if (!own.is_mapped) staging_.push_back(std::move(own.on_host));
  }
  own.is_mirrored = own.is_mapped;
  pass(own.on_device.emplace(client_, first_, layout, std::move(shards)).shards);
}

void Transfers::pass(std::span<const int64_t> words, ir::DType dtype) {
  char* const copy =
      staging_.emplace_back(runtime::pinned_allocator().allocate(words.size_bytes())).data();
  std::memcpy(copy, words.data(), words.size_bytes());
  pass(temporaries_.emplace_back(upload(copy, {dtype, {std::ssize(words)}})));
}

void Transfers::adopt(Buffer& buffer, const Layout* layout, std::vector<Array> shards) const {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  Allocation& own = allocation_of(buffer);
  own.note_use(layout);
  own.on_device.emplace(client_, first_, layout, std::move(shards));
  own.is_mirrored = false;
  if (!own.is_mapped) own.on_host = {};
}

}  // namespace tarry::pjrt
