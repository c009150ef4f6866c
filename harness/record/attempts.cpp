// The part of case_rule.hpp that says which attempts count.

#include <algorithm>

#include "core/files.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "record/case_rule.hpp"

namespace lockstep {
namespace {

/// A launch that starts within this long of the last one's end continues its series, also past midnight.
constexpr double series_gap_s = 3600;
constexpr double longest_series_s = 86400;

fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

/// How much of a launch this copy of its records holds. A resume adds a start, even if it adds no step.
auto extent(const Run& run) {
  return std::tuple(run.complete(), run.ranks.size(), run.total_s, run.attempt.last_start_unix_s);
}

auto fullness(const Run& run) { return std::pair(extent(run), run.path.ends_with(".zip")); }

std::vector<Run> without_copies(std::vector<Run> runs) {
  std::vector<Run> kept;
  kept.reserve(runs.size());
  std::map<std::string, std::vector<std::size_t>> places;
  std::vector<std::pair<std::size_t, const Run*>> dropped;
  for (Run& run : runs) {
    // A copy of an MLBench archive in another folder is that folder's baseline, and so stays.
    std::vector<std::size_t>& same_launch = places[launch_id(run) + text_at(run.identity.workload, "folder")];
    // A finished run that was resumed with a later end is a second result.
    const auto copy = std::ranges::find_if(same_launch, [&](std::size_t place) {
      return !run.complete() || !kept[place].complete() || run.total_s == kept[place].total_s;
    });
    if (copy == same_launch.end()) {
      same_launch.push_back(kept.size());
      kept.push_back(std::move(run));
    } else {
      if (fullness(run) > fullness(kept[*copy])) std::swap(kept[*copy], run);
      dropped.emplace_back(*copy, &run);
    }
  }
  for (const auto& [place, run] : dropped) {
    if (extent(*run) != extent(kept[place])) kept[place].attempt.in_place_of.push_back(run->path);
  }
  return kept;
}

void copy_labels(Run& run, const Run& record) {
  run.attempt.swept = true;
  run.attempt.suite = record.attempt.suite;
  run.attempt.date = record.attempt.date;
  run.attempt.case_name = record.attempt.case_name;
}

/// A sweep's record of a case gives its labels, and what it saw go wrong, to the run that it launched.
void absorb_record(Run& run, const Run& record) {
  copy_labels(run, record);
  if (record.error.empty() || run.complete()) return;
  run.error = record.error;
  for (Warning& warning : run.warnings) {
    if (warning.flaw == Flaw::failed || warning.flaw == Flaw::incomplete) warning.text = record.error;
  }
}

void supersede(Run& run, const Run& later) {
  if (&run != &later && !is_superseded(run)) run.attempt.superseded_by = later.path;
}

/// The latest attempt that a sweep made at one case in one folder.
struct RecordedAttempt {
  const Run* record;
  fs::path folder;
  Run* run = nullptr;  ///< What it launched or, if that left nothing, the record itself.

