#include "analyzer/report/tables.hpp"

#include <algorithm>

#include <cmath>
#include "analyzer/report/columns.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* no_clear_difference = "no clear difference";

struct ChoiceRow {
  const Choice* choice = nullptr;
  const Contender* contender = nullptr;
  bool is_in_doubt = false;

  bool is_reference() const { return contender == &choice->plain(); }
};

std::string doubt_about(const Choice& choice) {
  RunList runs;
  for (const Contender& each : choice.ranking)
    std::ranges::copy(each.launches.repeats, std::back_inserter(runs));
  return doubt_about(runs, Claim::speed);
}

/// The case that a decision sets against the reference: the one that was chosen, or else the fastest other
/// one.
const Contender& challenger_of(const Choice& choice) {
  if (choice.chosen != choice.reference) return choice.winner();
  return choice.ranking.at(choice.reference == 0 ? 1 : 0);
}

const char* standing_word(const SpeedRatio& ratio, const char* better, const char* worse) {
  if (ratio.standing() == Standing::unclear) return no_clear_difference;
  return ratio.standing() == Standing::better ? better : worse;
}

Json goal_verdict(const ChoiceRow& row) {
  if (row.contender->missed_goal) return "goal missed";
  if (!row.contender->to_goal) return {};
  if (row.is_reference()) return "reference";
  return row.is_in_doubt ? "cannot tell" : standing_word(*row.contender->to_goal, "sooner", "later");
}

Table choice_rows(const Choices& choices, const Labels& labels) {
  using Row = ChoiceRow;
  std::vector<Row> rows;
  for (const Choice& choice : choices.all) {
    const bool is_in_doubt = !doubt_about(choice).empty();
    for (const Contender& contender : choice.ranking) rows.push_back({&choice, &contender, is_in_doubt});
  }
  const bool has_failures =
      std::ranges::any_of(rows, [](const Row& row) { return row.contender->failed_launches > 0; });
  const auto speed = [](double SpeedRatio::* part) {
    return [part](const Row& row) { return row.contender->speed.*part; };
  };
  const auto to_goal = [](double SpeedRatio::* part) {
    return [part](const Row& row) {
      return row.contender->to_goal ? cell(*row.contender->to_goal.*part) : Json();
    };
  };
  return Columns<Row>()
      .add_labels(labels.fields(), labels, [](const Row& row) { return &row.contender->run(); })
      .add(essential("relative", Unit::ratio), speed(&SpeedRatio::value))
      .add(essential("relative_low", Unit::ratio), speed(&SpeedRatio::low))
      .add(essential("relative_high", Unit::ratio), speed(&SpeedRatio::high))
      .add(essential("verdict"),
           [](const Row& row) {
             if (row.is_reference()) return "reference";
             return row.is_in_doubt ? "cannot tell" : standing_word(row.contender->speed, "faster", "slower");
           })
      .add({"step_s", Unit::number}, [](const Row& row) { return row.contender->step_s; })
      .add({"samples_per_s", Unit::number}, [](const Row& row) { return row.contender->samples_per_s; })
      .add({"failed_launches", Unit::plain, !has_failures},
           [](const Row& row) { return row.contender->failed_launches; })
      .add({"repeats"}, [](const Row& row) { return row.contender->launches.repeats.size(); })
      .add(essential("time_to_target_s", Unit::number),
           [](const Row& row) { return row.contender->time_to_target_s; })
      .add({"goal_relative", Unit::ratio}, to_goal(&SpeedRatio::value))
      .add({"goal_relative_low", Unit::ratio}, to_goal(&SpeedRatio::low))
      .add({"goal_relative_high", Unit::ratio}, to_goal(&SpeedRatio::high))
      .add(essential("goal_verdict"), goal_verdict)
      .add(detail("chosen", Unit::plain),
           [](const Row& row) { return !row.is_in_doubt && row.contender == &row.choice->winner(); })
      .add({"note"},
           [](const Row& row) {
             return row.contender->convergence_untested ? Json("convergence untested") : Json();
           })
      .add(detail("warnings", Unit::plain),
           [](const Row& row) { return Json(warning_names(row.contender->launches.repeats)); })
      .table_of(rows);
}

std::string interval_text(const SpeedRatio& ratio) {
  return fmt::format("95% interval: {:.2f} to {:.2f} times", ratio.low, ratio.high);
}

/// "1.6 times as fast as", with a further digit if that would lie outside the interval.
std::string gain_text(const SpeedRatio& ratio) {
  const double rounded = std::round(10 * ratio.value) / 10;
  return fmt::format("{:.{}f} times as fast as", ratio.value,
                     ratio.low <= rounded && rounded <= ratio.high ? 1 : 2);
}

/// Why a case with faster steps is not chosen. It follows the case's name.
std::string drawback_of(const Contender& each) {
  const RunList& launches = each.launches.repeats;
  if (each.failed_launches > 0)
    return fmt::format("failed in {} of {} launches", each.failed_launches,
                       each.failed_launches + launches.size());
  return each.missed_goal ? "missed the goal" : "did not reach the goal sooner";
}

