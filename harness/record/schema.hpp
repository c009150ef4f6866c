// What a run declares about itself. Analyses ask for phases and metrics by role, so they work on a run whose
// names they have never seen. docs/archive-format.md gives the same as JSON.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "core/names.hpp"
#include "record/mesh.hpp"

namespace lockstep {

/// A communication phase holds all the time in which a collective blocks the step, wherever it was issued.
enum class PhaseRole : std::uint8_t { data, compute, communication, other };
enum class ModelPass : std::uint8_t { none, forward, backward };

struct PhaseInfo {
  std::string name;
  PhaseRole role = PhaseRole::other;
  bool per_sample = false;  ///< Whether its cost grows with the batch. The optimizer's does not.
  ModelPass pass = ModelPass::none;
  std::string column = {};  ///< Its column in the steps table; see Schema::assign_columns.

  bool operator==(const PhaseInfo&) const = default;
};

enum class MetricRole : std::uint8_t { loss, accuracy, other };

/// What a step records: the `mean` over its samples, or their `sum`, as for a count of correct answers.
/// Either way an epoch's value is the mean over all its samples.
enum class Reduction : std::uint8_t { mean, sum };
enum class Better : std::uint8_t { lower, higher };

struct MetricInfo {
  std::string name;
  std::string label;  ///< For people, such as "top-1 accuracy".
  std::string unit;   ///< "fraction" is shown as a percentage.
  Reduction reduction = Reduction::mean;
  Better better = Better::lower;
  MetricRole role = MetricRole::other;
  std::string column = {};

  bool is_fraction() const { return unit == "fraction"; }
  bool operator==(const MetricInfo&) const = default;
};

/// What throughput counts. A sample of a language model is a sequence, and so holds many tokens.
struct WorkUnit {
  std::string name = "samples";
  double per_sample = 1;
};

/// A run meets its goal at the first evaluation whose metric is at least as good as the value.
struct Goal {
  std::string metric;           ///< Empty if the source names the goal only in words.
  std::optional<double> value;  ///< In the metric's unit, so 94% accuracy is 0.94.

  bool operator==(const Goal&) const = default;
};

/// Ranks that run collectives together.
struct ProcessGroup {
  std::string name;
  std::vector<int> ranks = {};  ///< Empty stands for all ranks of the run.

  bool operator==(const ProcessGroup&) const = default;
};

struct Schema {
  std::vector<PhaseInfo> phases = {};  ///< In the order of a plain step.
  std::vector<MetricInfo> metrics = {};
  WorkUnit work = {};
  std::optional<Goal> goal = {};

  /// The groups that one rank belongs to, which its collectives name by their place here, and its place in
  /// the mesh. Only these two differ between ranks, and Worker has each rank's.
  std::vector<ProcessGroup> groups = {{"world"}};
  MeshPlace place = {};
  std::optional<Mesh> mesh = {};  ///< As declared; analyses ask Run::mesh().

  /// What must be equal before two runs may be divided, beyond the config keys that say so themselves.
  Json workload = Json::object();

  Names phase_names() const;
  std::optional<std::size_t> phase_index(std::string_view name) const;
  std::vector<std::size_t> phases_with(PhaseRole role) const;
  std::optional<std::size_t> metric_index(std::string_view name) const;
  std::optional<std::size_t> metric_with(MetricRole role) const;

  /// The metric that says how good the model is: the goal's, or else the accuracy, or else the first that is
  /// not the loss, or else the loss.
  std::optional<std::size_t> headline_metric() const;

  /// False if there is no goal with a value.
  bool meets_goal(double value_of_its_metric) const;

  /// Gives each phase and metric a column of the steps table. That is its name where this is a plain word
  /// that no other column has, and otherwise a made-up one, so that a phase may be called "loss".
  void assign_columns();

  /// Whether a phase or a metric is kept there. Format 2 let them take names that later columns have.
  bool has_column(std::string_view column) const;
};

std::string_view name_of(PhaseRole role);

Json schema_to_json(const Schema& schema);

/// Throws an InputError that begins with `place` if the declaration is incomplete or contradicts itself.
Schema schema_from_json(const Json& declared, std::string_view place);

}  // namespace lockstep
