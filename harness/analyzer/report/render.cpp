#include "analyzer/report/render.hpp"

#include <algorithm>
#include <cmath>

#include "analyzer/report/grid.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Text that Markdown shows as it is. An underscore within a word has no meaning there.
std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const bool opens = c == '_' && (at == 0 || std::isalnum(static_cast<unsigned char>(text[at - 1])) == 0);
    if (c == '<' || c == '&' || c == '@') {
      escaped += fmt::format("&#{};", static_cast<int>(c));
      continue;
    }
    if (opens || std::string_view("\\`*[]|~$").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string markdown_grid(Grid grid) {
  grid.rows.insert(grid.rows.begin(), grid.head);
  std::vector<std::size_t> widths(grid.head.size(), 3);
  for (Names& row : grid.rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      row[at] = markdown_text(row[at]);
      widths[at] = std::max(widths[at], shown_width(row[at]));
    }
  }
  Names rule;
  for (std::size_t at = 0; at < widths.size(); ++at)
    rule.push_back(std::string(widths[at] - 1, '-') + (grid.numeric[at] ? ":" : "-"));
  grid.rows.insert(grid.rows.begin() + 1, rule);
  std::string text;
  for (Names& row : grid.rows) {
    for (std::size_t at = 0; at < row.size(); ++at)
      row[at].insert(grid.numeric[at] ? 0 : row[at].size(), widths[at] - shown_width(row[at]), ' ');
    text += "| " + join(row, " | ") + " |\n";
  }
  return text;
}

/// How the parts of a table are written for people.
struct Typesetter {
  bool markdown = false;
  std::size_t columns = 0;

  std::string paragraph(const std::string& text) const {
    return markdown ? markdown_text(printable(text)) + "\n" : wrapped("", printable(text), columns, 0);
  }
  std::string heading(const std::string& text) const {
    return markdown ? "**" + markdown_text(printable(text)) + "**\n" : paragraph(text);
  }
  std::string item(const std::string& text) const {
    return markdown ? "- " + paragraph(text) : wrapped("", printable(text), columns, 2);
  }
  std::string grid(const Table& table) const {
    return markdown ? markdown_grid(grid_of(table)) : terminal_grid(grid_of(table), columns);
  }
};

std::string for_people(const Table& table, const Typesetter& set) {
  Names lead;
  for (const std::string& sentence : table.lead)
    lead.push_back(lead.empty() ? set.heading(sentence) : set.paragraph(sentence));
  Names blocks = {join(lead, set.markdown ? "\n" : "")};
  if (!table.title.empty()) blocks.push_back(set.heading(table.title));
  if (table.parts.empty() && !table.rows.empty()) blocks.push_back(set.grid(table));
  for (const Table& part : table.parts) {
    if (part.rows.empty()) continue;
    if (!part.title.empty()) blocks.push_back(set.heading(part.title));
    blocks.push_back(set.grid(part));
  }
  for (const auto& [prefix, lines] :
       {std::pair("", &table.findings), std::pair("warning: ", &table.warnings)}) {
    std::string& block = blocks.emplace_back();
    for (const std::string& line : *lines) block += set.item(prefix + line);
  }
  if (!table.listing.empty()) {
    std::string& block = blocks.emplace_back();
    for (const std::string& line : table.listing)
      block += (set.markdown && !line.empty() ? "    " : "") + printable(line) + "\n";
    // Without a line of text before it, Markdown would take it for part of the last finding.
    if (set.markdown) block.insert(0, "Settings:\n\n");
  }
  if (!table.closing.empty()) blocks.push_back(Typesetter{set.markdown}.paragraph(table.closing));
  std::erase(blocks, "");
  return join(blocks, "\n");
}

/// Whole numbers without a decimal point, so that a count reads as one.
Json plain_value(const Json& value) {
  if (!value.is_number_float()) return value;
  const double number = value;
  if (!std::isfinite(number)) return {};
  return number == std::floor(number) && std::abs(number) < 1e15 ? Json(static_cast<std::int64_t>(number))
                                                                 : value;
}

std::string csv_cell(const Json& value) {
  Names lines = split(as_text(plain_value(value)), '\n');
  std::ranges::transform(lines, lines.begin(), printable);
  std::string text = join(lines, "\n");
  // A spreadsheet would run such text as a formula.
  const std::size_t first = text.find_first_not_of(' ');
  if (value.is_string() && first != std::string::npos &&
      std::string_view("=+-@\n").find(text[first]) != std::string_view::npos)
    text.insert(0, "'");
  if (text.find_first_of(",;\"\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + "\"";
}

std::string csv_text(const Table& table) {
  Names cells;
  for (const Field& field : table.fields) cells.push_back(csv_cell(field.name));
  std::string text = join(cells, ",") + "\n";
  for (const Json& row : table.rows) {
    std::ranges::transform(table.fields, cells.begin(),
                           [&](const Field& field) { return csv_cell(member(row, field.name)); });
    text += join(cells, ",") + "\n";
  }
  return text;
}

std::string json_text(const Table& table) {
  Names lines;
  for (const Json& row : table.rows) {
    Json object = Json::object();
    for (const Field& field : table.fields) object[field.name] = plain_value(member(row, field.name));
    lines.push_back(dump_json(object));
  }
  return lines.empty() ? "[]\n" : "[\n" + join(lines, ",\n") + "\n]\n";
}

}  // namespace

Format format_named(const std::string& name) {
  const Names names = {"table", "markdown", "csv", "json"};
  const auto found = std::ranges::find(names, lower(name));
  if (found == names.end()) throw InputError("--format: {}", unknown_name("format", name, names));
  return static_cast<Format>(found - names.begin());
}

Flag wide_flag() {
  return {"wide", "", "prints the whole table as a pipe gets it, whatever the terminal's width"};
}

std::string render(const Table& table, Format format, std::size_t columns) {
  if (format == Format::csv) return csv_text(table);
  return format == Format::json ? json_text(table) : for_people(table, {format == Format::markdown, columns});
}

void print_table(const Table& table, Format format, bool wide) {
  fmt::print("{}", render(table, format, wide ? 0 : terminal_columns(stdout)));
  if (format == Format::csv || format == Format::json) print_sentences(table);
}

void print_json(const Json& json, const Table& table) {
  fmt::print("{}\n", dump_json(json, 2));
  print_sentences(table);
}

void print_sentences(const Table& table) {
  const std::size_t columns = terminal_columns(stderr);
  Table sentences{
      .title = table.title, .findings = table.findings, .warnings = table.warnings, .closing = table.closing};
  if (columns > 0 || !table.lead_restates_rows) sentences.lead = table.lead;
  fmt::print(stderr, "{}", render(sentences, Format::table, columns));
}

}  // namespace lockstep
