#include "analyzer/report/wording.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/files.hpp"
#include "core/text.hpp"
#include "record/key_roles.hpp"

namespace lockstep {
namespace {

using Phrases = std::map<std::string_view, std::string_view>;

std::string phrase_for(const std::string& name, const Phrases& phrases) {
  if (const auto found = phrases.find(name); found != phrases.end()) return std::string(found->second);
  std::string words = name;
  std::ranges::replace_if(words, [](char letter) { return letter == '_' || letter == '.'; }, ' ');
  return words;
}

std::string factor_text(double factor) {
  return factor < 9.95 ? fmt::format("{:.1f}", factor) : grouped_digits(factor);
}

}  // namespace

std::string grouped_digits(double value) {
  std::string digits = fmt::format("{:.0f}", std::abs(value));
  for (std::ptrdiff_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return value <= -0.5 ? "-" + digits : digits;
}

std::string amount_text(double value) {
  return std::abs(value) >= 1000 ? grouped_digits(value) : rough(value);
}

std::string large_number_text(double value) {
  for (const auto& [size, word] :
       {std::pair(1e12, "trillion"), std::pair(1e9, "billion"), std::pair(1e6, "million")}) {
    if (value >= size) return fmt::format("{} {}", amount_text(value / size), word);
  }
  return amount_text(value);
}

TimeUnit time_unit_for(double scale_s) {
  const double size = std::abs(scale_s);
  if (size >= 3600) return {"h", 3600};
  if (size >= 300) return {"min", 60};
  return size >= 1 ? TimeUnit{"s", 1} : TimeUnit{"ms", 1e-3};
}

std::string duration_text(double seconds, double scale_s) {
  const TimeUnit unit = time_unit_for(scale_s);
  return amount_text(seconds / unit.seconds) + " " + unit.name;
}

std::string step_text(double seconds) { return amount_text(1000 * seconds) + " ms"; }

std::string bus_bandwidth_text(double gigabytes_per_s) {
  return fmt::format("{} Gbit/s ({} GB/s)", amount_text(8 * gigabytes_per_s), amount_text(gigabytes_per_s));
}

std::string speed_text(double ratio) {
  constexpr double least_factor = 1.25;
  if (ratio >= least_factor) return factor_text(ratio) + " times as fast as";
  if (ratio <= 1 / least_factor) return factor_text(1 / ratio) + " times slower than";
  if (std::abs(ratio - 1) < 0.005) return "as fast as";
  return fmt::format("{:.0f}% {} than", 100 * std::abs(ratio - 1), ratio > 1 ? "faster" : "slower");
}

std::string time_change_text(double change) {
  if (change >= 1) return factor_text(1 + change) + " times as long";
  return fmt::format("{:.1f}% {}", 100 * std::abs(change), change < 0 ? "less time" : "longer");
}

Names shortened(Names settings) {
  constexpr std::size_t most_settings = 4;
  if (settings.size() <= most_settings + 1) return settings;
  const std::size_t more = settings.size() - most_settings;
  settings.resize(most_settings);
  settings.push_back(fmt::format("{} more settings", more));
  return settings;
}

std::string_view phase_meaning(std::string_view phase) {
  static const Phrases meanings = {{"batch_load", "waiting for the next batch"},
                                   {"init", "clearing the gradients"},
                                   {"fwd_pass", "the forward pass"},
                                   {"comp_loss", "computing the loss"},
                                   {"backprop", "the backward pass"},
                                   {"agg", "communicating with the other workers"},
                                   {"opt_step", "the optimizer's step"},
                                   {"comp_metrics", "computing the training metrics"},
                                   {"end", "ending the step"},
                                   {"other", "the rest of the training loop"},
                                   {"gpu_idle", "the GPU waiting for its host"}};
  const auto found = meanings.find(phase);
  return found == meanings.end() ? "" : found->second;
}

std::string phase_text(const std::string& phase) {
  const std::string_view meaning = phase_meaning(phase);
  return meaning.empty() ? phase : fmt::format("{} ({})", phase, meaning);
}

std::string setting_words(const std::string& key) {
  static const Phrases phrases = {{"aggregation.bucket_mb", "bucket size"},
                                  {"aggregation.method", "aggregation method"},
                                  {"aggregation.period", "period"},
                                  {"aggregation.powersgd_rank", "PowerSGD rank"},
                                  {"aggregation.topk_fraction", "top-k fraction"},
                                  {"cuda_graphs", "CUDA graphs"},
                                  {"data_id", "data checksum"},
                                  {"inject.delay_ms", "delay"},
                                  {"inject.phase", "delay in"},
                                  {"inject.rank", "delayed rank"},
                                  {"libtorch", "LibTorch"},
                                  {"model_id", "model checksum"},
                                  {"optimizer.learning_rate", "learning rate"},
                                  {"optimizer.name", "optimizer"},
                                  {"schedule.name", "schedule"},
                                  {"sharding.group_size", "shard group size"},
                                  {"train.accumulate", "accumulation"},
                                  {"train.max_samples", "sample limit"},
                                  {"train.max_steps", "step limit"}};
  for (const std::string_view section : {"train.", "aggregation.", "workload."}) {
    if (key.starts_with(section) && !phrases.contains(key)) return phrase_for(key.substr(section.size()), {});
  }
  return phrase_for(key, phrases);
}

std::string setting_text(const std::string& key, const Json& value) {
  static const Phrases units = {
      {"aggregation.bucket_mb", " MiB"}, {"aggregation.period", " steps"}, {"inject.delay_ms", " ms"}};
  if (value == true) return setting_words(key);
  if (value.is_string() && as_text(value).empty()) return "no " + setting_words(key);
  if (key == "link_gbps" && value.is_number()) return fmt::format("links of {} Gbit/s", exact(value));
  if (role_of(key) == Role::folder) return fs::weakly_canonical(as_text(value)).filename().string();
  return fmt::format("{} {}{}", setting_words(key), value.is_number_float() ? exact(value) : as_text(value),
                     units.contains(key) ? units.at(key) : "");
}

}  // namespace lockstep