/// "With 4 workers", and the workload too if there are several.
std::string scope_of(const Choice& choice, const Labels& labels) {
  const Run& run = choice.plain().run();
  Names workload;
  for (const auto& [key, value] : run.identity.settings.items()) {
    if (labels.shows(key) && !value.is_null() &&
        has_role(key, {Role::workload, Role::kernels, Role::folder, Role::machine}))
      workload.push_back(setting_text(key, value));
  }
  if (labels.shows("link_gbps") && run.setup.link_gbps)
    workload.push_back(setting_text("link_gbps", *run.setup.link_gbps));
  return "With " + count_of(run.workers, "worker") +
         (workload.empty() ? "" : " (" + join(shortened(workload)) + ")");
}

/// The decision, with the figure that it rests on.
std::string decision_sentence(const Choice& choice) {
  const Contender& winner = choice.winner();
  const std::string name = contender_name(choice, winner);
  const std::string plain = contender_name(choice, choice.plain());
  if (choice.chosen == choice.reference) {
    const Contender& rival = challenger_of(choice);
    const std::string rival_name = contender_name(choice, rival);
    if (rival.speed.standing() == Standing::unclear)
      return fmt::format("there is {} between {} and {} ({} the throughput), so keep {}.",
                         no_clear_difference, rival_name, plain, interval_text(rival.speed), plain);
    if (rival.speed.standing() == Standing::worse)
      return fmt::format("keep {}: the next best, {}, is {} it.", plain, rival_name,
                         speed_text(rival.speed.value));
    return fmt::format("keep {}: {} has faster steps, but {}.", plain, rival_name, drawback_of(rival));
  }
  if (choice.plain().missed_goal && winner.time_to_target_s)
    return fmt::format("choose {}: it reached the goal in {}, and {} missed it.", name,
                       duration_text(*winner.time_to_target_s), plain);
  if (winner.to_goal && winner.to_goal->standing() == Standing::better)
    return fmt::format("choose {}: it reaches the goal {} {} ({}).", name, gain_text(*winner.to_goal), plain,
                       interval_text(*winner.to_goal));
  return fmt::format("choose {}: it is {} {} ({}).", name, gain_text(winner.speed), plain,
                     interval_text(winner.speed));
}

std::string evidence_sentence(const Choice& choice) {
  const Contender& plain = choice.plain();
  const Contender& other = challenger_of(choice);
  Names parts;
  if (other.step_s && plain.step_s)
    parts.push_back(
        fmt::format("a step takes {} against {}", step_text(*other.step_s), step_text(*plain.step_s)));
  if (other.time_to_target_s && plain.time_to_target_s) {
    const double scale_s = *plain.time_to_target_s;
    parts.push_back(fmt::format("the goal takes {} against {}",
                                duration_text(*other.time_to_target_s, scale_s), duration_text(scale_s)));
  }
  if (parts.empty()) return "";
  const std::size_t ours = other.launches.repeats.size();
  const std::size_t theirs = plain.launches.repeats.size();
  std::string launches = fmt::format("{} and {} launches", ours, theirs);
  if (ours == theirs) launches = ours == 1 ? "one launch of each" : fmt::format("{} launches of each", ours);
  return fmt::format("With {}, {}, from {}.", contender_name(choice, other), join(parts, ", and "), launches);
}

/// What stands in the way of acting on the decision, and what to do about it.
Names reservations(const Choice& choice) {
  const Contender& winner = choice.winner();
  const Contender& fastest = choice.ranking.front();
  Names sentences;
  if (winner.missed_goal)
    sentences.push_back(fmt::format(
        "Take care: {} reached the goal in {} of {} launches, so this ranks speed alone.",
        contender_name(choice, winner), std::ranges::count_if(winner.launches.repeats, &Run::met_goal),
        winner.launches.repeats.size()));
  if (winner.convergence_untested && choice.chosen != choice.reference)
    sentences.emplace_back(
        "It changes the gradients, so check that it still reaches your goal on real data.");
  if (choice.chosen == choice.reference) {
    Names tied;
    for (const Contender& each : choice.ranking) {
      if (&each != &winner && &each != &challenger_of(choice) && each.speed.standing() == Standing::unclear)
        tied.push_back(contender_name(choice, each));
    }
    if (!tied.empty())
      sentences.push_back(fmt::format("There is also {} between {} and {}.", no_clear_difference,
                                      contender_name(choice, winner), name_some(tied)));
    if (choice.spread_is_assumed && challenger_of(choice).speed.standing() == Standing::unclear)
      sentences.emplace_back("To narrow the interval, launch each case three times or more.");
    return sentences;
  }
  if (&fastest != &winner && fastest.speed.standing() == Standing::better)
    sentences.push_back(fmt::format("The steps of {} are faster, but it {}.", contender_name(choice, fastest),
                                    drawback_of(fastest)));
  Names close;
  for (const Contender& each : choice.ranking) {
    if (&fastest == &winner && &each != &winner && &each != &choice.plain() && each.close_to_fastest)
      close.push_back(contender_name(choice, each));
  }
  if (!close.empty())
    sentences.push_back(
        fmt::format("There is {} in speed between it and {}.", no_clear_difference, name_some(close)));
  return sentences;
}

