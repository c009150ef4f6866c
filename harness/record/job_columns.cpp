// A ParallelJob as the cells of a table's row. A rehearsal's archive records it in the same form.

#include <algorithm>
#include <cmath>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "record/parallel_job.hpp"

namespace lockstep {
namespace {

struct ShapeColumn {
  const char* name;
  std::int64_t TransformerShape::* size;
  enum : std::uint8_t { needed, usual, rare } kind;
};

constexpr auto shape_columns = std::to_array<ShapeColumn>({
    {"layers", &TransformerShape::layers, ShapeColumn::needed},
    {"width", &TransformerShape::width, ShapeColumn::needed},
    {"mlp_width", &TransformerShape::mlp_width, ShapeColumn::needed},
    {"heads", &TransformerShape::heads, ShapeColumn::needed},
    {"kv_heads", &TransformerShape::kv_heads, ShapeColumn::usual},
    {"head_width", &TransformerShape::stated_head_width, ShapeColumn::usual},
    {"vocabulary", &TransformerShape::vocabulary, ShapeColumn::needed},
    {"experts", &TransformerShape::experts, ShapeColumn::usual},
    {"experts_per_token", &TransformerShape::experts_per_token, ShapeColumn::usual},
    {"dense_layers", &TransformerShape::dense_layers, ShapeColumn::rare},
    {"shared_mlp_width", &TransformerShape::shared_mlp_width, ShapeColumn::rare},
    {"attention_parameters", &TransformerShape::attention_parameters, ShapeColumn::rare},
    {"window", &TransformerShape::window, ShapeColumn::rare},
    {"windowed_layers", &TransformerShape::windowed_layers, ShapeColumn::rare},
});

constexpr auto degree_columns =
    std::to_array<std::pair<const char*, int ParallelJob::*>>({{"workers", &ParallelJob::workers},
                                                               {"tp", &ParallelJob::tp},
                                                               {"pp", &ParallelJob::pp},
                                                               {"vpp", &ParallelJob::vpp},
                                                               {"cp", &ParallelJob::cp},
                                                               {"ep", &ParallelJob::ep}});

class JobCells {
 public:
  explicit JobCells(const Json& cells) : cells_(cells) {}

  std::optional<std::int64_t> whole(const char* column, std::int64_t least, std::int64_t most) const {
    if (member(cells_, column).is_null()) return std::nullopt;
    const double value = number_at(cells_, column).value_or(-1);
    if (value < static_cast<double>(least) || value > static_cast<double>(most) || value != std::floor(value))
      throw error(column, fmt::format("a whole number from {} to {}", least, most));
    return static_cast<std::int64_t>(value);
  }

  std::optional<bool> flag(const char* column) const {
    const std::string text = lower(text_at(cells_, column));
    if (text == "true" || text == "yes" || parse_number(text) == 1) return true;
    if (text == "false" || text == "no" || parse_number(text) == 0) return false;
    if (text.empty()) return std::nullopt;
    throw error(column, "true or false");
  }

  /// The first of `names` if the cell is empty.
  std::string choice(const char* column, const Names& names) const {
    const std::string text = lower(text_at(cells_, column));
    if (!text.empty() && std::ranges::count(names, text) == 0) throw error(column, listed(names, "or"));
    return text.empty() ? names.front() : text;
  }

  TransformerShape shape(const NamedShape* model) const {
    // Cells may change a known model a little, such as its layers. With another width it is another model.
    const bool is_known =
        model != nullptr && whole("width", 1, most_size).value_or(model->shape.width) == model->shape.width;
    TransformerShape shape = is_known ? model->shape : TransformerShape{.rotary = true};
    for (const auto& [name, size, kind] : shape_columns) {
      const std::int64_t most =
          size == &TransformerShape::attention_parameters ? most_size * most_size : most_size;
      shape.*size = whole(name, kind == ShapeColumn::needed ? 1 : 0, most).value_or(shape.*size);
      if (kind == ShapeColumn::needed && shape.*size == 0)
        throw InputError("has no {}, and no known model to take it from", name);
    }
    if (shape.kv_heads == 0) shape.kv_heads = shape.heads;
    if (shape.experts == 1) shape.experts = shape.experts_per_token = 0;
    shape.gated = flag("gated").value_or(is_known ? shape.gated : shape.mlp_width != 4 * shape.width);
    shape.tied = flag("tied").value_or(shape.tied);
    if (const std::string problem = shape_problem(shape); !problem.empty()) throw InputError("{}", problem);
    return shape;
  }

