#include "backends/cpu/machine/topology.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <memory>
#include <string>
#include <thread>

#include "support/locks.h"
#include "support/settings.h"

namespace tarry::cpu {
namespace {

namespace fs = std::filesystem;

using Machine = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

std::atomic<int> cores = 0;

// A forked child is often given cores of its own.
[[maybe_unused]] const bool kRegistered = after_fork_in_child([] { cores = 0; });

// Returns null if hwloc cannot read the machine.
Machine load_machine() {
  hwloc_topology_t created = nullptr;
  if (hwloc_topology_init(&created) != 0) return {nullptr, hwloc_topology_destroy};
  Machine machine(created, hwloc_topology_destroy);
  hwloc_topology_set_flags(created, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(created) != 0) machine.reset();
  return machine;
}

Bitmap allowed_cpus(hwloc_topology_t machine) {
  Bitmap cpus(hwloc_bitmap_alloc_full(), hwloc_bitmap_free);
  hwloc_get_cpubind(machine, cpus.get(), HWLOC_CPUBIND_PROCESS);
  return cpus;
}

// Calls `visit` with each object of a type that has some of `cpus`, and its number of cores.
template <typename Visit>
void for_each(hwloc_topology_t machine, hwloc_obj_type_t type, const Bitmap& cpus, Visit visit) {
  for (hwloc_obj_t x = nullptr; (x = hwloc_get_next_obj_by_type(machine, type, x)) != nullptr;) {
    if (hwloc_bitmap_intersects(x->cpuset, cpus.get()) == 0) continue;
    visit(*x,
          std::max(hwloc_get_nbobjs_inside_cpuset_by_type(machine, x->cpuset, HWLOC_OBJ_CORE), 1));
  }
}

int64_t quota_in(const fs::path& group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : INT64_MAX;
}

}  // namespace

int64_t cpu_quota(const fs::path& membership, const fs::path& mount) {
  int64_t quota = std::min(quota_in(mount), quota_in(mount / "cpu"));
  std::ifstream lines(membership);
  // Version 2 has one hierarchy, which names no controllers. Version 1 has one for the CPU.
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    fs::path group = controllers.empty() ? mount : mount / "cpu";
    for (const fs::path& name : fs::path(path).relative_path())
      quota = std::min(quota, quota_in(group /= name));
  }
  return quota;
}

int available_cores() {
  if (const int64_t given = settings().cores.number(); given != 0) return static_cast<int>(given);
  if (cores != 0) return cores;
  cpu_set_t allowed;
  const int64_t count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : std::thread::hardware_concurrency();
  return cores = static_cast<int>(
             std::clamp<int64_t>(count, 1, cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup")));
}

Topology Topology::detect() {
  Topology found;
  const Machine machine = load_machine();
  if (!machine) return found;
  const Bitmap cpus = allowed_cpus(machine.get());
  for_each(machine.get(), HWLOC_OBJ_L2CACHE, cpus, [&](const hwloc_obj& cache, int sharers) {
    const auto bytes = static_cast<int64_t>(cache.attr->cache.size) / sharers;
    found.l2_bytes = found.l2_bytes == 0 ? bytes : std::min(found.l2_bytes, bytes);
  });
  int nodes = 0;
  for_each(machine.get(), HWLOC_OBJ_NUMANODE, cpus, [&](const hwloc_obj&, int own_cores) {
    found.nodes = ++nodes;
    found.node_cores = std::max(found.node_cores, own_cores);
  });
  return found;
}

const Topology& topology() {
  static const Topology instance = Topology::detect();
  return instance;
}

void interleave(std::span<char> pages) {
  static auto* const machine = load_machine().release();
  if (machine == nullptr) return;
  const Bitmap chosen(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  hwloc_membind_policy_t policy = HWLOC_MEMBIND_DEFAULT;
  if (hwloc_get_membind(machine, chosen.get(), &policy, HWLOC_MEMBIND_THREAD) != 0 ||
      policy != HWLOC_MEMBIND_FIRSTTOUCH) {
    return;
  }
  // It is only a hint, so an error is ignored.
  hwloc_set_area_membind(machine, pages.data(), pages.size(), allowed_cpus(machine).get(),
                         HWLOC_MEMBIND_INTERLEAVE, 0);
}

}  // namespace tarry::cpu
