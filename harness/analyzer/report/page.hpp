#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/report/answers.hpp"
#include "analyzer/report/charts.hpp"

namespace lockstep {

/// The report: one HTML file that needs no server and makes no request.
std::string report_page(const Study& study, const std::vector<Answer>& answers, const std::string& title);

// The data that the scripts in assets/page draw the report from.

/// For gridTable() in dom.js.
Json grid_json(const Table& table);

/// For galleries.js.
Json gallery_json(const Gallery& gallery);

/// For leaderboard.js: {"runs": [...]}. If runs declare further metrics or units of work, "metrics" and
/// "rates" list the keys that the rows have for them.
Json leaderboard_json(const RunList& runs);

/// For progress.js: each suite's trends, and its dates with the latest first.
Json progress_by_suite(const Study& study);

}  // namespace lockstep
