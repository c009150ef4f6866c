#include "analyzer/formats/profiler/trace_run.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace lockstep::profiler {
namespace {

/// How far two hosts' clocks may be apart. Files in one folder are more likely to belong together.
constexpr double skew_in_a_folder_s = 1800;
constexpr double skew_across_folders_s = 5;

fs::path folder_of(const RankTrace& trace) { return fs::path(trace.path).parent_path(); }
const RankTrace& first_of(const Cycle& cycle) { return *cycle.begin()->second; }
bool is_numbered(const RankTrace& trace) { return trace.marks == StepMarks::profiler_step; }

/// What all the traces of a job have in common.
auto job_kind(const RankTrace& trace) {
  return std::tuple(trace.workers, trace.backend, trace.rank.has_value(), is_numbered(trace),
                    trace.steps.empty());
}

bool could_share_a_cycle(const RankTrace& one, const RankTrace& other, double skew_s) {
  if (!one.rank || job_kind(one) != job_kind(other)) return false;
  if (is_numbered(one) && (one.steps.back().number < other.steps.front().number ||
                           other.steps.back().number < one.steps.front().number))
    return false;
  const bool one_clock = !one.host.empty() && one.host == other.host;
  return seconds_apart(one, other) <= (one_clock ? 0 : skew_s);
}

/// Ranks wait for each other in every step, so a job's traces begin and end at nearly the same times.
double distance_s(const RankTrace& one, const RankTrace& other) {
  const double later_s = one.start_unix_s - other.start_unix_s;
  return std::abs(later_s) + std::abs(later_s + one.length_s - other.length_s);
}

bool share_a_rank(const Cycle& few, const Cycle& many) {
  return std::ranges::any_of(few, [&](const auto& entry) { return many.contains(entry.first); });
}

/// Joins parts of cycles. Those that begin with the same rank compete, and the nearest pair is joined first.
std::vector<Cycle> join_nearest(std::vector<Cycle> parts, double skew_s) {
  std::map<int, std::vector<Cycle>> by_first_rank;
  for (Cycle& part : parts) by_first_rank[part.begin()->first].push_back(std::move(part));
  std::vector<Cycle> cycles;
  for (auto& [rank, rivals] : by_first_rank) {
    std::vector<std::tuple<double, std::size_t, std::size_t>> pairs;
    for (std::size_t part = 0; part < rivals.size(); ++part) {
      const RankTrace& own = first_of(rivals[part]);
      for (std::size_t cycle = 0; cycle < cycles.size(); ++cycle) {
        if (could_share_a_cycle(own, first_of(cycles[cycle]), skew_s))
          pairs.emplace_back(distance_s(own, first_of(cycles[cycle])), part, cycle);
      }
    }
    std::ranges::sort(pairs);
    for (const auto& [distance, part, cycle] : pairs) {
      if (!share_a_rank(rivals[part], cycles[cycle])) cycles[cycle].merge(rivals[part]);
    }
    for (Cycle& part : rivals) {
      if (!part.empty()) cycles.push_back(std::move(part));
    }
  }
  return cycles;
}

/// Containers give every job the same process ids, so the step numbers must go on rising too. Where there are
/// none, the folder must be the same.
bool continues(const RankTrace& later, const RankTrace& earlier) {
  if (later.process == 0 || later.process != earlier.process || later.host != earlier.host ||
      job_kind(later) != job_kind(earlier) || later.start_unix_s < earlier.start_unix_s + earlier.length_s)
    return false;
  if (!is_numbered(later)) return folder_of(later) == folder_of(earlier);
  if (later.steps.front().number <= earlier.steps.back().number) return false;
  // A folder for each cycle, as in "iteration_10" and "iteration_20", differs only in its number.
  const auto without_digits = [](const RankTrace& trace) {
    std::string folder = folder_of(trace);
    std::erase_if(folder, [](char each) { return each >= '0' && each <= '9'; });
    return folder;
  };
  return without_digits(later) == without_digits(earlier);
}

bool continues(const Cycle& later, const Job& job) {
  bool shares_a_rank = false;
  for (const auto& [rank, trace] : later) {
    const auto last =
        std::find_if(job.rbegin(), job.rend(), [&](const Cycle& each) { return each.contains(rank); });
    if (last == job.rend()) continue;
    if (!continues(*trace, *last->at(rank))) return false;
    shares_a_rank = true;
  }
  return shares_a_rank;
}

}  // namespace

double seconds_apart(const RankTrace& one, const RankTrace& other) {
  return std::max(one.start_unix_s, other.start_unix_s) -
         std::min(one.start_unix_s + one.length_s, other.start_unix_s + other.length_s);
}

std::vector<Job> jobs_among(std::vector<RankTrace>& traces) {
  std::map<fs::path, std::vector<Cycle>> folders;
  std::set<std::tuple<fs::path, std::optional<int>, std::int64_t, double, double, std::size_t>> seen;
  for (RankTrace& trace : traces) {
    if (seen.emplace(folder_of(trace), trace.rank, trace.process, trace.start_unix_s, trace.length_s,
                     trace.events)
            .second)
      folders[folder_of(trace)].push_back({{trace.rank.value_or(0), &trace}});
  }
  std::vector<Cycle> parts;
  for (auto& [folder, own] : folders)
    std::ranges::move(join_nearest(std::move(own), skew_in_a_folder_s), std::back_inserter(parts));
  std::vector<Cycle> cycles = join_nearest(std::move(parts), skew_across_folders_s);
  std::ranges::stable_sort(cycles, {}, [](const Cycle& cycle) { return first_of(cycle).start_unix_s; });

  std::vector<Job> jobs;
  for (Cycle& cycle : cycles) {
    const auto job =
        std::find_if(jobs.rbegin(), jobs.rend(), [&](const Job& each) { return continues(cycle, each); });
    (job == jobs.rend() ? jobs.emplace_back() : *job).push_back(std::move(cycle));
  }
  return jobs;
}

}  // namespace lockstep::profiler
