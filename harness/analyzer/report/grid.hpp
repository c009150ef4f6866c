// A table's cells as the text that people read.

#pragma once

#include "analyzer/report/table.hpp"

namespace lockstep {

/// Only the columns that say something.
struct Grid {
  Names head;
  std::vector<bool> numeric;
  std::vector<Priority> priorities;
  std::vector<Names> rows;
};

Grid grid_of(const Table& table);
std::string cell_text(const Json& value, Unit unit);

/// The grid as aligned text. With 0 `columns`, it is as wide as it needs to be. Otherwise it takes these
/// steps until it fits: a column with one value in all rows becomes a line above them, headings and long text
/// take several lines, optional columns are left out and named, and the rest is cut into blocks.
std::string terminal_grid(const Grid& grid, std::size_t columns);

}  // namespace lockstep
