#include <span>
#include "analyzer/commands/command.hpp"
#include "analyzer/report/page.hpp"
#include "analyzer/report/render.hpp"

namespace lockstep {
namespace {

int run_report(Call& call) {
  call.reads_dead_logs = true;
  const Study study = call.study();
  const fs::path file = call.output("report.html");
  const std::vector<Answer> answers = answers_of(study);
  write_file(file, report_page(study, answers, call.flags.text("title", "Lockstep report")));
  // Standard output holds only the path, which scripts pass on.
  Table said{.lead = answers.front().lines};
  for (const Answer& other : std::span(answers).subspan(1))
    said.add_finding(other.question + " " + other.lines.front());
  print_sentences(said);
  fmt::print("{}\n", file.string());
  return exit_status::done;
}

}  // namespace

AnalyzerCommand report_command() {
  return {
      "report",
      "Writes the answers and their charts as one HTML file that works offline.",
      with_phase_flags(with_acceptance_flags({{"output", "FILE", "the page (default: report.html)"},
                                              {"title", "TEXT", "its heading"},
                                              shared_flag("baseline-workers"),
                                              shared_flag("gate")})),
      {"analyzer report results --output report.html", "analyzer report results/acceptance --min-gbps 80"},
      run_report};
}

}  // namespace lockstep
