// What a report opens with: one answer for each of the user's questions that its runs bear on.

#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/gate.hpp"
#include "analyzer/report/table.hpp"

namespace lockstep {

struct Answer {
  std::string question;
  Names lines;  ///< The decision first.
  std::optional<Verdict> verdict = {};
  std::vector<std::pair<std::string, std::string>> facts = {};  ///< Such as the date and the hosts.
  std::vector<Table> tables = {};
  Names notes = {};  ///< Long sentences, which go after the tables.
  Json chart = {};   ///< A Vega-Lite spec, or null.
};

/// A cluster that fails, or a date that got slower, comes first.
std::vector<Answer> answers_of(const Study& study);

Json answer_json(const Answer& answer);

}  // namespace lockstep
