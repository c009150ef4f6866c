#pragma once

#include "archive/layout.hpp"
#include "train/trainer.hpp"

namespace lockstep {

/// Every rank calls this. Rank 0 writes one file with all their state and their journals so far.
void save_checkpoint(const Rig& rig, const Layout& layout, const std::string& run_id,
                     const Snapshot& snapshot);

/// One rank's part of the checkpoint that a launch goes on from.
struct Resumption {
  std::string place;
  std::string run_id;
  int repeat = 1;
  Json config;
  double time_s = 0;  ///< The rank's own time when it was saved.
  Snapshot snapshot;
  std::string journal;
};

/// Every rank calls this. The newest checkpoint under the output folder is sent from whichever host has it.
Resumption fetch_checkpoint(Session& session, Communicator& host, const Layout& layout, const Config& config);

}  // namespace lockstep
