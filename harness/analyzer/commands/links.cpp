// `analyzer links`, and the flags that say what a cluster must have.

#include "analyzer/commands/command.hpp"
#include "analyzer/report/acceptance/certificate.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "core/home.hpp"
#include "core/hostlist.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

Names expected_host_names(const std::string& given) {
  const std::string path = expand_home(given);
  const bool is_list = given.find_first_of("[,") != std::string::npos && !fs::exists(path);
  const Names hosts = is_list
                          ? hosts_in_file(given, "--expect-hosts")
                          : hosts_in_file(decode_text(read_file(path, 16 * limits::mebibyte), path), path);
  if (hosts.empty()) throw InputError("--expect-hosts: {} names no host", printable(given));
  return hosts;
}

int run_links(Call& call) {
  const Names row_names = {"pair", "figure", "host"};
  const std::string by = call.flags.text("by", "pair");
  const auto rows = std::ranges::find(row_names, by);
  if (rows == row_names.end()) throw InputError("--by: {}", unknown_name("row", by, row_names));
  call.reads_dead_logs = true;
  bool has_verdict = false;
  const int status = call.print(
      [&](const Study& study) {
        const Acceptance acceptance = check_clusters(study.runs, study.acceptance, study.skipped);
        has_verdict = !acceptance.clusters.empty();
        Table table = acceptance_table(acceptance, static_cast<AcceptanceRows>(rows - row_names.begin()));
        name_runs_left_out(table, runs_where(study.runs, is_superseded));
        return table;
      },
      "a run of acceptance.yaml, or logs of nccl-tests");
  return has_verdict ? status : exit_status::bad_input;  // A gate with nothing to judge has not passed.
}

}  // namespace

std::vector<Flag> with_acceptance_flags(std::vector<Flag> flags) {
  flags.push_back(
      {"expect-hosts", "N|FILE", "how many hosts must have taken part, or a hostfile that names them"});
  flags.push_back(
      {"expect-gpus", "N", "the GPUs that each host must have or, if more than a host holds, the cluster"});
  flags.push_back({"min-gbps", "B",
                   "the Gbit/s that each link must reach: one card's, or all that a log's test used "
                   "(default: by the cards' rate and the peers)"});
  flags.push_back({"max-latency-us", "L", "the one-way latency in microseconds that no link may exceed"});
  flags.push_back({"min-gflops", "G", "the GFLOP/s that every worker must reach in an fp32 matrix product"});
  return flags;
}

AcceptanceLimits acceptance_limits(const Flags& flags) {
  AcceptanceLimits required{flags.number("min-gbps", 0, 1e9), flags.number("max-latency-us", 0, 1e9),
                            flags.number("min-gflops", 0, 1e9)};
  required.gpus = flags.count("expect-gpus", limits::workers);
  if (parse_number(flags.text("expect-hosts"))) {
    required.hosts = flags.count("expect-hosts", limits::workers);
  } else if (flags.has("expect-hosts")) {
    required.host_names = expected_host_names(flags.required("expect-hosts"));
  }
  return required;
}

AnalyzerCommand links_command() {
  return {"links",
          "Whether a cluster passes, and which hosts to drain. Exits 3 if it fails.",
          with_acceptance_flags(
              table_flags({{"by", "ROW", "a row for each pair of hosts (the default), figure or host"}})),
          {"analyzer links results/acceptance --expect-hosts hostfile --expect-gpus 8",
           "analyzer links pairs --min-gbps 80"},
          run_links};
}

}  // namespace lockstep
