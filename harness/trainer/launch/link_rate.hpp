#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/files.hpp"
#include "core/json.hpp"

namespace lockstep {

/// In Gbit/s, for each interface that `tc` limits with a token bucket, by the interface's index.
std::map<int, double> shaped_rates_gbps();

/// The rate at which this host can send to others: that of the interface or, for NCCL, that of all its active
/// InfiniBand and RoCE ports if it has any. Nothing if the driver does not say, as on many virtual machines.
std::optional<double> link_gbps(const std::string& interface, bool uses_rdma);

/// The `gbps`, `mtu` and `rdma` of an interface, or of an RDMA port such as "mlx5_0:1". The rate is what one
/// connection can have, so that of one member of a bond. A virtual card has none unless `tc` shapes it.
Json card_details(const std::string& card, const fs::path& root = "/");

}  // namespace lockstep