void warn_of_weak_evidence(Table& table, const Choice& choice) {
  if (choice.spread_is_assumed)
    table.warn(
        "there are too few repeats to show how much launches differ, so the intervals assume 5% for a step "
        "on a GPU, 10% on the CPU, and 15% for the time to the goal; give each case 3 launches that count");
  if (choice.ran_in_turn)
    table.warn(
        "one case's repeats all ran before another's, so the intervals leave out the machine's drift; launch "
        "the cases in turns, as one sweep does");
  for (const Contender& each : choice.ranking) {
    const Names keys =
        keys_in(with_roles(differences(settings_of(each.run()), settings_of(choice.plain().run())),
                           {Role::software, Role::delay}));
    if (!keys.empty())
      table.warn(fmt::format("cases differ in {} too, so a difference may not come from their settings",
                             join(keys)));
  }
}

std::string nothing_to_choose(const Choices& choices) {
  for (std::size_t at = 1; at < choices.all.size(); ++at) {
    const Run& one = choices.all[at - 1].plain().run();
    const Run& other = choices.all[at].plain().run();
    if (one.workers != other.workers) continue;
    if (one.workers == 0)
      return "No two of these jobs can be ranked, since it is unknown how many workers they had.";
    Names words = keys_in(with_roles(differences(settings_of(one), settings_of(other)),
                                     {Role::workload, Role::kernels, Role::folder, Role::machine}));
    if (one.setup.link_gbps != other.setup.link_gbps) words.emplace_back("link_gbps");
    std::ranges::transform(words, words.begin(), setting_words);
    return fmt::format(
        "No two of these cases can be ranked: they differ in {}, so they do not do the same work on the "
        "same machine. The table has the rate of each.",
        listed(words, "and"));
  }
  if (std::ranges::all_of(choices.used, &Run::is_users_script))
    return "There is nothing to choose between, since each worker count has one case. Record the script with "
           "each setting that you consider, three times and in turns.";
  return "There is nothing to choose between, since each worker count has one case. Run a sweep with --vary, "
         "such as --vary aggregation.method=allreduce,overlap,fp16.";
}

}  // namespace

std::string contender_name(const Choice& choice, const Contender& contender) {
  const Run& run = contender.run();
  const Run& other = (&contender == &choice.plain() ? challenger_of(choice) : choice.plain()).run();
  Names parts;
  if (variant_of(run) != "allreduce") parts.push_back(variant_of(run) + " aggregation");
  if (is_sharded(run)) parts.push_back(run.setup.sharding + " sharding");
  if (parts.empty() && !is_plain_allreduce(other)) parts.emplace_back("plain all-reduce");
  for (const Difference& each : differences(settings_of(run), settings_of(other))) {
    const bool is_named =
        each.key == "aggregation.method" || each.key == "aggregation.overlap" || each.key == "sharding.mode";
    const Json& value = member(run.identity.settings, each.key);
    if (!is_named && !value.is_null() && role_of(each.key) != Role::length)
      parts.push_back(setting_text(each.key, value));
  }
  const std::string settings = listed(shortened(parts), "and");
  if (run.backend == other.backend) return parts.empty() ? "the default settings" : settings;
  return parts.empty() ? run.backend : fmt::format("{} over {}", settings, run.backend);
}

Table choice_table(const Choices& choices) {
  const Labels labels(choices.used);
  Table table = choice_rows(choices, labels);
  for (const Choice& choice : choices.all) {
    if (choice.ranking.size() < 2) continue;
    if (const std::string doubt = doubt_about(choice); !doubt.empty()) {
      const std::string sentence =
          fmt::format("{}, it cannot tell which to choose: {}.", scope_of(choice, labels), doubt);
      table.lead.empty() ? table.answer(sentence) : table.add_finding(sentence);
      continue;
    }
    const std::string decision = scope_of(choice, labels) + ", " + decision_sentence(choice);
    if (table.lead.empty()) {
      table.answer(decision);
      table.answer(evidence_sentence(choice));
      for (const std::string& sentence : reservations(choice)) table.answer(sentence);
    } else {
      Names sentences = reservations(choice);
      sentences.insert(sentences.begin(), decision);
      table.add_finding(join(sentences, " "));
    }
    warn_of_weak_evidence(table, choice);
  }
  if (table.lead.empty() && !choices.all.empty()) table.answer(nothing_to_choose(choices));
  if (!table.rows.empty()) table.title = "Relative is the speed against the reference, so above 1 is faster";
  for (const Run* run : choices.untimed) table.warn(run->path + " is left out: it timed no steady steps");
  for (const Run* run : choices.other_lengths)
    table.warn(run->path + " is left out: it differs from another case only in how long it trains");
  name_runs_left_out(table, choices.offered);
  add_validity_warnings(table, choices.used);
  return table;
}

}  // namespace lockstep
