#include "analyzer/report/table.hpp"

#include <algorithm>

namespace lockstep {

void Table::add_fields(const std::vector<Field>& more) {
  for (const Field& field : more) {
    if (!has_field(field.name)) fields.push_back(field);
  }
}

bool Table::has_field(std::string_view name) const {
  return std::ranges::count(fields, name, &Field::name) > 0;
}

std::string Table::unused_name(std::string name, std::string_view prefix) const {
  while (has_field(name)) name.insert(0, prefix);
  return name;
}

std::string as_sentence(std::string text) {
  if (text.starts_with("the ")) text.front() = 'T';
  return text;
}

void Table::answer(const std::string& text) {
  const std::string sentence = as_sentence(text);
  if (sentence.empty() || std::ranges::count(lead, sentence) > 0) return;
  said.insert(sentence);
  std::erase(findings, sentence);
  lead.push_back(sentence);
}

void Table::add_finding(const std::string& text) {
  const std::string sentence = as_sentence(text);
  if (said.insert(sentence).second) findings.push_back(sentence);
}

void Table::warn(const std::string& sentence) {
  if (said.insert(sentence).second) warnings.push_back(sentence);
}

void Table::sort_by(const std::string& field, bool descending) {
  if (!has_field(field)) throw InputError("--sort: {}", unknown_name("column", field, names_of(fields)));
  std::ranges::stable_sort(rows, [&](const Json& one, const Json& other) {
    const Json& a = member(one, field);
    const Json& b = member(other, field);
    if (a.is_null() || b.is_null()) return !a.is_null();
    return descending ? b < a : a < b;
  });
  // The column sorted by is one that the reader wants to see.
  Field& sorted = *std::ranges::find(fields, field, &Field::name);
  sorted.detail = false;
  sorted.priority = std::max(sorted.priority, Priority::essential);
}

}  // namespace lockstep
