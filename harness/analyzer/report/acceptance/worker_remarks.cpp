#include <algorithm>
#include <set>

#include "analyzer/report/acceptance/remarks.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/wording.hpp"
#include "core/hostlist.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::string worker_text(const Worker& worker) {
  return fmt::format("rank {} on {}", worker.rank, worker.host);
}

Names worker_texts(const std::vector<const Worker*>& workers) {
  Names texts;
  for (const Worker* worker : workers) texts.push_back(worker_text(*worker));
  return texts;
}

std::string place_text(const Figure& figure) {
  if (figure.rank) return fmt::format("rank {} on {}", *figure.rank, figure.hosts.front());
  return figure.hosts.size() == 1 ? figure.hosts.front() : count_of(std::ssize(figure.hosts), "host");
}

std::string shortfall_text(const Figure& figure) {
  const Expectation& expectation = figure.expectation;
  const std::string reached =
      fmt::format("its {} reaches {} {}", test_name(figure), amount_text(figure.rate), unit_of(figure.test));
  if (expectation.limit)
    return fmt::format(
        fmt::runtime(figure.rank ? "{}, where the limit is {}" : "{}, where it takes {} to prove the limit"),
        reached, amount_text(*expectation.limit));
  const bool by_peers = expectation.is_required_by_peers;
  const double standard = (by_peers ? expectation.of_peers : expectation.rated).value_or(0);
  return fmt::format("{}, {:.0f}% of the {} expected from {}", reached, 100 * figure.rate / standard,
                     amount_text(standard), by_peers ? "its peers" : "the " + rating_of(figure.test));
}

/// One sentence for each worker or host, about the test in which it fell furthest.
void remark_on_figures(const ClusterCheck& check, Remarks& remarks) {
  constexpr std::size_t most_named = 8;
  std::map<std::tuple<bool, std::optional<int>, Names>, const Figure*> worst;
  const auto badness = [](const Figure* figure) {
    return std::pair(!figure->faded_to,
                     figure->faded_to.value_or(figure->rate / figure->expectation.required));
  };
  std::set<int> below_limit;
  for (const Figure& figure : check.figures) {
    if (figure.outcome == Outcome::unproven)
      remarks.gaps.push_back(fmt::format(
          "the rate of the {} on {} is not proven, so test larger sizes, or with NCCL_ALGO=Ring and -J",
          test_name(figure), place_text(figure)));
    if (!figure.fails()) continue;
    if (figure.rank && figure.expectation.limit && figure.outcome == Outcome::slow)
      below_limit.insert(*figure.rank);
    const Figure*& kept = worst.try_emplace({!figure.rank, figure.rank, figure.hosts}, &figure).first->second;
    if (badness(&figure) < badness(kept)) kept = &figure;
  }
  Names slow;
  Names fading;
  std::size_t named = 0;
  for (const auto& [key, figure] : worst) {
    if (!figure->rank || !below_limit.contains(*figure->rank))
      (figure->faded_to ? fading : slow)
          .push_back(figure->rank ? place_text(*figure) : "the " + test_name(*figure));
    if (++named > most_named) continue;
    const std::string subject = figure->rank                ? capitalized(place_text(*figure))
                                : figure->hosts.size() == 1 ? "Host " + place_text(*figure)
                                                            : "The cluster of " + place_text(*figure);
    remarks.causes.push_back(figure->faded_to
                                 ? fmt::format("{} slows down during the soak: its {} ends at {:.0f}% of its "
                                               "first rate; check its cooling and power.",
                                               subject, test_name(*figure), 100 * *figure->faded_to)
                                 : fmt::format("{} is slow: {}.", subject, shortfall_text(*figure)));
  }
  if (named > most_named)
    remarks.details.push_back(fmt::format(
        "{} more are slow; `analyzer links --by figure` lists every figure.", named - most_named));
  if (!below_limit.empty())
    remarks.reasons.push_back(fmt::format("the compute of {} is below {} GFLOP/s",
                                          count_of(std::ssize(below_limit), "worker"),
                                          exact(check.limits.min_gflops.value_or(0))));
  slow.erase(std::ranges::unique(slow).begin(), slow.end());
  const auto few = [](Names names) {
    if (const std::size_t count = names.size(); count > 3)
      names = {names[0], names[1], fmt::format("{} more", count - 2)};
    return listed(names, "and");
  };
  if (!slow.empty()) remarks.reasons.push_back(few(slow) + (slow.size() == 1 ? " is slow" : " are slow"));
  if (!fading.empty())
    remarks.reasons.push_back(few(fading) + (fading.size() == 1 ? " slows down" : " slow down") +
                              " under load");
}

