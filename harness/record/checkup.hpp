// What an acceptance run records of one worker and its host, beside the times of its trials.

#pragma once

#include <optional>

#include "core/names.hpp"

namespace lockstep {

class WorkerSummary;

/// A network card that training is expected to use.
struct CardFacts {
  std::string name;
  std::optional<double> gbps = {};  ///< As the host rates it.
  std::optional<double> mtu = {};
  bool rdma = false;
  bool tested = false;  ///< Whether one of this worker's links went through it.
};

/// Two network cards that could not connect, or between which a message stalled.
struct DeadLink {
  int peer = 0;
  std::string card;
  std::string peer_card;
  std::string error;
};

/// What NVML said of a GPU during its soak. A GPU may lack any reading.
struct GpuHealth {
  Names slowed_by = {};                           ///< Reasons for throttling, but for the ordinary power cap.
  std::optional<double> uncorrected_errors = {};  ///< Of ECC, since the driver was loaded.
  std::optional<double> corrected_errors = {};    ///< Of ECC, during the soak.
  std::optional<double> remapped_rows = {};
  bool remap_pending = false;
  bool remap_failed = false;
  std::optional<double> temperature_c = {};  ///< The highest.
  std::optional<double> power_limit_w = {};
  std::optional<double> nvlinks = {};        ///< Those that are up.
  std::optional<double> pcie_gb_per_s = {};  ///< One way, at the best that the GPU and its slot can agree on.

  bool has_fault() const {
    return !slowed_by.empty() || uncorrected_errors > 0 || remap_pending || remap_failed;
  }
};

/// Text is empty where the source does not say.
struct Checkup {
  std::string cpu = {};
  std::string driver = {};
  std::string cuda = {};
  std::string nccl = {};
  std::optional<double> host_gpus = {};  ///< Those that any worker of the host could see.

  std::optional<std::vector<CardFacts>> cards = {};  ///< There once links between hosts have been tested.
  bool knows_cards_used = true;                      ///< Whether each link could tell which card it used.
  std::vector<DeadLink> dead_links = {};

  std::optional<double> soak_s = {};
  std::optional<GpuHealth> health = {};
  Names checksums = {};   ///< Of the same training steps, each time that they were run.
  std::string kind = {};  ///< Equal for workers that are equally fast, and that compute the same bits.

  Names hosts = {};                   ///< Rank 0 has every rank's. It is empty for one that never connected.
  std::optional<int> lost_rank = {};  ///< The rank whose silence ended this one.
  bool recorded_its_end = false;
};

Checkup checkup_of(const WorkerSummary& summary);

}  // namespace lockstep
