#include "analyzer/report/grid.hpp"

#include <algorithm>

#include "core/terminal.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t gutter = 2;

/// Text is wrapped to this width before any column is left out for it.
constexpr std::size_t readable_text_width = 24;

struct TextColumn {
  std::string heading;
  Names cells;
  bool numeric = false;
  Priority priority = Priority::optional;
  std::size_t cell_width = 0;  ///< Of its widest cell.
  std::size_t width = 0;
};

using TextColumns = std::vector<TextColumn>;

/// "step_s_low" gives "step_", "s_" and "low".
Names heading_parts(const std::string& heading) {
  Names parts = {""};
  for (const char letter : heading) {
    parts.back() += letter;
    if (letter == '_' || letter == '.' || letter == '-') parts.emplace_back();
  }
  return parts;
}

Names heading_lines(const TextColumn& column) {
  Names lines = {""};
  for (const std::string& part : heading_parts(column.heading)) {
    if (!lines.back().empty() && shown_width(lines.back() + part) > column.width) lines.emplace_back();
    lines.back() += part;
  }
  return lines;
}

TextColumns text_columns(const Grid& grid) {
  TextColumns columns;
  for (std::size_t at = 0; at < grid.head.size(); ++at) {
    TextColumn column{grid.head[at], {}, grid.numeric[at], grid.priorities[at]};
    for (const Names& row : grid.rows) {
      column.cells.push_back(row[at]);
      column.cell_width = std::max(column.cell_width, shown_width(row[at]));
    }
    column.width = std::max({column.cell_width, shown_width(column.heading), std::size_t{1}});
    columns.push_back(std::move(column));
  }
  return columns;
}

std::size_t total_width(const TextColumns& columns) {
  std::size_t width = 0;
  for (const TextColumn& column : columns) width += column.width + gutter;
  return columns.empty() ? 0 : width - gutter;
}

void narrow_column(TextColumn& column) {
  column.width = column.numeric ? column.cell_width : std::min(column.cell_width, readable_text_width);
  constexpr std::size_t short_heading = 7;
  if (shown_width(column.heading) <= short_heading)
    column.width = std::max(column.width, shown_width(column.heading));
  for (const std::string& part : heading_parts(column.heading))
    column.width = std::max(column.width, shown_width(part));
}

/// Gives what is left of the line back: first to text that would wrap, and then to headings.
void widen_columns(TextColumns& columns, std::size_t room) {
  std::size_t spare = room - std::min(room, total_width(columns));
  for (TextColumn& column : columns) {
    const std::size_t more = std::min(spare, column.cell_width - std::min(column.cell_width, column.width));
    column.width += more;
    spare -= more;
  }
  for (TextColumn& column : columns) {
    const std::size_t wanted = std::max(column.width, shown_width(column.heading));
    if (wanted - column.width > spare) continue;
    spare -= wanted - column.width;
    column.width = wanted;
  }
}