void remark_on_corruption(const Corruption& corruption, Remarks& remarks) {
  std::set<std::string, NaturalOrder> hosts;
  for (const Worker* worker : corruption.wrong.empty() ? corruption.disputed : corruption.wrong)
    hosts.insert(worker->host);
  if (corruption.found())
    remarks.reasons.push_back(fmt::format("there is silent data corruption {} {}",
                                          corruption.wrong.empty() && hosts.size() > 1 ? "among" : "on",
                                          hosts_text({hosts.begin(), hosts.end()})));
  if (!corruption.wrong.empty())
    remarks.causes.push_back(fmt::format("The same training steps gave wrong bits on {}. Do not train there.",
                                         first_few(worker_texts(corruption.wrong))));
  if (!corruption.disputed.empty())
    remarks.causes.push_back(
        fmt::format("The same training steps gave different bits on {}. Test them beside more workers to "
                    "learn which is wrong.",
                    first_few(worker_texts(corruption.disputed))));
  if (!corruption.alone.empty())
    remarks.left_out.push_back(
        fmt::format("whether {} agrees with another worker of its kind, since there is none",
                    first_few(worker_texts(corruption.alone), 3)));
}

std::string health_text(const GpuHealth& health) {
  Names faults;
  if (!health.slowed_by.empty())
    faults.push_back(fmt::format("throttling ({})", join(health.slowed_by, "; ")));
  if (health.uncorrected_errors > 0)
    faults.push_back(exact(*health.uncorrected_errors) + " uncorrected ECC errors");
  if (health.remap_pending) faults.emplace_back("a row remapping that waits for a reset");
  if (health.remap_failed) faults.emplace_back("a failed row remapping");
  return listed(faults, "and");
}

void remark_on_health(const ClusterCheck& check, Remarks& remarks) {
  Names faults;
  for (const Worker* worker : check.faulty_gpus)
    faults.push_back(fmt::format("{} for {} ({})", health_text(worker->checkup.health.value_or(GpuHealth())),
                                 worker_text(*worker), worker->gpu_uuid));
  if (!faults.empty()) {
    remarks.reasons.push_back(fmt::format("NVML reports a fault on {}", count_of(std::ssize(faults), "GPU")));
    remarks.causes.push_back(fmt::format("NVML reports {}.", first_few(faults, 4)));
  }
  Names worn;
  std::int64_t without_ecc = 0;
  for (const Worker& worker : check.runs.front()->ranks) {
    const std::optional<GpuHealth>& health = worker.checkup.health;
    without_ecc += health && !health->uncorrected_errors ? 1 : 0;
    if (health && (health->corrected_errors > 0 || health->remapped_rows > 0))
      worn.push_back(fmt::format("{} ({} and {})", worker_text(worker),
                                 exact(health->corrected_errors.value_or(0)),
                                 exact(health->remapped_rows.value_or(0))));
  }
  if (!worn.empty())
    remarks.details.push_back(fmt::format(
        "Corrected ECC errors in the soak, and remapped rows, which fail no GPU: {}.", first_few(worn)));
  if (without_ecc > 0)
    remarks.left_out.push_back(
        fmt::format("ECC errors on {}, where ECC is off or absent", count_of(without_ecc, "GPU")));
}

}  // namespace

void remark_on_workers(const ClusterCheck& check, Remarks& remarks) {
  remark_on_figures(check, remarks);
  remark_on_corruption(check.corruption, remarks);
  remark_on_health(check, remarks);
}

}  // namespace lockstep
