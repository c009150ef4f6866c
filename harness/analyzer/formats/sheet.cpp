#include "analyzer/formats/sheet.hpp"

#include <algorithm>
#include <cctype>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t title_rows = 50;

/// Reads rows one at a time, as RFC 4180 has them.
class RowReader {
 public:
  RowReader(std::string_view text, char separator) : text_(text), separator_(separator) {}

  bool done() const { return at_ >= text_.size(); }
  bool unclosed() const { return unclosed_; }

  Sheet::Row next() {
    Sheet::Row row{line_++, {}};
    while (row.cells.size() <= limits::sheet_columns) {
      row.cells.push_back(cell());
      if (done() || text_[at_++] == '\n') break;
    }
    return row;
  }

 private:
  std::string cell() {
    std::string cell;
    while (!done() && text_[at_] == ' ') ++at_;
    if (!done() && text_[at_] == '"') {
      for (unclosed_ = true, ++at_; unclosed_ && !done(); ++at_) {
        if (text_[at_] == '\n') ++line_;
        if (text_.substr(at_, 2) == "\"\"") {
          cell += text_[++at_];
        } else if (text_[at_] == '"') {
          unclosed_ = false;
        } else {
          cell += text_[at_];
        }
      }
    }
    for (; !done() && text_[at_] != separator_ && text_[at_] != '\n'; ++at_) cell += text_[at_];
    return std::string(trim(cell));
  }

  std::string_view text_;
  char separator_;
  std::size_t at_ = 0;
  std::size_t line_ = 1;
  bool unclosed_ = false;
};

/// Leaves the reader just after the header.
std::optional<std::pair<RowReader, Names>> find_header(std::string_view text, const Names& required) {
  for (const char separator : {',', '\t', ';', '|', ' '}) {
    RowReader reader(text, separator);
    for (std::size_t row = 0; row < title_rows && !reader.done(); ++row) {
      const Names names = reader.next().cells;
      const auto named = [&](const std::string& name) {
        return std::ranges::count(names, bare_name(name), bare_name) > 0;
      };
      if (std::ranges::all_of(required, named)) return std::pair(reader, names);
    }
  }
  return std::nullopt;
}

/// A spreadsheet's errors, such as #DIV/0! and #N/A, begin as comments do, but their rows are data.
bool is_comment(std::string_view first_cell) {
  constexpr std::array errors = {"#DIV/0!", "#N/A",  "#NAME?",  "#NULL!",
                                 "#NUM!",   "#REF!", "#VALUE!", "#SPILL!"};
  return first_cell.starts_with('#') && std::ranges::count(errors, trim(first_cell)) == 0;
}

bool is_digits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) { return std::isdigit(c) != 0; });
}

/// Whether `mark` could be grouping thousands here, as in 1,234 or 12.345.678.
bool groups_thousands(std::string_view text, char mark) {
  const std::vector<std::string> groups = split(text, mark);
  if (groups.size() < 2 || !is_digits(groups[0]) || groups[0].size() > 3 || groups[0][0] == '0') return false;
  return std::all_of(groups.begin() + 1, groups.end(),
                     [](const std::string& group) { return group.size() == 3 && is_digits(group); });
}

std::string with_decimal_point(std::string text) {
  std::ranges::replace(text, ',', '.');
  return text;
}

}  // namespace

bool has_header(std::string_view bytes, const Names& required) {
  return find_header(decode_fragment(bytes), required).has_value();
}

Sheet::Sheet(std::string_view bytes, const Names& required, std::string place) : place_(std::move(place)) {
  const std::string text = decode_text(bytes, place_);
  auto header = find_header(text, required);
  if (!header) throw InputError("{}: found no header row with the columns {}", place_, join(required));
  auto& [reader, names] = *header;
  headings_ = names;
  std::ranges::transform(names, std::back_inserter(columns_), bare_name);
  for (const std::string& name : required) {
    if (std::ranges::count(columns_, bare_name(name)) > 1)
      throw InputError("{}: has two columns named '{}'; keep one", place_, name);
  }
  for (std::size_t cells = 0; !reader.done();) {
    Row row = reader.next();
    if (reader.unclosed()) throw InputError("{}:{}: a quote is never closed", place_, row.line);
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.empty() || is_comment(row.cells[0]) ||
        std::ranges::equal(row.cells, columns_, {}, bare_name))
      continue;
    if (row.cells.size() > columns_.size()) {
      throw InputError("{}:{}: has {} cells, but the header has {}; is a decimal comma unquoted?", place_,
                       row.line, row.cells.size(), columns_.size());
    }
    cells += row.cells.size() + 2;  // A row costs memory too.
    if (cells > limits::sheet_cells)
      throw InputError("{}: has more than {} cells", place_, limits::sheet_cells);
    rows_.push_back(std::move(row));
  }
  note_decimal_marks();
}

void Sheet::note_decimal_marks() {
  for (const Row& row : rows_) {
    for (const std::string& cell : row.cells) {
      if (cell.find(',') != std::string::npos) {
        decimal_commas_ =
            decimal_commas_ || (!groups_thousands(cell, ',') && parse_number(with_decimal_point(cell)));
      } else if (cell.find('.') != std::string::npos) {
        decimal_points_ = decimal_points_ || (!groups_thousands(cell, '.') && parse_number(cell));
      }
    }
  }
}

bool Sheet::has(std::string_view column) const { return std::ranges::count(columns_, bare_name(column)) > 0; }

Names Sheet::columns_beside(const Names& known) const {
  Names others = headings_;
  std::erase_if(others, [&](const std::string& heading) {
    return heading.empty() || std::ranges::count(known, bare_name(heading), bare_name) > 0;
  });
  return others;
}

std::string_view Sheet::text(std::size_t row, std::string_view column) const {
  const auto index =
      static_cast<std::size_t>(std::ranges::find(columns_, bare_name(column)) - columns_.begin());
  return index < rows_[row].cells.size() ? std::string_view(rows_[row].cells[index]) : std::string_view();
}

std::optional<double> Sheet::maybe(std::size_t row, std::string_view column) const {
  std::string cell = lower(text(row, column));
  if (cell.empty() || cell == "nan" || cell == "n/a" || cell == "na" || cell == "null" || cell == "none" ||
      cell == "-")
    return std::nullopt;
  if (cell.ends_with('%')) cell = std::string(trim(cell.substr(0, cell.size() - 1)));
  const bool commas = decimal_commas_ && !decimal_points_;
  const char grouping = commas ? '.' : ',';
  if (groups_thousands(cell.substr(0, cell.find(commas ? ',' : '.')), grouping)) {
    if (decimal_commas_ == decimal_points_)
      throw error(row, column,
                  "could be thousands or a decimal; save the file with decimal points and no grouping");
    std::erase(cell, grouping);
  }
  const std::optional<double> value = parse_number(with_decimal_point(cell));
  if (!value) throw error(row, column, "is not a number");
  return value;
}

double Sheet::number(std::size_t row, std::string_view column) const {
  const std::optional<double> value = maybe(row, column);
  if (!value || *value < 0) throw error(row, column, "must be a number, 0 or more");
  return *value;
}

InputError Sheet::error(std::size_t row, std::string_view column, std::string_view problem) const {
  return InputError("{}:{}: {} '{}' {}", place_, rows_[row].line, column,
                    printable(text(row, column).substr(0, 60)), problem);
}

}  // namespace lockstep
