// What a prediction says of itself: where each part came from, and what it had to assume.

#pragma once

#include <algorithm>

#include "record/run.hpp"

namespace lockstep {

struct ForecastCaveat {
  enum class Kind : std::uint8_t {
    network_unknown,       ///< Nothing is predicted.
    method_needs_a_run,    ///< Nothing is predicted for the variant in `subject`.
    does_not_fit_cluster,  ///< Nothing is predicted there; `subject` says why.
    link_within_host,      ///< The link between hosts is taken to be the one within a host.
    local_link_unknown,    ///< The link within a host counts as free.
    latency_unknown,
    sizes_unmeasured,  ///< The messages are far larger than any that was measured on their link.
    hosts_unknown,     ///< The runs are taken to have had `figure` workers on a host.
    no_lone_step,      ///< Nothing shows one worker's step, so there is no speedup.
    encoding_unknown,  ///< The encoding of the variant in `subject` counts as free.
    tensors_unknown,   ///< The model is taken to have equal layers.
    fixed_sub_groups,  ///< Sub-groups are taken to keep their size.
    scaling_unknown,   ///< It is taken to be weak.
    batch_ignored,
    profiled,
    contention,           ///< Workers that shared a host in `subject` computed `figure` times as slowly.
    short_of_processors,  ///< The same, judged without a lone run by the time in which they had a processor.
    straggler,            ///< A rank of the run in `subject` was steadily slower than the others.
    other_machine,        ///< A sweep from the machine in `subject` supplied a link.
    sweep_disagrees,      ///< With the sweep's link, the step of the run in `subject` is off by `figure`.
  };

  Kind kind = Kind::network_unknown;
  std::string subject = {};
  double figure = 0;

  bool operator==(const ForecastCaveat&) const = default;
};

struct ForecastSource {
  enum class Part : std::uint8_t { compute, collectives, link_within_host, link_between_hosts };

  Part part = Part::compute;
  const Run* run = nullptr;  ///< Null for a number that the user stated.

  auto operator<=>(const ForecastSource&) const = default;
};

/// Each caveat and source once, in the order in which they came up.
struct Provenance {
  std::vector<ForecastCaveat> caveats = {};
  std::vector<ForecastSource> sources = {};

  void note(ForecastCaveat::Kind kind, std::string subject = "", double figure = 0) {
    ForecastCaveat caveat{kind, std::move(subject), figure};
    if (std::ranges::count(caveats, caveat) == 0) caveats.push_back(std::move(caveat));
  }

  void credit(ForecastSource::Part part, const Run* run) {
    if (std::ranges::count(sources, ForecastSource{part, run}) == 0) sources.push_back({part, run});
  }
};

}  // namespace lockstep
