#include <algorithm>
#include <ranges>
#include <set>

#include "analyzer/analysis/acceptance/figures.hpp"
#include "catalog/gpus.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// No GPU sustains its data sheet's figures. docs/figures.md says how far sound ones are from these floors.
constexpr double least_share_of_peak = 0.5;
constexpr double least_share_if_power_capped = 0.3;
constexpr double least_share_of_memory = 0.6;
constexpr double least_share_of_pcie = 0.5;

/// Of its peers' rate, and of its own at the start. A CPU shares its caches and its memory with other work,
/// and a copy's rate depends on which socket's memory it reaches.
double least_steady_share(const Figure& figure) {
  const bool on_cpu = figure.run->setup.device == "cpu";
  if (figure.test == Figure::Test::product) return on_cpu ? 0.7 : 0.85;
  return figure.test == Figure::Test::memory && !on_cpu ? 0.85 : 0.6;
}

/// Without the slowest tenth, which one pause of the host can fill.
double sustained_seconds(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  seconds.resize(seconds.size() - (seconds.size() + 5) / 10);
  return mean(seconds);
}

/// Absent if there are too few windows to tell the ends apart.
std::optional<Figure::SoakEnds> soak_ends(double amount, const std::vector<double>& seconds) {
  const std::ptrdiff_t quarter = std::ssize(seconds) / 4;
  if (quarter < 3) return std::nullopt;
  return Figure::SoakEnds{divide(amount, median({seconds.begin(), seconds.begin() + quarter})).value_or(0),
                          divide(amount, median({seconds.end() - quarter, seconds.end()})).value_or(0)};
}

std::vector<std::vector<Figure*>> peer_groups(std::vector<Figure>& figures) {
  std::map<std::tuple<Figure::Test, std::string, std::string>, std::vector<Figure*>> groups;
  for (Figure& figure : figures) groups[{figure.test, figure.variant, figure.kind}].push_back(&figure);
  const auto values = std::views::values(groups);
  return {values.begin(), values.end()};
}

/// A worker that began ahead of its peers and fell back to their rate has no fault.
void mark_fading(std::vector<Figure*> peers) {
  std::erase_if(peers, [](const Figure* figure) { return !figure->soak; });
  if (peers.empty()) return;
  std::vector<double> starts;
  for (const Figure* figure : peers) starts.push_back(figure->soak.value().start);
  const double usual_start = usual_rate(starts, least_steady_share(*peers.front()));
  for (Figure* figure : peers) {
    const auto [start, end] = figure->soak.value();
    if (end < least_steady_share(*figure) * std::min(start, usual_start)) figure->faded_to = end / start;
  }
}

void hold_to_hardware(Figure& figure, const Worker& worker) {
  const GpuSpec* gpu = find_gpu_spec(worker.gpu);
  const auto hold = [&](std::optional<double> rated, double share) {
    figure.expectation.rated = rated;
    figure.expectation.require(share * rated.value_or(0));
  };
  if (figure.test == Figure::Test::product && gpu != nullptr)
    hold(divide(gpu->peak_tflops(figure.variant), 1e-3),
         gpu->power_capped ? least_share_if_power_capped : least_share_of_peak);
  if (figure.test == Figure::Test::memory && gpu != nullptr)
    hold(gpu->memory_gb_per_s, least_share_of_memory);
  if (figure.test >= Figure::Test::to_device && worker.checkup.health)
    hold(worker.checkup.health->pcie_gb_per_s, least_share_of_pcie);
}

std::optional<Figure::Test> worker_test_of(const Trial& trial) {
  if (trial.kind == Trial::Kind::compute) return Figure::Test::product;
  if (trial.kind != Trial::Kind::copy) return std::nullopt;
  if (trial.op == "memory") return Figure::Test::memory;
  return trial.op == "to_host" ? Figure::Test::to_host : Figure::Test::to_device;
}

}  // namespace

void judge_beside_peers(std::vector<Figure>& figures,
                        const std::function<double(const Figure&)>& least_share) {
  for (const std::vector<Figure*>& group : peer_groups(figures)) {
    std::vector<double> rates;
    std::set<std::pair<Names, std::optional<int>>> members;
    for (const Figure* figure : group) {
      rates.push_back(figure->rate);
      members.emplace(figure->hosts, figure->rank);
    }
    const double usual = usual_rate(rates, least_share(*group.front()));
    for (Figure* figure : group) {
      if (members.size() > 1) {
        figure->expectation.of_peers = usual;
        figure->expectation.require_by_peers(least_share(*figure) * usual);
      }
      figure->outcome = figure->expectation.judge(figure->rate);
    }
  }
}

std::vector<Figure> worker_figures(const Run& run, std::optional<double> min_gflops) {
  std::vector<Figure> figures;
  for (const Trial& trial : run.trials()) {
    const std::optional<Figure::Test> test = worker_test_of(trial);
    const Worker* worker = worker_with_rank(run, trial.rank);
    if (!test || worker == nullptr) continue;
    const bool is_product = test == Figure::Test::product;
    Figure& figure = figures.emplace_back(Figure{&run, *test});
    figure.variant = is_product ? trial.dtype : "";
    figure.hosts = {worker->host};
    figure.rank = trial.rank;
    const double amount = (is_product ? trial.flops : trial.bytes) / 1e9;
    figure.rate = divide(amount, sustained_seconds(trial.seconds)).value_or(0);
    figure.soak = soak_ends(amount, trial.seconds);
    figure.kind = worker->checkup.kind;
    if (min_gflops && figure.variant == "fp32") figure.expectation.set_limit(*min_gflops, *min_gflops);
    hold_to_hardware(figure, *worker);
  }
  std::ranges::for_each(peer_groups(figures), mark_fading);
  judge_beside_peers(figures, least_steady_share);
  return figures;
}

}  // namespace lockstep
