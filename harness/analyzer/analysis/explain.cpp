#include "analyzer/analysis/explain.hpp"

#include <algorithm>
#include <array>
#include "analyzer/analysis/shares.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// A gap below this share of the ideal time is not worth a cause.
constexpr double negligible_gap = 0.02;

/// A cause above this share is named even if a gain hides it, and a gain that undoes this much of it is too.
constexpr double notable_hidden_loss = 0.05;
constexpr double notable_offset = 0.25;

/// The repeat that stands for a baseline, and where its time went.
struct AccountedBaseline {
  explicit AccountedBaseline(const Case& baseline) : run(baseline.typical()), account(account_for(run)) {}

  const Run& run;
  std::optional<Account> account;
};

/// A cause is a mean over ranks, so it holds one rank's excess divided by their number.
bool makes_up_most_of(const Straggler& straggler, const LostTime& lost) {
  const Run& run = *straggler.run;
  return cause_of_phase(run.schema.phases[straggler.pace.slow_phase]) == lost.cause &&
         straggler.pace.excess_s * straggler.worker->steady.steps / run.workers > lost.seconds / 2;
}

/// One repeat of a case, and its own gap.
struct AccountedRepeat {
  const Run* run = nullptr;
  Account account;
  Gap gap = {};
};

using AccountedRepeats = std::vector<AccountedRepeat>;

/// `jobs` has the attempts of each job, under its last one.
AccountedRepeats accounted_repeats(const Case& each, const std::map<const Run*, RunList>& jobs) {
  AccountedRepeats repeats;
  for (const Run* run : each.repeats) {
    std::optional<Account> account = account_for(*run);
    if (!account) continue;
    if (jobs.contains(run)) add_earlier_attempts(history_of_job(jobs.at(run)), *account);
    repeats.push_back({run, *account});
  }
  return repeats;
}

double median_of_repeats(const AccountedRepeats& repeats,
                         const std::function<double(const AccountedRepeat&)>& figure) {
  std::vector<double> values;
  std::ranges::transform(repeats, std::back_inserter(values), figure);
  return median(values);
}

double seconds_lost_to(Cause cause, const Gap& gap) {
  const auto lost = std::ranges::find(gap.causes, cause, &LostTime::cause);
  return lost == gap.causes.end() ? 0 : lost->seconds;
}

Gap median_gap(const AccountedRepeats& repeats, double total_s) {
  if (repeats.size() == 1) return repeats.front().gap;
  Gap gap{.ideal_s =
              median_of_repeats(repeats, [](const AccountedRepeat& each) { return each.gap.ideal_s; })};
  gap.gap_s = total_s - gap.ideal_s;
  for (const AccountedRepeat& repeat : repeats) {
    for (const LostTime& lost : repeat.gap.causes) {
      if (lost.cause == Cause::residual || std::ranges::count(gap.causes, lost.cause, &LostTime::cause) > 0)
        continue;
      const auto seconds = [&](const AccountedRepeat& each) { return seconds_lost_to(lost.cause, each.gap); };
      gap.causes.push_back({lost.cause, median_of_repeats(repeats, seconds)});
    }
  }
  add_residual(gap);
  return gap;
}

/// The straggler of `shown`, if most repeats have it. One that moves between launches is no host's fault.
std::optional<Straggler> lasting_straggler(const AccountedRepeat& shown, const AccountedRepeats& repeats) {
  if (!shown.account.straggler) return std::nullopt;
  const Worker& suspect = *shown.account.straggler->worker;
  const bool hosts_tell_apart = shown.run->setup.hosts > 1 && !suspect.host.empty();
  const auto times = std::ranges::count_if(repeats, [&](const AccountedRepeat& each) {
    const std::optional<Straggler>& own = each.account.straggler;
    return own && (hosts_tell_apart ? own->worker->host == suspect.host : own->worker->rank == suspect.rank);
  });
  return 2 * times > std::ssize(repeats) ? shown.account.straggler : std::nullopt;
}

/// The waiting for it, and its own excess, which is booked apart. Together they are at most its price.
double lost_to_straggler(const Straggler& straggler, const AccountedRepeat& repeat, const Gap& gap) {
  const Run& run = *repeat.run;
  const double steps =
      divide(repeat.account.total_s - repeat.account.warmup_s, run.step_s.value_or(0)).value_or(0);
  return std::min(
      seconds_lost_to(Cause::waiting_straggler, gap) + steps * straggler.pace.total_excess_s / run.workers,
      steps * straggler.cost_s.value_or(0));
}

