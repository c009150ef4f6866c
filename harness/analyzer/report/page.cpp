#include "analyzer/report/page.hpp"

#include <zlib.h>

#include <algorithm>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <set>

#include "analyzer/report/assets.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "core/text.hpp"
#include "core/version.hpp"

namespace lockstep {
namespace {

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

/// Deflated, in base 64: a fraction of the size, and no text in it can end its element.
std::string packed(const std::string& text) {
  std::vector<Bytef> bytes(compressBound(text.size()));
  uLongf size = bytes.size();
  if (compress(bytes.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size()) != Z_OK)
    throw RunError("the report's data could not be compressed");
  namespace iterators = boost::archive::iterators;
  using Base64 = iterators::base64_from_binary<iterators::transform_width<const Bytef*, 6, 8>>;
  return {Base64(bytes.data()), Base64(bytes.data() + size)};
}

}  // namespace

std::string report_page(const Study& study, const std::vector<Answer>& answers, const std::string& title) {
  Table notes;
  for (const std::string& problem : study.skipped) notes.warn("skipped " + problem);
  name_runs_left_out(notes, runs_where(study.runs, is_superseded));
  add_validity_warnings(notes, runs_where(study.runs, std::not_fn(is_superseded)));
  if (asset("vega.js").empty())
    notes.warn("this analyzer was built without vl-convert-python, so the page has no charts");
  Json data = {{"title", title},
               {"version", version()},
               {"warnings", notes.warnings},
               {"theme", Json::parse(asset("theme.json"))},
               {"answers", Json::array()},
               {"galleries", Json::array()},
               {"scatter", chart_spec("leaderboard", "Step time, accuracy and memory", {}, {})},
               {"suites", progress_by_suite(study)}};
  data.update(leaderboard_json(study.runs));
  std::set<std::string> answered;
  for (const Answer& answer : answers) {
    data["answers"].push_back(answer_json(answer));
    answered.insert(answer.lines.begin(), answer.lines.end());
    for (const auto& [name, value] : answer.facts) answered.insert(value);
  }
  for (Gallery& gallery : galleries_of(study)) {
    std::ranges::transform(gallery.findings, gallery.findings.begin(), as_sentence);
    std::erase_if(gallery.findings, [&](const std::string& finding) { return answered.contains(finding); });
    data["galleries"].push_back(gallery_json(gallery));
  }

  std::string page = replaced(asset("page.html"), "/* page.css */", asset("page.css"));
  page = replaced(page, "/* page.js */", asset("page.js"));
  page = replaced(page, "/* vega.js */", replaced(asset("vega.js"), "</script", "<\\/script"));
  return replaced(page, "report.json.deflate", packed(dump_json(data)));
}

}  // namespace lockstep
