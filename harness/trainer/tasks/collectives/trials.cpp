#include "trainer/tasks/collectives/trials.hpp"

#include <ATen/ops/zeros.h>

#include <cmath>
#include <set>

#include "core/stats.hpp"
#include "record/collective_test.hpp"
#include "trainer/tasks/collectives/known_values.hpp"
#include "trainer/tasks/collectives/link_trials.hpp"
#include "trainer/tasks/collectives/worker_trials.hpp"

namespace lockstep {
namespace {

class Trials {
 public:
  Trials(const TaskContext& task, TrialLog& log)
      : task_(task), log_(log), config_(task.config.collectives), rank_(task.group.rank()) {}

  std::optional<Stop> sweep() {
    for (const std::string& op : config_.ops) {
      for (const std::string& dtype : config_.dtypes) {
        task_.say(fmt::format("{} in {}", op, dtype));
        for (const std::int64_t elements : sizes(op)) {
          if (auto stop = log_.stop()) return stop;
          const TimedSize timed = measure_collective(&task_.group, op, dtype, elements);
          if (op == "all_reduce" && dtype == "fp32") all_reduces_.push_back(timed);
        }
      }
    }
    return std::nullopt;
  }

  /// All hosts at once. On a single host, the all-reduce of the whole cluster is this one.
  std::optional<Stop> all_reduce_within_hosts() {
    const std::vector<int> hosts = host_numbers(task_.rank_hardware);
    const std::size_t count = std::set(hosts.begin(), hosts.end()).size();
    if (count == 1 || count == hosts.size()) return std::nullopt;
    task_.say("all_reduce within each host");
    const bool is_alone = std::ranges::count(hosts, hosts[rank_]) == 1;
    const auto group = task_.group.split(is_alone ? Communicator::no_color : hosts[rank_], rank_, "host");
    return grow_all_reduce(group.get(), {}, static_cast<int>(hosts.size() / count));
  }

  std::optional<Stop> all_reduce_of_cluster() {
    return grow_all_reduce(&task_.group, all_reduces_, task_.group.size());
  }

 private:
  std::vector<double> time(std::int64_t repeats, const std::function<void()>& work) const {
    return time_repeats(task_.device, repeats, work);
  }

  /// Where the array is dealt out to the ranks, its size is rounded up to a multiple of them.
  std::vector<std::int64_t> sizes(const std::string& op) const {
    const std::int64_t unit = op == "all_reduce" || op == "broadcast" ? 1 : task_.group.size();
    std::vector<std::int64_t> all;
    for (int power = 0;; ++power) {
      const std::int64_t size =
          std::llround(static_cast<double>(config_.min_elements) * std::pow(config_.growth, power));
      if (size > config_.max_elements) return all;
      const std::int64_t rounded = (size + unit - 1) / unit * unit;
      if (all.empty() || rounded > all.back()) all.push_back(rounded);
    }
  }

  /// Goes on from the sizes that were `timed` until the rate is level, so that the last can be judged.
  std::optional<Stop> grow_all_reduce(Communicator* group, std::vector<TimedSize> timed, int ranks) {
    for (std::int64_t bytes = 256 << 10;; bytes *= 4) {
      if (!timed.empty() && is_level(timed.size() > 1 ? std::optional(timed[timed.size() - 2]) : std::nullopt,
                                     timed.back(), ranks))
        return std::nullopt;
      if (!timed.empty() && static_cast<double>(bytes) < 2 * timed.back().bytes) continue;
      if (auto stop = log_.stop()) return stop;
      timed.push_back(measure_collective(group, "all_reduce", "fp32", bytes / 4));
    }
  }

  double greatest_of_ranks(double own) const { return std::ranges::max(task_.session.all_gather(own)); }

