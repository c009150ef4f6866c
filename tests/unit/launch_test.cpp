#include <unistd.h>

#include <future>
#include <set>

#include "core/text.hpp"
#include "tests/support/scratch.hpp"
#include "trainer/launch/cards.hpp"
#include "trainer/launch/host.hpp"
#include "trainer/launch/launcher.hpp"
#include "trainer/launch/link_rate.hpp"
#include "trainer/launch/local_socket.hpp"
#include "trainer/launch/network.hpp"
#include "trainer/launch/nvml.hpp"
#include "trainer/launch/pairing.hpp"

namespace lockstep {
namespace {

RankHardware hardware_on(const std::string& host, const std::vector<std::string>& gpus,
                         const std::vector<int>& cpus = {0, 1, 2, 3}) {
  return {host, host, host, cpus, 1, 0, {true, !gpus.empty(), gpus, gpus.empty() ? "no GPU is visible" : ""}};
}

TEST(Placement, AutoTakesNcclWhenEachRankHasItsOwnGpu) {
  const std::vector<RankHardware> rank_hardware = {
      hardware_on("a", {"A0", "A1"}), hardware_on("b", {"B0", "B1"}), hardware_on("a", {"A0", "A1"})};
  const Placement placement = place_rank({}, rank_hardware, 2);
  EXPECT_EQ(placement.backend, "nccl");
  EXPECT_EQ(placement.gpu, 1);
  EXPECT_EQ(placement.hosts, 2);
  EXPECT_EQ(placement.oversubscribed, "");
}

TEST(Placement, ARankThatSeesOneGpuUsesDeviceZero) {
  const Placement placement = place_rank(
      {},
      {hardware_on("a", {"0"}), hardware_on("a", {"1"}), hardware_on("a", {"2"}), hardware_on("a", {"3"})},
      3);
  EXPECT_EQ(placement.gpu, 0);
  EXPECT_EQ(placement.backend, "nccl");
  EXPECT_THAT(placement.notes, testing::ElementsAre(testing::HasSubstr("use --gpus-per-node")));
  EXPECT_THAT(place_rank({}, {hardware_on("a", {"0"}), hardware_on("b", {"1"})}, 0).notes,
              testing::IsEmpty());
}

TEST(Placement, MigSlicesOfOneGpuMeanGloo) {
  std::vector<RankHardware> rank_hardware = {hardware_on("a", {"slice 1"}), hardware_on("b", {"slice 2"})};
  for (RankHardware& hardware : rank_hardware) hardware.gpus.bus_ids = {"0000:17:00"};
  EXPECT_EQ(place_rank({}, rank_hardware, 0).backend, "nccl") << "every host has a GPU at that bus id";
  rank_hardware[1].host_id = "a";
  rank_hardware =
      hardware_from_json({hardware_to_json(rank_hardware[0]), hardware_to_json(rank_hardware[1])});
  EXPECT_EQ(place_rank({}, rank_hardware, 0).backend, "gloo");
  EXPECT_EQ(place_rank({}, rank_hardware, 0).oversubscribed, "");
  EXPECT_THAT([&] { place_rank({.backend = "nccl"}, rank_hardware, 0); },
              refused_with("ranks 0 and 1 have MIG slices"));
}

TEST(Placement, ASharedGpuMeansGlooAndOversubscription) {
  const std::vector<RankHardware> rank_hardware(2, hardware_on("a", {"A0"}));
  EXPECT_EQ(place_rank({}, rank_hardware, 1).backend, "gloo");
  EXPECT_EQ(place_rank({}, rank_hardware, 1).device, "cuda");
  EXPECT_THAT(place_rank({}, rank_hardware, 1).oversubscribed, testing::HasSubstr("share A0"));
  EXPECT_THAT([&] { place_rank({.backend = "nccl"}, rank_hardware, 0); },
              refused_with("ranks 0 and 1 share A0 on a"));
}

TEST(Placement, WhatCannotWorkNamesTheHost) {
  RankHardware broken = hardware_on("sick", {});
  EXPECT_EQ(place_rank({}, {broken}, 0).device, "cpu");
  EXPECT_THAT([&] { place_rank({.device = "cuda"}, {broken}, 0); }, refused_with("cuda cannot work on sick"));
  EXPECT_THAT([&] { place_rank({}, {hardware_on("a", {"A0"}), broken}, 0); }, refused_with("sick has none"));
  broken.gpus.present = true;
  EXPECT_THAT([&] { place_rank({}, {broken}, 0); }, refused_with("sick has a GPU that cannot be used"));
  EXPECT_EQ(place_rank({.device = "cpu"}, {broken}, 0).device, "cpu");
}

TEST(Placement, ThreadsFollowAffinityQuotaAndLocalRanks) {
  RankHardware hardware = hardware_on("a", {}, {0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_EQ(place_rank({}, {hardware, hardware}, 0).threads, 4);
  EXPECT_EQ(place_rank({}, {hardware_on("a", {}, {0}), hardware_on("a", {}, {1})}, 0).threads, 1);
  hardware.cpu_quota = 4;
  EXPECT_EQ(place_rank({}, {hardware, hardware}, 0).threads, 2);
  EXPECT_EQ(place_rank({.threads = 2}, {hardware, hardware}, 0).oversubscribed, "");
  EXPECT_NE(place_rank({.threads = 3}, {hardware, hardware}, 0).oversubscribed, "");
}

TEST(Placement, OmpNumThreadsCountsUnlessTorchrunOrTheConfigSetsTheThreads) {
  const auto place = [](const OpenMpSettings& openmp, std::optional<std::int64_t> threads = {}) {
    RankHardware hardware = hardware_on("a", {});
    hardware.openmp = openmp;
    const Placement placement = place_rank({.threads = threads}, {hardware_on("b", {}), hardware}, 0);
    return fmt::format("{} {}", placement.threads, join(placement.notes));
  };
  EXPECT_EQ(place({}), "4 ");
  EXPECT_THAT(place({"2,1"}), testing::StartsWith("2 OMP_NUM_THREADS=2,1 is honoured"));
  EXPECT_THAT(place({"1", true}), testing::StartsWith("4 OMP_NUM_THREADS=1 is torchrun's default"));
  EXPECT_THAT(place({"1"}, 3), testing::StartsWith("3 OMP_NUM_THREADS=1 gives way to the key"));
  EXPECT_THAT(place({"0"}), testing::StartsWith("4 OMP_NUM_THREADS=0 is not a number from 1"));
  EXPECT_EQ(place({"3"}, 3), "3 ");
}

TEST(Placement, ThreadsThatArePinnedOnTopOfEachOtherAreOversubscribed) {
  RankHardware hardware = hardware_on("a", {});
  hardware.threads_per_core = 2;
  hardware.openmp.binding = "OMP_PLACES=cores";
  const auto crowding = [&](const std::vector<int>& first, const std::vector<int>& second) {
    Placement placement;
    check_thread_binding({hardware, hardware}, {Json(first), Json(second)}, placement);
    return placement.oversubscribed;
  };
  EXPECT_THAT(crowding({0}, {0}), testing::HasSubstr("OMP_PLACES=cores"));
  EXPECT_THAT(crowding({0, 2}, {0, 2}), testing::HasSubstr("OMP_PLACES=cores"));
  EXPECT_EQ(crowding({0}, {1}), "");
  EXPECT_EQ(crowding(hardware.cpus, hardware.cpus), "");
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

TEST(Pairing, EveryRankMeetsEveryOtherHostAndNoHostIsTwiceInARound) {
  for (int hosts = 2; hosts < 9; ++hosts) {
    std::vector<RankHardware> rank_hardware;  // Three ranks on the first host, and two on each other.
    while (std::ssize(rank_hardware) <= 2L * hosts)
      rank_hardware.push_back(hardware_on(std::to_string(rank_hardware.size() % hosts), {}));
    std::set<std::pair<int, int>> rank_met_host;
    for (const std::vector<LinkTurn>& round : link_rounds(rank_hardware, 1, /*all_pairs=*/true)) {
      std::set<int> busy;
      for (const LinkTurn& turn : round) {
        EXPECT_TRUE(busy.insert(turn.first % hosts).second && busy.insert(turn.second % hosts).second);
        rank_met_host.insert({{turn.first, turn.second % hosts}, {turn.second, turn.first % hosts}});
      }
    }
    EXPECT_EQ(rank_met_host.size(), rank_hardware.size() * (hosts - 1));
  }
  EXPECT_EQ(link_rounds({hardware_on("a", {}), hardware_on("b", {})}, 4, false).size(), 4);
  EXPECT_EQ(link_rounds(std::vector(8, hardware_on("a", {})), 1, false).size(), 1);
}

TEST(Pairing, TheRoundsDoNotGrowWithTheHosts) {
  constexpr int ranks_per_host = 2;
  for (const int hosts : {9, 10, 17, 64, 255, 256, 1000}) {
    std::vector<RankHardware> rank_hardware;
    while (std::ssize(rank_hardware) < std::int64_t{hosts} * ranks_per_host)
      rank_hardware.push_back(hardware_on(std::to_string(rank_hardware.size() / ranks_per_host), {}));
    const auto rounds = link_rounds(rank_hardware, 1, /*all_pairs=*/false);
    EXPECT_EQ(rounds.size(), 8 * ranks_per_host);
    std::vector<std::set<int>> partners(rank_hardware.size());
    for (const std::vector<LinkTurn>& round : rounds) {
      std::set<int> busy;
      for (const LinkTurn& turn : round) {
        EXPECT_TRUE(busy.insert(turn.first / ranks_per_host).second &&
                    busy.insert(turn.second / ranks_per_host).second);
        EXPECT_TRUE(partners[turn.first].insert(turn.second).second) << "a pair met twice";
        partners[turn.second].insert(turn.first);
      }
    }
    for (int rank = 0; rank < std::ssize(partners); ++rank) {
      EXPECT_GE(partners[rank].size(), hosts > 17 ? 5 : 4) << hosts;
      EXPECT_TRUE(rank < ranks_per_host || partners[rank].contains(rank - ranks_per_host));
    }
  }
}

TEST(Cards, PairBySubnetBeforeName) {
  const auto pairs = pair_cards(
      {{"eth0", "10.0.0.1", 24}, {"ib0", "10.1.0.1", 24}, {"rail", "10.8.1.1", 31}, {"lone", "10.9.0.1", 24}},
      {{"eth0", "10.0.0.2", 24},
       {"ib0", "10.2.0.2", 24},
       {"ibp5s0", "10.1.0.2", 24},
       {"rail", "10.8.2.1", 31}});
  Names names;
  for (const auto& [first, second] : pairs) names.push_back(first.name + "-" + second.name);
  EXPECT_EQ(names, (Names{"eth0-eth0", "ib0-ibp5s0", "rail-rail", "ib0-ib0"}));
}

TEST(Cards, CountersShowWhichCardsCarriedAMessage) {
  const Scratch root;
  root.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
  root.write("sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n");
  EXPECT_EQ(rdma_ports(root / ""), Names{"mlx5_0:1"});
  const Names cards = {"eth0", "eth1", "mlx5_0:1"};
  const Traffic before = card_traffic(cards, root / "");
  root.write("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", "250\n");
  root.write("sys/class/net/eth0/statistics/rx_bytes", "1000\n");
  root.write("sys/class/net/eth1/statistics/tx_bytes", "10\n");
  const Traffic after = card_traffic(cards, root / "");
  EXPECT_EQ(busy_cards(before, after, 2000, ""), (Names{"eth0", "mlx5_0:1"}));
  EXPECT_EQ(busy_cards(before, after, 1000, "eth0"), Names{"eth0"});
  EXPECT_EQ(busy_cards(before, after, 10'000, "eth1"), Names{});
}

TEST(Cards, AreRatedByTheDeviceThatOneConnectionUses) {
  const Scratch root;
  for (const char* card : {"real0", "bond0/lower_real0", "virtio0"})
    root.write(fmt::format("sys/class/net/{}/device/vendor", card), "1");
  for (const auto& [card, mbps] : {std::pair("real0", "25000\n"),
                                   {"bond0/lower_real0", "25000\n"},
                                   {"bond0", "50000\n"},
                                   {"virtio0", "-1\n"},
                                   {"veth0", "10000\n"}})
    root.write(fmt::format("sys/class/net/{}/speed", card), mbps);
  root.write("sys/class/net/real0/mtu", "9000\n");
  root.write("sys/class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)\n");
  root.write("sys/class/infiniband/mlx5_0/device/net/ib0/mtu", "4092\n");
  const auto details = [&](const char* card) { return card_details(card, root / ""); };
  EXPECT_EQ(details("real0"), (Json{{"gbps", 25}, {"mtu", 9000}, {"rdma", false}}));
  EXPECT_EQ(details("mlx5_0:1"), (Json{{"gbps", 400}, {"mtu", 4092}, {"rdma", true}}));
  EXPECT_EQ(details("bond0")["gbps"], 25);
  EXPECT_TRUE(details("virtio0")["gbps"].is_null() && details("veth0")["gbps"].is_null());
}

TEST(Nvml, ASoakKeepsEveryReasonForThrottlingAndOnlyItsOwnCorrectedErrors) {
  const Json first = Nvml("GPU-a", FAKE_NVML).health();
  Json hot = first;
  hot.update({{"throttled_by", Json::array({"power brake"})}, {"temperature_c", 88}});
  Json last = first;
  last["corrected_errors"] = 5;
  const Json health = health_over_soak({first, hot, last});
  EXPECT_EQ(health["throttled_by"], Json::array({"power brake", "power cap"}));
  for (const auto& [name, value] : {std::pair("temperature_c", 88),
                                    {"corrected_errors", 3},
                                    {"uncorrected_errors", 0},
                                    {"power_limit_w", 700},
                                    {"nvlinks", 18}})
    EXPECT_EQ(health[name], value) << name;
}

TEST(Nvml, EnergyIsGivenOnlyOverALongEnoughSpan) {
  const auto energy = [](double to_j, double seconds) {
    return epoch_telemetry({{"energy_j", 100}}, Json::object(), {{"energy_j", to_j}}, seconds);
  };
  EXPECT_EQ(energy(1600, 5)["energy_j"], 1500);
  EXPECT_TRUE(energy(130, 0.1)["energy_j"].is_null());
  EXPECT_EQ(energy(130, 0.1)["energy_counter_j"], 130);
  EXPECT_TRUE(energy(100, 60)["energy_j"].is_null()) << "a counter that stands still measures nothing";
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
