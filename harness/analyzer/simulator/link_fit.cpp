#include "analyzer/simulator/network.hpp"

namespace lockstep {

std::optional<LinkModel> fit_link(const std::vector<LinkSample>& samples) {
  double hh = 0;
  double hb = 0;
  double bb = 0;
  double ht = 0;
  double bt = 0;
  for (const auto& [hops, bytes, seconds] : samples) {
    hh += hops * hops;
    hb += hops * bytes;
    bb += bytes * bytes;
    ht += hops * seconds;
    bt += bytes * seconds;
  }
  if (!(bb > 0) || !(bt > 0)) return std::nullopt;
  if (const double determinant = hh * bb - hb * hb; determinant > 1e-3 * hh * bb) {
    const LinkModel both{(ht * bb - bt * hb) / determinant, (bt * hh - ht * hb) / determinant};
    if (both.latency_s >= 0) return both.s_per_byte >= 0 ? both : LinkModel{ht / hh, 0};
  }
  return LinkModel{0, bt / bb};
}

}  // namespace lockstep