  static constexpr std::int64_t most_size = 1 << 24;

 private:
  InputError error(const char* column, const std::string& wanted) const {
    return InputError("{} is '{}', and not {}", column, printable(text_at(cells_, column).substr(0, 40)),
                      wanted);
  }

  const Json& cells_;
};

}  // namespace

const Names& job_columns() {
  static const Names columns = [] {
    Names all = {"model"};
    for (const ShapeColumn& each : shape_columns) all.emplace_back(each.name);
    all.insert(all.end(), {"gated", "tied", "sequence_length", "precision"});
    for (const auto& each : degree_columns) all.emplace_back(each.first);
    all.insert(all.end(), {"sequence_parallel", "batch_size", "accumulate", "sharding", "shard_group_size",
                           "recompute"});
    return all;
  }();
  return columns;
}

Json columns_of(const ParallelJob& job) {
  Json cells = {{"model", job.model}};
  for (const auto& [name, size, kind] : shape_columns) {
    if (kind != ShapeColumn::rare || job.shape.*size > 0) cells[name] = job.shape.*size;
  }
  cells["head_width"] = job.shape.head_width();
  cells["gated"] = job.shape.gated;
  cells["tied"] = job.shape.tied;
  cells["sequence_length"] = job.sequence_length;
  cells["precision"] = job.precision;
  for (const auto& [name, degree] : degree_columns) cells[name] = job.*degree;
  cells["sequence_parallel"] = job.sequence_parallel;
  cells["batch_size"] = job.batch_size;
  cells["accumulate"] = job.accumulate;
  cells["sharding"] = job.sharding.mode;
  if (job.sharding.group_size) cells["shard_group_size"] = *job.sharding.group_size;
  cells["recompute"] = name_of(job.recompute);
  return cells;
}

ParallelJob job_in_columns(const Json& cells, const NamedShape* model) {
  const JobCells read(cells);
  ParallelJob job;
  job.model = printable(text_at(cells, "model"));
  if (model != nullptr && job.model.empty()) job.model = model->name;
  const bool is_given = model != nullptr && bare_name(job.model) == bare_name(model->name);
  if (const NamedShape* known = shape_called(job.model); known != nullptr && !is_given) model = known;
  if (model == nullptr && member(cells, "layers").is_null())
    throw InputError(
        "{}; give its shape in columns such as layers and width, or give --model",
        job.model.empty() ? "names no model" : unknown_name("model", job.model, names_of(known_shapes())));
  job.shape = read.shape(model);
  job.sequence_length = read.whole("sequence_length", 1, JobCells::most_size).value_or(job.shape.positions);
  if (job.sequence_length == 0) throw InputError("has no sequence_length");
  if (const std::string precision = text_at(cells, "precision"); !precision.empty())
    job.precision = precision_named(precision);
  for (const auto& [name, degree] : degree_columns)
    job.*degree = static_cast<int>(read.whole(name, 1, limits::workers).value_or(1));
  job.sequence_parallel =
      job.tp > 1 && read.flag("sequence_parallel").value_or(job.sequence_length / job.cp % job.tp == 0);
  job.batch_size = read.whole("batch_size", 1, 1 << 20).value_or(1);
  job.accumulate = read.whole("accumulate", 1, 1 << 20).value_or(1);
  job.sharding = {read.choice("sharding", {"none", "optimizer", "full"}),
                  read.whole("shard_group_size", 1, limits::workers)};
  job.recompute = recompute_named(read.choice("recompute", {recompute_names.begin(), recompute_names.end()}));
  if (const std::string problem = job.problem(); !problem.empty()) throw InputError("{}", problem);
  return job;
}

}  // namespace lockstep
