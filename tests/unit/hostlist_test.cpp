#include "core/hostlist.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace lockstep {
namespace {

TEST(Hostlist, IsWrittenAsSlurmWritesIt) {
  EXPECT_EQ(
      compress_hostlist({"gpu010", "gpu009", "gpu001", "login", "n9", "n10", "n12", "r1n1", "r2n1", "n10"}),
      "gpu[001,009-010],login,n[9-10,12],r1n1,r2n1");
  EXPECT_EQ(expand_hostlist("r[1-2]n[08-09],x", "list"), (Names{"r1n08", "r1n09", "r2n08", "r2n09", "x"}));
}

TEST(Hostlist, ExpandsToTheHostsThatWereCompressed) {
  std::mt19937 draw(1);  // NOLINT(bugprone-random-generator-seed): the cases must repeat.
  for (int trial = 0; trial < 200; ++trial) {
    std::set<std::string> hosts;
    for (int count = 0; count < 40; ++count)
      hosts.insert(fmt::format("{}{:0{}}{}", draw() % 2 == 0 ? "n" : "a-1b", draw() % 15, draw() % 3 + 1,
                               draw() % 9 == 0 ? "x" : ""));
    const Names again = expand_hostlist(compress_hostlist({hosts.begin(), hosts.end()}), "list");
    EXPECT_EQ(std::set(again.begin(), again.end()), hosts);
    EXPECT_EQ(again.size(), hosts.size());
  }
}

TEST(Hostlist, ReadsHostfilesAndRefusesMalformedLists) {
  EXPECT_EQ(hosts_in_file("# rack 7\nn10 slots=8\nn2:8\n\nn2\tmax_slots=8 # again\nm[1-2] 8\n", "hosts"),
            (Names{"m1", "m2", "n2", "n10"}));
  EXPECT_EQ(hosts_in_file("127.0.0.1 localhost\n127.0.1.1 login\n::1 localhost ip6-localhost\n"
                          "fe00::0 ip6-localnet\nff02::1 ip6-allnodes\nfd00::7 n7\n",
                          "hosts"),
            Names{"n7"});
  EXPECT_THROW(hosts_in_file("NODELIST NODES PARTITION STATE\nn1 1 gpu* idle\n", "hosts"), InputError);
  EXPECT_EQ(hosts_in_file("10.0.0.1 n1.example.org n1\nroot@n2\n", "hosts"), (Names{"n1.example.org", "n2"}));
  for (const char* list :
       {"n[1-", "n]", "n[]", "n[3-1]", "n[a]", "n[1-2-3]", "n[1-999999999]", "n[1-999][1-999]"})
    EXPECT_THROW(expand_hostlist(list, "list"), InputError) << list;
}

}  // namespace
}  // namespace lockstep
