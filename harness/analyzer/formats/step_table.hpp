// A step table is a CSV file with `workers`, `hosts`, `batch_size` and `step_s`, and perhaps `sync_s`.

#pragma once

#include "analyzer/formats/sheet.hpp"
#include "core/files.hpp"
#include "record/run.hpp"

namespace lockstep {

/// The cells that a step table shares with a list of cases, checked. An empty one gives nothing.
int workers_in_row(const Sheet& sheet, std::size_t row);
std::optional<int> hosts_in_row(const Sheet& sheet, std::size_t row);
std::optional<double> positive_in_row(const Sheet& sheet, std::size_t row, std::string_view column);
std::string variant_in_row(const Sheet& sheet, std::size_t row);
std::string sharding_in_row(const Sheet& sheet, std::size_t row);

/// The columns that neither those functions nor the caller reads.
Names unread_columns(const Sheet& sheet, Names also_read);

Names sharding_modes();

}  // namespace lockstep
