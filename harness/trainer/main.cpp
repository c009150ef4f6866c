#include <unistd.h>

#include "analyzer/report/render.hpp"
#include "analyzer/report/run_summary.hpp"
#include "core/flags.hpp"
#include "core/terminal.hpp"
#include "listing.hpp"
#include "trainer/comm/mpi_session.hpp"
#include "trainer/config/keys.hpp"
#include "trainer/config/load.hpp"
#include "trainer/job/gather.hpp"
#include "trainer/job/job.hpp"
#include "trainer/workloads/workload.hpp"

namespace lockstep {
namespace {

/// How long ranks that already know of an error wait for the others, so as to report it once.
constexpr double error_timeout_s = 20;

Usage harness_usage() {
  return {
      "harness --config FILE [OPTION]...\n       harness --collect DIR\n       harness --list KIND",
      "Trains a model on every rank of a launch, times each phase of each step, and "
      "writes\nDIR/metrics_<backend>-<workers>.zip for the analyzer. Without a launcher it is one worker.",
      {{"config", "FILE", "a YAML file, or the name of a shipped config"},
       {"set", "KEY=VALUE", "overrides one key of the config", true},
       {"data", "PATH", "the dataset; the same as --set data.path=PATH"},
       {"output", "DIR", "where results go (default: results/<config name>)"},
       {"resume", "", "goes on from the newest checkpoint under DIR with these settings"},
       {"print-config", "", "checks the config, prints every key with its value, and exits"},
       {"collect", "DIR", "packs the journals that a broken run left on the hosts"},
       {"list", "KIND", "models, backends, devices, aggregations, configs or keys"},
       {"format", "FORMAT", "table (the default), markdown, csv or json"}},
      {"mpirun -n 8 harness --config resnet.yaml",
       "mpirun -n 2 harness --config mlbench-light.yaml --data cifar-10-binary.tar.gz",
       "harness --config resnet.yaml --set model=preact20 --set train.max_steps=50",
       "mpirun -n 4 --map-by node harness --collect results/resnet"}};
}

/// What the command line asks for. Only rank 0 prints an answer.
struct Order {
  std::optional<std::string> answer = {};
  std::optional<fs::path> collect = {};
  Request request = {};
};

Request read_request(const Flags& flags) {
  std::vector<YamlValue> overrides = flag_settings(flags.all("set"));
  if (flags.has("data"))
    overrides.push_back({YamlValue::Kind::scalar, "data.path", "--data", flags.required("data")});
  Request request{.config = load_config(flags.required("config"), overrides), .resume = flags.has("resume")};
  const Config& config = request.config;
  if (flags.has("data") && config.data.path.empty())
    throw InputError("--data is empty; name a dataset, or leave it out for the synthetic one");
  check_aggregation(config);
  try {
    check_model_name(config.model);
  } catch (const InputError& problem) {
    throw config.error("model", problem.what());
  }
  if (config.task == "train") check_workload(config);
  request.output = flags.text("output", fs::path("results") / fs::path(config.name).filename());
  if (request.output.empty()) throw InputError("--output is empty; name a folder");
  return request;
}

Order read_order(const std::vector<std::string>& arguments, int rank) {
  const Flags flags(harness_usage(), arguments);
  if (flags.answer()) return {.answer = flags.answer()};
  flags.refuse_positional();
  const auto given = [&](const char* name) { return flags.has(name); };
  if (std::ranges::count_if(std::array{"config", "collect", "list"}, given) != 1)
    throw InputError("give one of --config, --collect and --list; see harness --help");
  if (flags.has("list"))
    return {.answer = rank == 0
                          ? render(listing(flags.text("list")), format_named(flags.text("format", "table")),
                                   terminal_columns(stdout))
                          : ""};
  if (flags.has("collect")) return {.collect = flags.text("collect")};
  Request request = read_request(flags);
  if (flags.has("print-config")) return {.answer = to_yaml(request.config)};
  return {.request = std::move(request)};
}

void report_error(const std::exception& error) { fmt::print(stderr, "harness: error: {}\n", error.what()); }

int run_harness(const std::vector<std::string>& arguments) {
  const double launched_s = monotonic_seconds();
  const Launch launch = detect_launch(mpi_family());
  keep_freed_memory();
  quiet_libtorch();
  const bool had_few_connections = restore_cuda_connections();
  Order order;
  std::exception_ptr refusal;
  try {
    order = read_order(arguments, launch.rank);
  } catch (const InputError& error) {
    // Rank 0 says it at once. The ranks still meet, since the mistake may be on one host only.
    if (launch.rank == 0) report_error(error);
    refusal = std::current_exception();
    order.request.config.timeout_s = error_timeout_s;
  }
  if (order.answer) {
    if (launch.rank == 0) fmt::print("{}", *order.answer);
    return exit_status::done;
  }
  order.request.launched_s = launched_s;
  order.request.summarize = run_summary;
  const Config& config = order.request.config;
  if (had_few_connections && launch.rank == 0 && !refusal && config.device != "cpu") {
    fmt::print(
        stderr,
        "harness: note: CUDA_DEVICE_MAX_CONNECTIONS is ignored: with fewer than CUDA's usual 8, timing "
        "a collective would keep it from overlapping\n");
  }
  Session session(launch, config.timeout_s, config.interface);
  int status = exit_status::done;
  {
    Job job(session, order.request);
    try {
      session.agree([&] {
        if (refusal) std::rethrow_exception(refusal);
      });
      if (order.collect) {
        collect_journals(session, *order.collect);
      } else {
        status = job.run();
      }
    } catch (const AgreedError& error) {
      if (launch.rank == 0 && !refusal) report_error(error);
      status = error.status();
    } catch (const std::exception& error) {
      job.abort(error);
    }
    static_cast<void>(std::fflush(stdout));
    session.barrier();  // No rank closes its connections while another still reads from them.
  }
  session.leave();
  return status;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::run_program("harness", argc, argv, lockstep::run_harness);
}
