// The flags that several commands take. Each is defined once, so that it means the same in all.

#include "analyzer/commands/command.hpp"
#include "analyzer/report/render.hpp"
#include "core/text.hpp"

namespace lockstep {

Flag shared_flag(std::string_view name) {
  static const std::vector<Flag> flags = {
      {"where", "KEY=VALUE", "keeps the runs or rows with that config value or column; A,B means either",
       true},
      {"op", "NAME", "the operation of nccl-tests logs that do not show theirs"},
      {"layout", "tp=N,...", "dp, tp, pp, cp and ep of a script whose layout is not found by itself"},
      {"strict", "", "makes a damaged file an error instead of a warning"},
      {"format", "FORMAT", "table (the default), markdown, csv or json"},
      {"sort", "COLUMN", "sorts by any column; --sort=-COLUMN puts the greatest first"},
      wide_flag(),
      {"target", "PERCENT",
       "the top-1 accuracy to give the time to (default: the run's goal; 94 for entries)"},
      {"baseline-workers", "N", "the worker count that speedups are against (default: 1)"},
      {"gate", "PERCENT", "how much longer than the baseline's a step may take (default: 5)"},
      {"steps", "FIRST-LAST", "only those steps; 120- is all from there on, and a number alone is that many"},
      {"phases", "A,B,...", "takes shares of these phases only"},
      {"custom-compute", "JSON", R"(further phases that count as compute, as {"name": "label"})"},
      {"custom-comm", "JSON", "further phases that count as communication"},
      {"model", "NAME", "a model such as llama3-70b, or a Hugging Face config.json (default: as measured)"},
      {"sequence-length", "S", "in tokens (default: as measured, else the model's)"},
      {"gpu", "NAME", "such as H100 or A100-40GB, or a JSON file that describes one (default: as measured)"},
      {"workers", "N,...", "the worker counts, one for each GPU; 2,4,...,1024 continues the series"},
      {"workers-per-host", "K",
       "how many share a host (default: as measured, else as usual for --gpu, else 1)"},
      {"bandwidth-gbps", "B,...",
       "a whole host's bus bandwidth to others, over all its cards (default: as measured)"},
      {"latency-us", "L", "of one hop between hosts (default: as measured)"},
      {"local-gbps", "B", "the bus bandwidth within a host (default: as measured)"}};
  return find_named(flags, std::string(name), "flag");
}

std::vector<Flag> with_flags(std::vector<Flag> flags, std::initializer_list<std::string_view> shared) {
  for (const std::string_view name : shared) flags.push_back(shared_flag(name));
  return flags;
}

std::vector<Flag> table_flags(std::vector<Flag> more) {
  return with_flags(std::move(more), {"format", "sort", "wide"});
}

std::vector<Flag> with_phase_flags(std::vector<Flag> flags) {
  return with_flags(std::move(flags), {"phases", "custom-compute", "custom-comm"});
}

std::vector<Flag> with_cluster_flags(std::vector<Flag> flags) {
  return with_flags(std::move(flags), {"model", "sequence-length", "gpu", "workers", "workers-per-host",
                                       "bandwidth-gbps", "latency-us", "local-gbps"});
}

StepWindow asked_steps(const Flags& flags) {
  if (!flags.has("steps")) return {};
  const Names ends = split(flags.text("steps") + " ", '-');
  const std::optional<std::int64_t> first = parse_integer(ends.front());
  if (ends.size() == 1 && first > 0) return {.count = first};
  const std::optional<std::int64_t> last = parse_integer(ends.back());
  if (ends.size() != 2 || !first || (!ends.back().empty() && last < first))
    throw InputError(
        "--steps takes a range such as 120-149, 120- for all from there on, or a number of steps");
  return {.first = first, .last = last.value_or(std::int64_t{1} << 50)};
}

}  // namespace lockstep
