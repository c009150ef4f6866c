#pragma once

#include "analyzer/report/answers.hpp"

namespace lockstep {

/// The report: one HTML file that needs no server and makes no request.
std::string report_page(const Study& study, const std::vector<Answer>& answers, const std::string& title);

}  // namespace lockstep
