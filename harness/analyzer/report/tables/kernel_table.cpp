#include "analyzer/report/tables.hpp"

#include <algorithm>

#include "analyzer/report/columns.hpp"
#include "analyzer/report/run_warnings.hpp"

namespace lockstep {
namespace {

/// A kernel's name holds its template's and its function's arguments, which can fill a screen.
std::string short_kernel_name(std::string name) {
  constexpr std::size_t longest = 72;
  for (const std::string_view noise : {"void ", "at::native::", "(anonymous namespace)::"}) {
    for (std::size_t at = name.find(noise); at != std::string::npos; at = name.find(noise))
      name.erase(at, noise.size());
  }
  name.resize(std::min(name.size(), name.find('(', 1)));
  if (name.size() <= longest) return name;
  std::size_t end = longest - 3;
  while (end > 0 && (static_cast<unsigned char>(name[end]) & 0xc0U) == 0x80U) --end;  // Within a character.
  return name.substr(0, end) + "...";
}

Table kernel_rows(const KernelUse& use, const Labels& labels, bool for_people) {
  Columns<HeavyKernel> columns;
  if (!for_people || use.runs.size() > 1) columns.add_labels(labels.run_fields(), labels, &HeavyKernel::run);
  Table table =
      columns
          .add(essential("seconds", Unit::number), [](const HeavyKernel& row) { return row.totals.seconds; })
          .add({"share", Unit::share}, &HeavyKernel::share)
          .add({"calls", Unit::count},
               [](const HeavyKernel& row) { return static_cast<std::int64_t>(row.totals.calls); })
          .add({"mean_us", Unit::number},
               [](const HeavyKernel& row) { return 1e6 * row.totals.seconds / row.totals.calls; })
          .add(detail("least_rank_s"), &HeavyKernel::least_rank_s)
          .add(detail("greatest_rank_s"), &HeavyKernel::greatest_rank_s)
          .add(detail("kind", Unit::plain),
               [](const HeavyKernel& row) {
                 return Json(row.totals.communicates ? "communication" : "compute");
               })
          .add(essential("kernel"),
               [=](const HeavyKernel& row) {
                 return for_people ? short_kernel_name(row.totals.name) : row.totals.name;
               })
          .table_of(use.heaviest);
  if (for_people) table.title = "The heaviest kernels, summed over the ranks";
  return table;
}

/// `lost` is the share of the traced time in which the GPUs were idle or only communicated.
std::string what_sets_the_pace(const Run& run, double lost) {
  constexpr double negligible_share = 0.1;
  if (lost < negligible_share) return "Compute sets the pace, so look at the heaviest kernels first.";
  const double loader = run.steady_share(PhaseRole::data);
  if (loader > lost / 2)
    return fmt::format(
        "The GPUs wait for the data loader in {:.0f}% of a step, so give it more num_workers first.",
        100 * loader);
  return "`analyzer explain` says what the GPUs wait for.";
}

void add_kernel_notes(Table& table, const KernelUse& use, const Labels& labels) {
  for (const Run* run : use.runs) {
    GpuActivity all;
    for (const Worker& worker : run->ranks) {
      if (!worker.gpu_activity) {
        table.warn(
            fmt::format("{}: a trace has no GPU events, since the job ran on the CPU or was profiled "
                        "without ProfilerActivity.CUDA; `analyzer shares` has its phases",
                        run->path));
        continue;
      }
      for (const auto figure : {&GpuActivity::span_s, &GpuActivity::idle_s, &GpuActivity::compute_s,
                                &GpuActivity::communication_s, &GpuActivity::overlapped_s})
        all.*figure += *worker.gpu_activity.*figure;
    }
    if (all.span_s <= 0) continue;
    const auto percent = [&](double seconds) { return 100 * seconds / all.span_s; };
    const double exposed_s = all.communication_s - all.overlapped_s;
    const std::string sentence = fmt::format(
        "{}: a GPU computes in {:.0f}% of the traced time, only communicates in {:.0f}%, and is "
        "idle in {:.0f}%.",
        labels.text(*run), percent(all.compute_s), percent(exposed_s), percent(all.idle_s));
    if (table.lead.empty()) {
      table.answer(sentence);
      table.answer(what_sets_the_pace(*run, (exposed_s + all.idle_s) / all.span_s));
      open_with_doubts(table, {run}, Claim::kernels);
    }
    table.add_finding(sentence);
  }
  add_validity_warnings(table, use.runs);
}

}  // namespace

Table gpu_rank_table(const KernelUse& use) {
  const auto figure = [](double GpuActivity::* member) {
    return [member](const RankKernels& row) {
      return row.worker->gpu_activity ? cell(*row.worker->gpu_activity.*member) : Json();
    };
  };
  const Labels labels(use.runs);
  Table table = Columns<RankKernels>()
                    .add_labels(labels.run_fields(), labels, &RankKernels::run)
                    .add(row_label("rank"), [](const RankKernels& row) { return row.worker->rank; })
                    .add(detail("host", Unit::plain), [](const RankKernels& row) { return row.worker->host; })
                    .add({"span_s", Unit::number}, figure(&GpuActivity::span_s))
                    .add(essential("idle_s", Unit::number), figure(&GpuActivity::idle_s))
                    .add(essential("compute_s", Unit::number), figure(&GpuActivity::compute_s))
                    .add(essential("comm_s", Unit::number), figure(&GpuActivity::communication_s))
                    .add({"memory_s", Unit::number}, figure(&GpuActivity::memory_s))
                    .add({"overlap", Unit::share}, &RankKernels::overlap)
                    .table_of(use.ranks);
  if (!use.heaviest.empty()) table.parts = {Table{table.fields, table.rows}, kernel_rows(use, labels, true)};
  add_kernel_notes(table, use, labels);
  return table;
}

Table kernel_table(const KernelUse& use) {
  const Labels labels(use.runs);
  Table table = kernel_rows(use, labels, false);
  if (!use.heaviest.empty()) table.parts = {kernel_rows(use, labels, true)};
  add_kernel_notes(table, use, labels);
  return table;
}

}  // namespace lockstep
