// The cores, caches and memory of the machine, as far as this process may use them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace tarry::cpu {

// How many threads can really run at once, given this process's affinity and CPU quota. The setting
// `cores` overrides it.
int available_cores();

// The tightest quota, in cores, of a process's cgroups and all that enclose them. `membership` is
// the file that lists them, and `mount` where they are mounted.
int64_t cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& mount);

struct Topology {
  // Asks hwloc, whose own variables can describe another machine to it.
  static Topology detect();

  int64_t l2_bytes = 0;  // the least that a physical core has to itself; 0 if it is unknown
  int nodes = 1;         // NUMA nodes
  int node_cores = 1;    // physical cores in the largest of them
};

const Topology& topology();

// Spreads untouched pages over the NUMA nodes of this process's cores, unless the user has chosen a
// policy. Every core reads the weights, and the arena is divided anew by each kernel, so no page
// belongs to one node. The first touch would crowd them into that of the thread that uploads them.
void interleave(std::span<char> pages);

}  // namespace tarry::cpu