/// Fills in the times, the gain and the largest cause, but for that cause's evidence.
Explanation combine_repeats(const Case& each, const AccountedRepeats& repeats) {
  const auto typical = std::ranges::find(repeats, &each.typical(), &AccountedRepeat::run);
  const AccountedRepeat& shown = typical == repeats.end() ? repeats.front() : *typical;
  Explanation explanation{
      .run = shown.run,
      .repeats = repeats.size(),
      .total_s = median_of_repeats(repeats, [](const AccountedRepeat& one) { return one.account.total_s; })};
  explanation.gap = median_gap(repeats, explanation.total_s);
  const auto [gain, loss] = std::ranges::minmax(explanation.gap.causes, {}, &LostTime::seconds);
  if (!explanation.lost_time() && loss.seconds < notable_hidden_loss * explanation.gap.ideal_s)
    return explanation;
  if (-gain.seconds > notable_offset * loss.seconds || !explanation.lost_time()) explanation.gain = gain;
  const std::optional<Straggler> straggler = lasting_straggler(shown, repeats);
  explanation.largest = LargestCause{.lost = loss, .straggler = straggler};
  if (!straggler) return explanation;
  const double whole_s = lost_to_straggler(*straggler, shown, explanation.gap);
  if (whole_s > loss.seconds || makes_up_most_of(*straggler, loss)) {
    explanation.largest->lost = {Cause::waiting_straggler, std::max(whole_s, loss.seconds)};
    explanation.largest->with_own = cause_of_phase(shown.run->schema.phases[straggler->pace.slow_phase]);
  }
  return explanation;
}

Explanation explain_case(const Case& each, AccountedRepeats repeats, const Run& baseline, Account base) {
  const Case base_case{{&baseline}};
  const Basis basis = basis_of(each, &base_case);
  const bool to_goal = basis == Basis::time_to_target;
  const int workers = each.first().workers;
  if (to_goal) base = account_until_goal(baseline, std::move(base));
  for (AccountedRepeat& repeat : repeats) {
    if (to_goal) repeat.account = account_until_goal(*repeat.run, std::move(repeat.account));
    repeat.gap = explain_gap(repeat.account, base, static_cast<double>(baseline.workers) / workers, to_goal);
  }
  Explanation explanation = combine_repeats(each, repeats);
  explanation.baseline = &baseline;
  explanation.basis = basis;
  explanation.unlike = unlike_settings(*explanation.run, baseline, basis);
  if (!explanation.largest) return explanation;
  const Cause cause = explanation.largest->lost.cause;
  const double pace =
      median_of_repeats(repeats, [&](const AccountedRepeat& one) { return one.account.pace_of(cause); });
  explanation.largest->share_of_step =
      pace / median_of_repeats(repeats, [](const AccountedRepeat& one) { return one.account.whole_pace(); });
  explanation.largest->slowdown = divide(pace * workers, base.pace_of(cause) * baseline.workers).value_or(0);
  return explanation;
}

/// A user seldom has a one-worker run of a large job, and still wants to know what its steps wait for.
Explanation explain_alone(const Case& each, AccountedRepeats repeats) {
  for (AccountedRepeat& repeat : repeats) repeat.gap = gap_to_own_work(repeat.account);
  Explanation explanation = combine_repeats(each, repeats);
  explanation.straggler =
      lasting_straggler(*std::ranges::find(repeats, explanation.run, &AccountedRepeat::run), repeats);
  if (!explanation.largest) return explanation;
  // Without a baseline all three are stragglers' doing, also where no one straggler makes up most of them.
  constexpr std::array by_stragglers = {Cause::waiting_straggler, Cause::compute, Cause::fixed_cost};
  if (LostTime& lost = explanation.largest->lost;
      !explanation.largest->with_own && std::ranges::count(by_stragglers, lost.cause) > 0) {
    lost = {Cause::waiting_straggler};
    for (const Cause cause : by_stragglers) lost.seconds += seconds_lost_to(cause, explanation.gap);
  }
  explanation.largest->share_of_step = median_of_repeats(repeats, [&](const AccountedRepeat& one) {
    return seconds_lost_to(explanation.largest->lost.cause, one.gap) / one.account.work /
           one.account.whole_pace();
  });
  return explanation;
}

std::optional<OddBaseline> find_oddity(const Run& baseline) {
  constexpr double odd_share = 0.15;
  constexpr double odd_loading_share = 0.3;
  std::optional<OddBaseline> oddest;
  for (const std::size_t phase : timed_phases(baseline)) {
    const PhaseInfo& info = baseline.schema.phases[phase];
    if (info.role == PhaseRole::compute || (info.role == PhaseRole::communication && baseline.workers > 1))
      continue;
    const double share = divide(baseline.training().phase_s[phase], timed_seconds(baseline)).value_or(0);
    if (share >= (info.role == PhaseRole::data ? odd_loading_share : odd_share) &&
        (!oddest || share > oddest->share))
      oddest = {&baseline, &info, share};
  }
  return oddest;
}