  /// Every rank calls it, with null if it is in no group. Gives the mean time of the slowest rank.
  TimedSize measure_collective(Communicator* group, const std::string& op, const std::string& dtype,
                               std::int64_t elements) {
    const at::ScalarType half = dtype == "fp16" ? at::kHalf : at::kBFloat16;
    const auto options = at::device(task_.device.where()).dtype(dtype == "fp32" ? at::kFloat : half);
    const KnownCollective known =
        known_collective(static_cast<Op>(std::ranges::find(op_names, op) - op_names.begin()), elements,
                         options, group != nullptr ? group->rank() : 0, group != nullptr ? group->size() : 1);
    const auto run = [&] {
      if (group != nullptr) group->run(known.operation);
    };
    run();
    task_.device.synchronize();
    task_.session.agree([&] {
      if (known.holds()) return;
      const std::string problem = fmt::format("{} of {} {} elements gave wrong values", op, elements, dtype);
      task_.warn(Flaw::wrong_values, problem);
      throw RunError("{}; check the network and the hosts' memory", problem);
    });
    known.operation.input.zero_();  // Summed in place again and again, any other value would overflow.

    const double slowest_s = greatest_of_ranks(least(time(2, run)));
    const double repeats = std::clamp(config_.seconds_per_size / std::max(slowest_s, 1e-9), 3.0,
                                      static_cast<double>(config_.repeats));
    // The first of them brings the ranks together.
    std::vector<double> seconds = time(static_cast<std::int64_t>(repeats) + 1, run);
    seconds.erase(seconds.begin());
    Json trial = {{"kind", "collective"}, {"op", op}, {"dtype", dtype}, {"bytes", known.operation.bytes()}};
    const bool is_of_cluster = group == &task_.group;
    const int first_rank = is_of_cluster ? 0 : host_numbers(task_.rank_hardware)[rank_];
    if (!is_of_cluster) trial.update({{"kind", "host_collective"}, {"rank", first_rank}});
    if (group != nullptr) log_.record(first_rank, trial, seconds);
    log_.advance(is_of_cluster ? 1 : task_.group.size());
    return {known.operation.bytes(), greatest_of_ranks(mean(seconds))};
  }

  const TaskContext& task_;
  TrialLog& log_;
  const CollectivesConfig& config_;
  int rank_;
  std::vector<TimedSize> all_reduces_;  ///< Those of the sweep, in fp32.
};

/// Rank 0 names every rank's host, so that one whose records are lost can still be named.
void record_hosts(const TaskContext& task) {
  Json event = Json::object();
  std::set<std::string> gpus;
  for (const RankHardware& hardware : task.rank_hardware) {
    if (task.session.rank() == 0) event["names"].push_back(hardware.host);
    if (hardware.host_id == task.rank_hardware[task.session.rank()].host_id)
      gpus.insert(hardware.gpus.uuids.begin(), hardware.gpus.uuids.end());
  }
  // A GPU that this build or the driver cannot use still counts, as one that was not tested.
  event["gpus"] =
      std::max<std::size_t>(gpus.size(), task.rank_hardware[task.session.rank()].gpus.present ? 1 : 0);
  task.journal.event("hosts", event);
  task.journal.flush();
}

}  // namespace

std::optional<Stop> run_trials(const TaskContext& task) {
  const CollectivesConfig& config = task.config.collectives;
  TrialLog log(task);
  Trials trials(task, log);
  if (config.compute || config.links) record_hosts(task);
  // NCCL connects on first use, and that needs every rank.
  task.group.run({Op::all_reduce, at::zeros({1}, task.device.where())});
  task.device.synchronize();
  std::optional<Stop> stop;
  if (config.compute) stop = run_worker_trials(task, log);
  if (config.links && !stop) stop = run_link_trials(task, log);
  if (config.links && !stop) stop = trials.all_reduce_within_hosts();
  if (!stop) stop = trials.sweep();
  if (config.links && !stop && task.group.size() > 1) stop = trials.all_reduce_of_cluster();
  return stop;
}

}  // namespace lockstep