  bool could_have_launched(const Run& other) const {
    const bool any_backend = record->backend == "auto" || !record->attempt.suite.empty();
    return record->workers == other.workers && (any_backend || record->backend == other.backend);
  }
};

/// Runs of the harness that no record names, by their folder. The harness puts a repeat into a numbered
/// subfolder.
std::map<fs::path, std::vector<Run*>> unrecorded_by_folder(std::vector<Run>& runs) {
  std::map<fs::path, std::vector<Run*>> folders;
  for (Run& run : runs) {
    if (!run.recorded.config_is_complete || run.attempt.swept) continue;
    const fs::path own = real_path(fs::absolute(run.path).parent_path());
    folders[own].push_back(&run);
    if (parse_integer(own.filename().string())) folders[own.parent_path()].push_back(&run);
  }
  return folders;
}

/// A sweep that was killed never wrote its launch's id, so that launch is the one that began after the
/// record.
Run* launch_after(const RecordedAttempt& attempt, const std::vector<Run*>& unrecorded) {
  const Run& record = *attempt.record;
  if (record.status != Status::incomplete || !record.started_unix_s || !record.attempt.run_id.empty())
    return nullptr;
  Run* first = nullptr;
  for (Run* run : unrecorded) {
    if (!run->attempt.swept && attempt.could_have_launched(*run) &&
        run->started_unix_s >= record.started_unix_s &&
        (first == nullptr || run->started_unix_s < first->started_unix_s))
      first = run;
  }
  return first;
}

/// A sweep overwrites its record when it tries a case again, which leaves the earlier attempts without one.
/// In a suite a folder is one case. Elsewhere an earlier result may be of other settings, and stands.
void claim_earlier_attempts(const RecordedAttempt& attempt, const std::vector<Run*>& unrecorded) {
  for (Run* run : unrecorded) {
    if (run->attempt.swept || !attempt.could_have_launched(*run) ||
        run->started_unix_s > attempt.run->started_unix_s ||
        (run->complete() && !run->disturbed && attempt.record->attempt.suite.empty()))
      continue;
    copy_labels(*run, *attempt.record);
    supersede(*run, *attempt.run);
  }
}

/// A suite's case that was changed and run again on one date may leave repeats of its old settings behind.
void supersede_changed_cases(const std::vector<RecordedAttempt>& attempts) {
  std::map<Names, std::vector<const RecordedAttempt*>> cases;
  for (const RecordedAttempt& attempt : attempts) {
    const Run& run = *attempt.run;
    const bool is_repeat = attempt.folder.filename().string().starts_with("repeat-");
    if (!run.attempt.suite.empty())
      cases[{run.attempt.suite, run.attempt.date, run.attempt.case_name,
             is_repeat ? attempt.folder.parent_path() : attempt.folder}]
          .push_back(&attempt);
  }
  const auto setup = [](const Run& run) {
    return without_roles(settings_of(run), {Role::software, Role::label});
  };
  for (const auto& [key, own] : cases) {
    const RecordedAttempt& latest =
        *std::ranges::max(own, {}, [](const RecordedAttempt* each) { return each->run->started_unix_s; });
    for (const RecordedAttempt* each : own) {
      if (each->run->started_unix_s == latest.run->started_unix_s) continue;
      const bool changed = !never_started(*each->run) && !never_started(*latest.run) &&
                           setup(*each->run) != setup(*latest.run);
      if (changed || each->folder == latest.folder) supersede(*each->run, *latest.run);
    }
  }
}

/// `runs` must have room for the records, since pointers into it are held while they are added.
void join_records(std::vector<Run>& runs, const std::vector<Run>& records) {
  std::multimap<std::string, Run*> launches;
  for (Run& run : runs) launches.emplace(launch_id(run), &run);
  std::vector<RecordedAttempt> attempts;
  for (const Run& record : records) {
    RecordedAttempt& attempt =
        attempts.emplace_back(&record, real_path(fs::absolute(record.path).parent_path()));
    const auto [first, end] = launches.equal_range(launch_id(record));
    for (auto each = first; each != end; ++each) absorb_record(*(attempt.run = each->second), record);
  }
  auto unrecorded = unrecorded_by_folder(runs);
  for (RecordedAttempt& attempt : attempts) {
    if (attempt.run != nullptr) continue;
    const std::string id = launch_id(*attempt.record);
    if (const auto copy = launches.find(id); copy != launches.end()) {
      attempt.run = copy->second;
      continue;
    }
    attempt.run = launch_after(attempt, unrecorded[attempt.folder]);
    if (attempt.run == nullptr) attempt.run = &runs.emplace_back(*attempt.record);
    absorb_record(*attempt.run, *attempt.record);
    launches.emplace(id, attempt.run);
  }
  for (const RecordedAttempt& attempt : attempts) claim_earlier_attempts(attempt, unrecorded[attempt.folder]);
  supersede_changed_cases(attempts);
}

/// What a launch shares with a retry of it, even if it ended before it had read its model and its data.
std::string retry_key(const Run& run) {
  Settings settings = without_roles(settings_of(run), {Role::software, Role::label});
  for (const char* key : {"model_id", "data", "data_id"}) settings.erase(key);
  settings["data.path"] = text_at(run.recorded.config, "data.path");
  settings["suite"] = run.attempt.suite;
  settings["date"] = run.attempt.date;
  settings["case"] = run.attempt.case_name;
  return key_of(settings);
}

/// Wherever they lie, an unfinished launch is superseded by a later one of its settings and seed that
/// finished. One that was started by hand and cut off, as with Ctrl-C, is superseded by a later one of any
/// seed.
void supersede_retried(const std::vector<Run*>& by_start) {
  if (std::ranges::all_of(by_start, [](const Run* run) { return run->complete() || is_superseded(*run); }))
    return;
  std::map<std::string, std::vector<Run*>> waiting;
  for (Run* run : by_start) {
    if (!run->recorded.config_is_complete || is_superseded(*run)) continue;
    std::vector<Run*>& earlier = waiting[retry_key(*run)];
    if (!run->complete()) {
      earlier.push_back(run);
      continue;
    }
    std::erase_if(earlier, [&](Run* attempt) {
      const bool any_seed = attempt->status != Status::failed && !attempt->attempt.swept;
      if (any_seed || attempt->setup.seed == run->setup.seed) supersede(*attempt, *run);
      return is_superseded(*attempt);
    });
  }
}

/// A launch that other processes slowed says nothing beside an undisturbed one of its case and date.
void supersede_disturbed(const std::vector<Run*>& by_start) {
  if (std::ranges::none_of(by_start, &Run::disturbed)) return;
  const auto key = [](const Run& run) { return case_key(run) + run.attempt.date + run.attempt.case_name; };
  std::map<std::string, const Run*> undisturbed;
  for (const Run* run : by_start) {
    if (run->complete() && !run->disturbed && !is_superseded(*run)) undisturbed[key(*run)] = run;
  }
  for (Run* run : by_start) {
    if (run->disturbed && undisturbed.contains(key(*run))) supersede(*run, *undisturbed[key(*run)]);
  }
}

/// The mark lies beside an archive or above it, at most in the folder of its date: DATE/CASE/repeat-2/2.
void find_accepted(const std::vector<Run*>& dated) {
  for (Run* run : dated) {
    std::error_code ignored;
    fs::path folder = fs::absolute(run->path, ignored).lexically_normal();
    for (int level = 0; level < 4 && !run->attempt.accepted && folder.filename() != run->attempt.date;
         ++level) {
      folder = folder.parent_path();
      run->attempt.accepted = fs::is_regular_file(folder / accepted_mark, ignored);
    }
  }
}

void add_dates(const std::vector<Run*>& by_start) {
  std::string date;
  double began_s = 0;
  double ended_s = 0;
  for (Run* run : by_start) {
    if (!run->attempt.date.empty()) continue;
    const double start_s = run->started_unix_s.value_or(0);
    const std::string own = format_timestamp(start_s).substr(0, 10);
    const bool continues = start_s - ended_s < series_gap_s && start_s - began_s < longest_series_s;
    if (date.empty() || !continues) {
      date = own;
      began_s = start_s;
    }
    ended_s = std::max(ended_s, start_s + run->total_s.value_or(0) + run->overheads.evaluation_s.value_or(0));
    run->attempt.date = date;
  }
}

}  // namespace

std::string launch_id(const Run& run) {
  if (!run.attempt.run_id.empty()) return run.attempt.run_id;
  if (run.is<LaunchNote>() && run.started_unix_s)
    return dump_json({run.attempt.case_name, run.attempt.date, or_null(run.started_unix_s)});
  if (!run.total_s) return real_path(run.path);
  Json phase_s = Json::array();
  for (const std::optional<double>& seconds : run.training().phase_s) phase_s.push_back(or_null(seconds));
  // Other tools record no id, but two launches never measure the very same times.
  return dump_json({run.source, run.model, run.backend, run.workers, or_null(run.started_unix_s),
                    or_null(run.total_s), phase_s, or_null(run.final_accuracy()),
                    member(run.identity.workload, "entry")});
}

std::vector<Run> settle_attempts(std::vector<Run> found) {
  std::vector<Run> runs;
  std::vector<Run> records;
  for (Run& run : found) (run.is<LaunchNote>() ? records : runs).push_back(std::move(run));
  runs = without_copies(std::move(runs));
  runs.reserve(runs.size() + records.size());
  if (!records.empty()) join_records(runs, records);

  std::vector<Run*> by_start;
  for (Run& run : runs) {
    if (run.started_unix_s) by_start.push_back(&run);
  }
  // Of two that began at once, the finished one goes first, so that it is not taken for a retry.
  std::ranges::stable_sort(by_start, {},
                           [](const Run* run) { return std::pair(run->started_unix_s, !run->complete()); });
  supersede_retried(by_start);
  add_dates(by_start);
  supersede_disturbed(by_start);
  find_accepted(by_start);
  return runs;
}

bool is_superseded(const Run& run) { return !run.attempt.superseded_by.empty(); }
bool never_started(const Run& run) { return !run.complete() && !run.total_s; }

const Run* unfinished_attempt(const RunList& attempts) {
  const Run* worst = nullptr;
  for (const Run* run : attempts) {
    if (!run->can_be_judged() &&
        (worst == nullptr || (run->status == Status::failed && worst->status != Status::failed)))
      worst = run;
  }
  return worst;
}

}  // namespace lockstep
