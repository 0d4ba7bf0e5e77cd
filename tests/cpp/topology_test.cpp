#include "backends/cpu/machine/topology.h"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

namespace tarry::cpu {
namespace {

namespace fs = std::filesystem;

class Quota : public testing::Test {
 protected:
  ~Quota() override { fs::remove_all(mount_); }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((mount_ / file).parent_path());
    std::ofstream(mount_ / file) << text << "\n";
  }
  int64_t quota_of(const std::string& membership) const {
    write("membership", membership);
    return cpu_quota(mount_ / "membership", mount_);
  }

 private:
  fs::path mount_ = testing::TempDir() + "tarry-cgroups-" + std::to_string(getpid());
};

TEST_F(Quota, IsTheTightestOfTheEnclosingGroups) {
  write("pods/cpu.max", "250000 100000");
  write("pods/one/cpu.max", "max 100000");
  write("pods/one/job:a/cpu.max", "800000 100000");
  write("pods/one/job:b/cpu.max", "50000 100000");
  EXPECT_EQ(quota_of("0::/pods/one/job:a"), 3);
  EXPECT_EQ(quota_of("0::/pods/one/job:b"), 1);
  EXPECT_EQ(quota_of("0::/"), INT64_MAX);
}

TEST_F(Quota, OfVersionOneIsThatOfTheCpuController) {
  for (const auto& [group, quota] : {std::pair{"a", 400}, {"a/b", -1}, {"c", 100}}) {
    write(fs::path("cpu") / group / "cpu.cfs_quota_us", std::to_string(quota));
    write(fs::path("cpu") / group / "cpu.cfs_period_us", "100");
  }
  EXPECT_EQ(quota_of("5:cpuset:/c\n4:cpuacct,cpu:/a/b\n0::/"), 4);
}

// A container's own group is mounted as the root, whatever path the list gives it.
TEST_F(Quota, OfAContainerIsAtTheMount) {
  write("cpu.max", "600000 100000");
  EXPECT_EQ(quota_of("0::/docker/1234"), 6);
}

TEST(Topology, CountsPhysicalCoresAndTheirShareOfACache) {
  setenv("HWLOC_SYNTHETIC", "package:2 group:2 [numa] l2:3(size=4194304) core:4 pu:2", 1);
  const Topology found = Topology::detect();
  unsetenv("HWLOC_SYNTHETIC");
  EXPECT_EQ(found.nodes, 4);
  EXPECT_EQ(found.node_cores, 12);
  EXPECT_EQ(found.l2_bytes, 1 << 20);
}

int policy_after_interleaving() {
  constexpr size_t kBytes = 1 << 20;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  interleave({static_cast<char*>(pages), kBytes});
  int policy = -1;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0, pages, MPOL_F_ADDR);
  munmap(pages, kBytes);
  return policy;
}

TEST(Topology, PagesAreInterleavedUnlessTheUserHasAPolicy) {
  constexpr unsigned long kFirstNode = 1;
  if (syscall(SYS_set_mempolicy, MPOL_BIND, &kFirstNode, 64) != 0)
    GTEST_SKIP() << "this system has no memory policies";
  EXPECT_EQ(policy_after_interleaving(), MPOL_DEFAULT);
  syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0);
  EXPECT_EQ(policy_after_interleaving(), MPOL_INTERLEAVE);
}

}  // namespace
}  // namespace tarry::cpu
