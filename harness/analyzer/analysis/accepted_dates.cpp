#include "analyzer/analysis/accepted_dates.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/stats.hpp"

namespace lockstep {

Names accepted_dates(const std::vector<Timing>& history, int window, double gate) {
  std::map<std::string, std::vector<double>> logs;
  for (const Timing& launch : history) logs[launch.date].push_back(std::log(launch.step_s));
  const std::vector<std::pair<std::string, std::vector<double>>> days(logs.begin(), logs.end());

  // A date that is much faster is kept out too, since one stroke of luck would fail every later date.
  const double noise = date_noise(history).deviation;
  const double most_slower = std::max(gate / 2, noise);
  const double most_faster = std::max(gate / 2, 2 * noise);
  Names dates;
  std::vector<double> levels;
  std::size_t first = 0;
  std::size_t faster_in_a_row = 0;
  for (std::size_t at = 0; at < days.size(); ++at) {
    const double level = mean(days[at].second);
    const double change = levels.empty() ? 0 : level - mean(levels);
    faster_in_a_row = change < -most_faster ? faster_in_a_row + 1 : 0;
    if (faster_in_a_row == dates_of_a_speedup) {
      first = at + 1 - dates_of_a_speedup;
      at = first - 1;
      dates.clear();
      levels.clear();
    } else if (at < first + window && faster_in_a_row == 0 && change <= most_slower) {
      dates.push_back(days[at].first);
      levels.push_back(level);
    }
  }
  return dates;
}

}  // namespace lockstep
