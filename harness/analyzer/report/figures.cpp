#include "analyzer/report/charts.hpp"

#include <cstdlib>
#include <ranges>

#include "analyzer/report/assets.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr int no_renderer = 9;  // As render_figures.py exits.

/// The user's choice; else the one installed beside us, the one that built us, and the one on PATH.
Names python_candidates() {
  if (const char* chosen = std::getenv("LOCKSTEP_PYTHON")) return {chosen};
  const fs::path built_with = trim(read_start(program_folder() / "../.prefix", 4096));
  return {program_folder() / "python3", built_with.empty() ? "python3" : built_with / "bin/python3",
          "python3"};
}

/// Nothing is imported from the current folder. A Python that the user chose keeps its PYTHONPATH and the
/// packages of `pip install --user`; any other is isolated from them.
Names renderer_words(const std::string& python) {
  const std::string script(asset("render_figures.py"));
  if (std::getenv("LOCKSTEP_PYTHON") == nullptr) return {python, "-I", "-c", script};
  return {python, "-c", "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv[1])", script};
}

/// A figure travels without the page, so it names its workload. Nobody can point at a file's marks, and
/// describing each takes time.
Json standalone(Json spec, const std::string& workload) {
  static const Json theme = Json::parse(asset("theme.json"));
  Json config = theme["common"];
  config.merge_patch(theme["light"]);
  config.merge_patch(spec.value("config", Json::object()));
  config.merge_patch({{"aria", false}, {"mark", {{"tooltip", false}}}});
  spec["config"] = config;
  Json& lines = spec["title"]["subtitle"];
  if (lines.is_null()) lines = Json::array();
  lines.insert(lines.begin(), workload);
  return spec;
}

void render_figures(const std::map<fs::path, Json>& specs, const fs::path& place) {
  Json jobs = Json::array();
  for (const auto& [file, spec] : specs) jobs.push_back({{"path", file}, {"spec", spec}});
  for (const std::string& python : python_candidates()) {
    const int status = run_process({.arguments = renderer_words(python), .input = dump_json(jobs)}).status;
    if (status == 0) return;
    if (status != no_renderer && status != status_not_found)
      throw RunError("the figures could not be written to {}", place.string());
  }
  throw RunError(
      "figures need a Python with vl-convert: run `pip install vl-convert-python`, or set LOCKSTEP_PYTHON to "
      "a Python that has it. The other commands work without it");
}

}  // namespace

std::vector<fs::path> write_figures(const std::vector<Gallery>& galleries, const FigureOptions& options) {
  std::map<fs::path, Json> specs;
  for (const Gallery& gallery : galleries) {
    const fs::path folder = galleries.size() == 1 ? options.folder : options.folder / slug(gallery.name);
    for (const Chart& chart : gallery.charts) {
      if (!chart.plotted || (options.mlbench_only && !chart.from_mlbench)) continue;
      fs::path file = folder / fmt::format("{}.{}", chart.name, options.extension);
      for (int number = 2; specs.contains(file); ++number)
        file = folder / fmt::format("{}_{}.{}", chart.name, number, options.extension);
      specs[file] = standalone(chart.spec, gallery.name);
    }
  }
  if (specs.empty()) throw InputError("these runs have nothing to draw");
  render_figures(specs, options.folder);
  const auto files = specs | std::views::keys;
  return {files.begin(), files.end()};
}

void write_figure(const Json& spec, const std::string& subject, const fs::path& file) {
  render_figures({{file, standalone(spec, subject)}}, file);
}

}  // namespace lockstep
