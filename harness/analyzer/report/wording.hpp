// Figures and names as they stand in sentences. A step's time is always in milliseconds, and a link's rate
// in Gbit/s.

#pragma once

#include "core/json.hpp"
#include "core/names.hpp"

namespace lockstep {

/// "12,345"
std::string grouped_digits(double value);

/// Three digits that matter, or the whole number with its thousands grouped.
std::string amount_text(double value);

/// "4.2 million", "15 trillion"
std::string large_number_text(double value);

struct TimeUnit {
  std::string name;
  double seconds = 1;
};

TimeUnit time_unit_for(double scale_s);

/// "18.7 ms", "42.1 s", "12 min", "3.5 h". The unit is the one that suits `scale_s`, so that the durations of
/// one sentence can share it.
std::string duration_text(double seconds, double scale_s);
inline std::string duration_text(double seconds) { return duration_text(seconds, seconds); }

/// "12.3 ms"
std::string step_text(double seconds);

/// From the GB/s of nccl-tests, whose figure follows for those who know their cluster by it: "96 Gbit/s (12
/// GB/s)".
std::string bus_bandwidth_text(double gigabytes_per_s);

/// A ratio of speeds, before what it is set against: "1.6 times as fast as", "8% faster than",
/// "10 times slower than".
std::string speed_text(double ratio);

/// A change in a time, as a fraction: "7.0% longer", "3.0 times as long", "2.0% less time".
std::string time_change_text(double change);

/// The first few settings of a name, and then "12 more settings".
Names shortened(Names settings);

/// What happens in a phase, such as "the backward pass". Empty for one that a user's job declared.
std::string_view phase_meaning(std::string_view phase);

/// "backprop (the backward pass)"
std::string phase_text(const std::string& phase);

/// "batch size" for train.batch_size.
std::string setting_words(const std::string& key);

/// "batch size 64", "delay 5 ms", or the words alone for a switch that is on.
std::string setting_text(const std::string& key, const Json& value);

}  // namespace lockstep