/// One row, whose cells may take several lines each. Those of the heading stand on its last line.
std::string row_text(const TextColumns& columns, std::vector<Names> cells, bool is_heading) {
  const std::size_t height = std::ranges::max(cells, {}, &Names::size).size();
  for (Names& lines : cells)
    lines.insert(is_heading ? lines.begin() : lines.end(), height - lines.size(), "");
  std::string text;
  for (std::size_t line = 0; line < height; ++line) {
    for (std::size_t at = 0; at < columns.size(); ++at) {
      const std::string& cell = cells[at][line];
      const std::string padding(columns[at].width - std::min(columns[at].width, shown_width(cell)), ' ');
      text += (columns[at].numeric ? padding + cell : cell + padding) + std::string(gutter, ' ');
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string block_text(const TextColumns& columns) {
  if (columns.empty()) return "";
  const auto each_column = [&](const auto& lines_of) {
    std::vector<Names> cells;
    for (const TextColumn& column : columns) cells.push_back(lines_of(column));
    return cells;
  };
  std::string text = row_text(columns, each_column(heading_lines), /*is_heading=*/true);
  const auto rule = [](const TextColumn& column) { return Names{std::string(column.width, '-')}; };
  text += row_text(columns, each_column(rule), /*is_heading=*/false);
  for (std::size_t row = 0; row < columns.front().cells.size(); ++row) {
    const auto lines = [row](const TextColumn& column) {
      return wrapped_lines(column.cells[row], column.width < column.cell_width ? column.width : 0);
    };
    text += row_text(columns, each_column(lines), /*is_heading=*/false);
  }
  return text;
}

/// A line for each value, and a blank one between rows.
std::string records_text(const TextColumns& columns, std::size_t room) {
  std::size_t indent = 0;
  for (const TextColumn& column : columns) indent = std::max(indent, shown_width(column.heading) + gutter);
  indent = std::min(indent, room / 2);
  Names records(columns.front().cells.size());
  for (std::size_t row = 0; row < records.size(); ++row) {
    for (const TextColumn& column : columns) {
      const bool is_long = shown_width(column.heading) + gutter > indent;
      if (is_long) records[row] += wrapped("", column.heading, room, 0);
      std::string head = is_long ? "" : column.heading;
      head.append(indent - shown_width(head), ' ');
      records[row] += wrapped(head, column.cells[row], room, indent);
    }
  }
  return join(records, "\n");
}

/// Takes the folder that all of a column's paths lie in out of its cells, and gives it. Empty if there is
/// none.
std::string take_common_folder(TextColumn& column) {
  std::string folder = column.cells.front();
  for (const std::string& cell : column.cells)
    folder.erase(std::ranges::mismatch(folder, cell).in1, folder.end());
  folder.resize(folder.rfind('/') + 1);
  if (column.cell_width <= readable_text_width || folder.size() < 3) return "";
  for (std::string& cell : column.cells) cell.erase(0, folder.size());
  column.cell_width -= shown_width(folder);
  return folder;
}

/// Takes out the columns with one value in all rows, and gives the line that says what they held.
std::string fold_constant_columns(TextColumns& columns, std::size_t room) {
  const auto is_constant = [](const TextColumn& column) {
    return column.priority != Priority::essential &&
           std::ranges::count(column.cells, column.cells.front()) == std::ssize(column.cells);
  };
  if (std::ranges::all_of(columns, is_constant)) return "";
  Names values;
  for (const TextColumn& column : columns) {
    if (is_constant(column)) values.push_back(column.heading + " " + column.cells.front());
  }
  std::erase_if(columns, is_constant);
  for (TextColumn& column : columns) {
    const std::string folder = column.priority == Priority::label ? take_common_folder(column) : "";
    if (!folder.empty()) values.push_back(fmt::format("{} begins with {}", column.heading, folder));
  }
  return values.empty() ? "" : wrapped("", "In every row: " + join(values), room, gutter);
}

/// A verdict on two lines is easier to follow than one in a block of its own.
void squeeze_essential_text(TextColumns& columns, std::size_t room) {
  constexpr std::size_t squeezed_width = 12;
  std::size_t needed = 0;
  for (const TextColumn& column : columns)
    needed += column.priority == Priority::optional ? 0 : column.width + gutter;
  if (needed <= room + gutter) return;
  for (TextColumn& column : columns) {
    if (column.numeric || column.priority != Priority::essential) continue;
    column.width = std::min(column.width, std::max(squeezed_width, shown_width(column.heading)));
  }
}

/// Keeps as many optional columns as fit, from the left, and gives the line that names the others.
std::string leave_out_optional_columns(TextColumns& columns, std::size_t room) {
  std::size_t used = 0;
  for (const TextColumn& column : columns)
    used += column.priority == Priority::optional ? 0 : column.width + gutter;
  Names left_out;
  TextColumns kept;
  for (TextColumn& column : columns) {
    const bool is_optional = column.priority == Priority::optional;
    if (is_optional && used + column.width > room && used > 0) {
      left_out.push_back(column.heading);
      continue;
    }
    used += is_optional ? column.width + gutter : 0;
    kept.push_back(std::move(column));
  }
  columns = std::move(kept);
  return left_out.empty()
             ? ""
             : wrapped("",
                       "Not shown: " + join(left_out) +
                           (left_out.size() == 1 ? ". --wide shows it." : ". --wide shows them."),
                       room, gutter);
}

/// Each block has the labels, and as many of the other columns as fit beside them. Nothing if one is too
/// wide.
std::optional<std::string> blocks_text(const TextColumns& columns, std::size_t room) {
  TextColumns labels = columns;
  std::erase_if(labels, [](const TextColumn& column) { return column.priority != Priority::label; });
  std::vector<TextColumns> blocks = {labels};
  for (const TextColumn& column : columns) {
    if (column.priority == Priority::label) continue;
    if (total_width(blocks.back()) + gutter + column.width > room) blocks.push_back(labels);
    blocks.back().push_back(column);
  }
  if (blocks.size() == 1) blocks = {columns};
  Names texts;
  for (TextColumns& block : blocks) {
    if (total_width(block) > room) return std::nullopt;
    widen_columns(block, room);
    texts.push_back(block_text(block));
  }
  return join(texts, "\n");
}

/// Labels that fill most of a line are given once, and the rows' numbers stand for them in further blocks.
void number_rows_if_labels_are_wide(TextColumns& columns, std::size_t room) {
  std::size_t label_width = 0;
  for (const TextColumn& column : columns)
    label_width += column.priority == Priority::label ? column.width + gutter : 0;
  if (total_width(columns) <= room || 3 * label_width <= 2 * room) return;
  TextColumn numbers{"row", {}, true, Priority::label};
  for (std::size_t row = 1; row <= columns.front().cells.size(); ++row)
    numbers.cells.push_back(std::to_string(row));
  numbers.cell_width = numbers.cells.back().size();
  narrow_column(numbers);
  for (TextColumn& column : columns) column.priority = Priority::essential;
  columns.insert(columns.begin(), std::move(numbers));
}

}  // namespace

std::string terminal_grid(const Grid& grid, std::size_t columns) {
  TextColumns shown = text_columns(grid);
  if (columns == 0 || total_width(shown) <= columns) return block_text(shown);
  if (grid.rows.size() == 1) return records_text(shown, columns);
  const std::string constants = fold_constant_columns(shown, columns);
  std::ranges::for_each(shown, narrow_column);
  squeeze_essential_text(shown, columns);
  const std::string left_out = leave_out_optional_columns(shown, columns);
  number_rows_if_labels_are_wide(shown, columns);
  const std::optional<std::string> blocks = blocks_text(shown, columns);
  return constants + (blocks ? *blocks : records_text(shown, columns)) + left_out;
}

}  // namespace lockstep
