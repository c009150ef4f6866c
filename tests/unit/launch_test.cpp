#include <unistd.h>

#include <future>
#include <set>

#include "launch/host.hpp"
#include "launch/launcher.hpp"
#include "launch/local_socket.hpp"
#include "launch/network.hpp"
#include "launch/nvml.hpp"
#include "launch/pairing.hpp"
#include "tests/support/scratch.hpp"

namespace lockstep {
namespace {

Seat seat_on(const std::string& host, const std::vector<std::string>& gpus,
             const std::vector<int>& cpus = {0, 1, 2, 3}) {
  return {host, host, host, cpus, 1, 0, {true, !gpus.empty(), gpus, gpus.empty() ? "no GPU is visible" : ""}};
}

TEST(Placement, AutoTakesNcclWhenEachRankHasItsOwnGpu) {
  const std::vector<Seat> seats = {seat_on("a", {"A0", "A1"}), seat_on("b", {"B0", "B1"}),
                                   seat_on("a", {"A0", "A1"})};
  const Placement placement = place_rank({}, seats, 2);
  EXPECT_EQ(placement.backend, "nccl");
  EXPECT_EQ(placement.gpu, 1);
  EXPECT_EQ(placement.hosts, 2);
  EXPECT_EQ(placement.oversubscribed, "");
}

TEST(Placement, ARankThatSeesOneGpuUsesDeviceZero) {
  const Placement placement =
      place_rank({}, {seat_on("a", {"0"}), seat_on("a", {"1"}), seat_on("a", {"2"}), seat_on("a", {"3"})}, 3);
  EXPECT_EQ(placement.gpu, 0);
  EXPECT_EQ(placement.backend, "nccl");
}

TEST(Placement, ASharedGpuMeansGlooAndOversubscription) {
  const std::vector<Seat> seats(2, seat_on("a", {"A0"}));
  EXPECT_EQ(place_rank({}, seats, 1).backend, "gloo");
  EXPECT_EQ(place_rank({}, seats, 1).device, "cuda");
  EXPECT_THAT(place_rank({}, seats, 1).oversubscribed, testing::HasSubstr("share A0"));
  EXPECT_THAT([&] { place_rank({.backend = "nccl"}, seats, 0); },
              refused_with("ranks 0 and 1 share A0 on a"));
}

TEST(Placement, WhatCannotWorkNamesTheHost) {
  Seat broken = seat_on("sick", {});
  EXPECT_EQ(place_rank({}, {broken}, 0).device, "cpu");
  EXPECT_THAT([&] { place_rank({.device = "cuda"}, {broken}, 0); }, refused_with("cuda cannot work on sick"));
  EXPECT_THAT([&] { place_rank({}, {seat_on("a", {"A0"}), broken}, 0); }, refused_with("sick has none"));
  broken.gpus.present = true;
  EXPECT_THAT([&] { place_rank({}, {broken}, 0); }, refused_with("sick has a GPU that cannot be used"));
  EXPECT_EQ(place_rank({.device = "cpu"}, {broken}, 0).device, "cpu");
}

TEST(Placement, ThreadsFollowAffinityQuotaAndLocalRanks) {
  Seat seat = seat_on("a", {}, {0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_EQ(place_rank({}, {seat, seat}, 0).threads, 4);
  EXPECT_EQ(place_rank({}, {seat_on("a", {}, {0}), seat_on("a", {}, {1})}, 0).threads, 1);
  seat.cpu_quota = 4;
  EXPECT_EQ(place_rank({}, {seat, seat}, 0).threads, 2);
  EXPECT_EQ(place_rank({.threads = 2}, {seat, seat}, 0).oversubscribed, "");
  EXPECT_NE(place_rank({.threads = 3}, {seat, seat}, 0).oversubscribed, "");
}

TEST(Host, TheTightestCgroupQuotaCounts) {
  const Scratch root;
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/cpu.max", "150000 100000\n");
  root.write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root / ""), 1.5);
}

Launch launch_with(const std::map<std::string, std::string>& variables, const char* mpi_family = "openmpi") {
  return detect_launch(mpi_family, [&](const std::string& name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

TEST(Launcher, TheInnerOfNestedLaunchersCounts) {
  std::map<std::string, std::string> variables = {
      {"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"SLURM_STEP_NODELIST", "gpu[07-09,12],login"}};
  EXPECT_EQ(launch_with(variables).address, "gpu07");
  EXPECT_FALSE(launch_with(variables).suits_mpi);
  variables.insert({{"OMPI_COMM_WORLD_RANK", "5"}, {"OMPI_COMM_WORLD_SIZE", "8"}});
  EXPECT_EQ(launch_with(variables).rank, 5);
  EXPECT_EQ(launch_with({{"SLURM_PROCID", "0"}}).size, 1) << "a batch script is no launch";
  EXPECT_THAT([] { launch_with({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); }, refused_with("RANK is '2'"));
}

TEST(Launcher, ABuildWithoutMpiNeverAsksMpi) {
  using Bootstrap = Launch::Bootstrap;
  const std::vector<std::pair<std::map<std::string, std::string>, Bootstrap>> launches = {
      {{}, Bootstrap::alone},
      {{{"RANK", "0"}, {"WORLD_SIZE", "1"}}, Bootstrap::alone},
      {{{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"PMI_FD", "5"}}, Bootstrap::pmi},
      {{{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"PMI_RANK", "1"}, {"PMI_FD", "5"}},
       Bootstrap::address},
      {{{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"PMIX_RANK", "1"}}, Bootstrap::address}};
  for (const auto& [variables, bootstrap] : launches) {
    EXPECT_FALSE(launch_with(variables, "none").suits_mpi);
    EXPECT_EQ(launch_with(variables, "none").bootstrap, bootstrap);
  }
}

TEST(Launcher, WithoutOpenMpiItsRanksNeedAnAddressOnlyAcrossHosts) {
  std::map<std::string, std::string> variables = {{"OMPI_COMM_WORLD_RANK", "1"},
                                                  {"OMPI_COMM_WORLD_SIZE", "8"},
                                                  {"OMPI_COMM_WORLD_LOCAL_SIZE", "8"},
                                                  {"PMIX_NAMESPACE", "prterun-a-7@1"}};
  EXPECT_EQ(launch_with(variables, "none").bootstrap, Launch::Bootstrap::local_socket);
  variables["OMPI_COMM_WORLD_LOCAL_SIZE"] = "4";
  EXPECT_THAT([&] { launch_with(variables, "none"); }, refused_with("mpirun -x MASTER_ADDR="));
  variables["MASTER_ADDR"] = "[fd00::1]";
  EXPECT_EQ(launch_with(variables, "none").address, "fd00::1");
}

TEST(Launcher, JobsOnOneHostEachHearTheirOwnRank0) {
  std::vector<std::future<std::string>> heard;
  for (int process = 7; process >= 0; --process) {
    const Launch launch{
        .rank = process / 2, .size = 4, .job = fmt::format("test {} {}", getpid(), process % 2)};
    heard.push_back(std::async(std::launch::async, local_broadcast, launch, std::to_string(process)));
  }
  for (std::size_t at = 0; at < heard.size(); ++at) EXPECT_EQ(heard[at].get(), at % 2 == 0 ? "1" : "0");
}

TEST(Network, ASubnetHoldsAddressesOfItsOwnKindOnly) {
  const Interface four{"eth0", "10.0.16.2", 20};
  const Interface six{"eth0", "fd00:1::2", 64};
  EXPECT_TRUE(four.shares_subnet("10.0.31.9"));
  EXPECT_FALSE(four.shares_subnet("10.0.32.9"));
  EXPECT_TRUE(six.shares_subnet("fd00:1::ffff:9"));
  EXPECT_FALSE(six.shares_subnet("fd00:1:0:1::2"));
  EXPECT_FALSE(four.shares_subnet("a00:1002::") || six.shares_subnet("253.0.0.1"));
  EXPECT_EQ(choose_address({"172.17.0.1", "fd00:1::1"}, {{"docker0", "172.17.0.1", 16}, six}), "fd00:1::1");
}

TEST(Pairing, EveryHostPairOnceAndNoHostTwiceInARound) {
  for (int hosts = 2; hosts < 9; ++hosts) {
    std::vector<Seat> seats;
    while (std::ssize(seats) < 2L * hosts) seats.push_back(seat_on(std::to_string(seats.size() / 2), {}));
    std::set<RankPair> pairs;
    for (const std::vector<RankPair>& round : link_rounds(seats)) {
      std::set<int> busy;
      for (const RankPair& pair : round)
        EXPECT_TRUE(pairs.insert(pair).second && busy.insert(pair.first).second &&
                    busy.insert(pair.second).second);
    }
    EXPECT_EQ(std::ssize(pairs), hosts * (hosts - 1) / 2);
  }
}

TEST(Nccl, TransportsAreReadFromItsLog) {
  EXPECT_EQ(nccl_transports("h:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n"
                            "h:1:2 [0] NCCL INFO Channel 01/0 : 3[1] -> 0[0] [receive] via NET/IB/2/GDRDMA\n"
                            "h:1:2 [0] NCCL INFO Connected all rings\n"),
            "NET/IB/GDRDMA, P2P/CUMEM");
}

TEST(Nvml, ReadsWhatACardHasAndSurvivesItsAbsence) {
  const Nvml nvml("GPU-a", FAKE_NVML);
  EXPECT_EQ(nvml.driver_version(), "580.1");
  EXPECT_EQ(
      dump_json(nvml.readings()),
      R"({"sm_mhz":1400,"memory_mhz":2600,"temperature_c":null,"energy_j":12.5,"throttled_by":["power cap"]})");
  EXPECT_TRUE(Nvml("GPU-b", FAKE_NVML).readings().is_null());
  EXPECT_TRUE(Nvml("GPU-a", "no-such-library.so").readings().is_null());
}

}  // namespace
}  // namespace lockstep