/// Tells each explanation what the other runs have measured, so that its advice can build on that.
void add_alternatives(const Study& study, Explanations& result) {
  const TriedSettingsIndex tried(study.candidates());
  result.choices = std::make_shared<Choices>(choose_among({study.candidates()}));
  std::map<const Run*, std::pair<const Choice*, const Contender*>> places;
  for (const Choice& choice : result.choices->all) {
    for (const Contender& contender : choice.ranking) {
      for (const Run* run : contender.launches.repeats) places[run] = {&choice, &contender};
    }
  }
  for (auto& outcome : result.outcomes) {
    auto* explanation = std::get_if<Explanation>(&outcome);
    if (explanation == nullptr) continue;
    explanation->tried = tried.beside(*explanation->run);
    const auto [choice, own] = places[explanation->run];
    if (choice == nullptr || choice->ranking.size() < 2) continue;
    const Contender& winner = choice->winner();
    const auto unlike = differences(settings_of(winner.run()), settings_of(own->run()));
    // Another commit, or the same run without an injected delay, is no setting to choose.
    if (!with_roles(unlike, {Role::software, Role::delay}).empty()) continue;
    if (winner.speed.value > own->speed.value && (own == &choice->plain() || !own->close_to_fastest))
      explanation->faster_rival = FasterRival{choice, own};
  }
}

std::vector<WonByEpochs> find_wins_by_epochs(const std::vector<Case>& cases) {
  const auto per_epoch = [](const Run* run) { return divide(run->time_to_target_s, run->epochs_to_target); };
  std::map<std::string, RunList> rivals;
  for (const Case& each : cases) {
    const Run& run = each.typical();
    if (!per_epoch(&run)) continue;
    Settings settings = settings_of(run);
    settings.erase("backend");
    rivals[key_of(settings)].push_back(&run);
  }
  std::vector<WonByEpochs> wins;
  for (const auto& [key, backends] : rivals) {
    for (const Run* winner : backends) {
      for (const Run* loser : backends) {
        if (winner->time_to_target_s < loser->time_to_target_s && per_epoch(winner) > per_epoch(loser))
          wins.push_back({winner, loser});
      }
    }
  }
  return wins;
}

}  // namespace

bool Explanation::lost_time() const { return gap.gap_s >= negligible_gap * gap.ideal_s; }

Explanations explain_scaling(const Study& study) {
  Explanations result{study.runs, runs_where(study.runs, [](const Run& run) {
                        return is_finished_training(run) || (is_training(run) && run.is_alive());
                      })};
  std::map<const Run*, RunList> restarted;
  for (const RunList& attempts : attempts_by_job(runs_where(study.candidates(), &Run::is_users_script))) {
    if (attempts.size() == 1 || std::ranges::count(result.finished, attempts.back()) == 0) continue;
    restarted[attempts.back()] = attempts;
    std::erase_if(result.offered, [&](const Run* run) {
      return run != attempts.back() && std::ranges::count(attempts, run) > 0;
    });
  }
  std::erase_if(result.offered, [](const Run* run) { return is_training(*run) && run->is_alive(); });
  const std::vector<Case> cases = cases_of(result.finished);
  SpeedupBaselines baselines(study);
  std::map<const Case*, AccountedBaseline> accounted;
  for (const Case& each : cases) {
    const Run& first = each.first();
    const Case* baseline = baselines.find(first);
    const bool is_baseline = baseline != nullptr && case_key(first) == case_key(baseline->first());
    const bool stands_alone =
        first.is_users_script() && (baseline == nullptr || is_baseline || first.workers == 1);
    if (!stands_alone && (is_baseline || first.workers == 1)) continue;
    if (first.has(Flaw::unknown_layout) ||
        (stands_alone && first.workers != 1 && !first.times_communication())) {
      result.outcomes.emplace_back(UntimedCommunication{&first});
      continue;
    }
    if (!stands_alone && baseline == nullptr) {
      result.outcomes.emplace_back(NoBaseline{&first, study.baseline_workers, baselines.near_miss(first)});
      continue;
    }
    const AccountedRepeats repeats = accounted_repeats(each, restarted);
    if (repeats.size() < each.repeats.size()) result.outcomes.emplace_back(NoSteadySteps{&first});
    if (repeats.empty()) continue;
    if (stands_alone) {
      result.outcomes.emplace_back(explain_alone(each, repeats));
      continue;
    }
    const auto [known, is_new] = accounted.try_emplace(baseline, *baseline);
    const AccountedBaseline& base = known->second;
    if (!base.account) {
      result.outcomes.emplace_back(NoSteadySteps{&first});
      continue;
    }
    result.outcomes.emplace_back(explain_case(each, repeats, base.run, *base.account));
    if (const std::optional<OddBaseline> odd = is_new ? find_oddity(base.run) : std::nullopt)
      result.odd_baselines.push_back(*odd);
  }
  add_alternatives(study, result);
  result.wins_by_epochs = find_wins_by_epochs(cases);
  return result;
}

}  // namespace lockstep
