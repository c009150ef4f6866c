// The one rate that stands for a link or a collective, whichever tool timed it.

#pragma once

#include "analyzer/analysis/collective_curves.hpp"

namespace lockstep {

/// Training sends large messages for hours, so this is the mean over time at the largest sizes.
struct SustainedRate {
  double gbps = 0;
  double bytes = 0;       ///< The largest size.
  double best_gbps = 0;   ///< Over the best quarter of the time at that size.
  double peak_gbps = 0;   ///< At the best size.
  bool is_level = false;  ///< If not, a larger size would be faster, and `gbps` is only a lower bound.
};

/// `factor` times a size is what travels. Leaves out the sizes above `most_bytes`; one must remain.
SustainedRate sustained_rate(const Curve& curve, double factor, int ranks, double most_bytes = 1e300);

/// The share of an operation's bus bandwidth that must have crossed between hosts. NCCL may sum within each
/// host first, and then sends less across than the ring that the bus bandwidth assumes.
double share_proved_of_links(const Run& test, const std::string& op);

}  // namespace lockstep
