#include <algorithm>

#include "record/summary.hpp"

namespace lockstep {
namespace {

/// In the order of Trial::Kind.
constexpr std::array<std::string_view, 5> trial_kinds = {"collective", "link", "compute", "copy",
                                                         "host_collective"};

Trial trial_from_event(const Json& event, Trial::Kind kind, int workers) {
  const auto rank_at = [&](const char* key) {
    return static_cast<int>(std::clamp<double>(number_at(event, key).value_or(0), 0, workers - 1));
  };
  return {kind,
          text_at(event, "op"),
          text_at(event, "dtype"),
          text_at(event, "device"),
          number_at(event, "bytes").value_or(0),
          number_at(event, "flops").value_or(0),
          rank_at("rank"),
          rank_at("peer"),
          {},
          text_at(event, "card"),
          text_at(event, "peer_card"),
          /*averaged=*/false,
          member(event, "wrong_values") == true};
}

}  // namespace

std::vector<Trial> recorded_trials(const std::vector<const WorkerSummary*>& ranks, int workers,
                                   const TableStore& tables) {
  // Every rank records a collective under the same number, and it is over when the slowest is done.
  std::map<double, Trial> numbered;
  for (const WorkerSummary* worker : ranks) {
    for (const Json* event : worker->events("trial")) {
      const auto* kind = std::ranges::find(trial_kinds, text_at(*event, "kind"));
      if (kind == trial_kinds.end())
        continue;  // A later release's, which readers ignore like any unknown event.
      numbered.try_emplace(
          number_at(*event, "trial").value_or(-1),
          trial_from_event(*event, static_cast<Trial::Kind>(kind - trial_kinds.begin()), workers));
    }
    const Records records = tables.read(worker->rank(), "trials", {"trial", "seconds"});
    std::map<const Trial*, std::size_t> seen;
    for (std::size_t row = 0; row < records.rows; ++row) {
      const auto trial = numbered.find(records["trial"][row]);
      if (trial == numbered.end()) continue;
      std::vector<double>& seconds = trial->second.seconds;
      const std::size_t repeat = seen[&trial->second]++;
      seconds.resize(std::max(seconds.size(), repeat + 1));
      seconds[repeat] = std::max(seconds[repeat], records["seconds"][row]);
    }
  }
  std::vector<Trial> trials;
  for (auto& [number, trial] : numbered) {
    if (!trial.seconds.empty()) trials.push_back(std::move(trial));
  }
  return trials;
}

}  // namespace lockstep
