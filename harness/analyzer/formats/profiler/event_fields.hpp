// Reads the fields of one event. A field of an unexpected type counts as absent.

#pragma once

#include <simdjson.h>

#include "analyzer/formats/profiler/events.hpp"

namespace lockstep::profiler {

/// Its text is valid only until the next event is read.
struct EventFields {
  explicit EventFields(simdjson::dom::object event);

  /// A whole number among the arguments.
  std::optional<std::int64_t> integer_argument(std::string_view key) const;

  /// What the arguments say of a collective: NCCL's own account, or else the shapes of the tensors.
  CollectiveFacts collective_facts(HostEvent kind) const;

  /// Of one of an operator's inputs. Empty without record_shapes.
  std::vector<std::int64_t> input_shape(std::size_t input) const;
  std::optional<double> input_bytes(std::size_t input) const;

  /// Empty if the arguments do not list the ranks of the collective's group, or list only some.
  std::vector<int> group_ranks() const;

  std::string_view type;  ///< "X" for an event with a duration.
  std::string_view category;
  std::string_view name;
  std::optional<double> start;
  std::optional<double> duration;
  std::string_view process_name;  ///< Where the process is given as text.
  std::int64_t process = 0;
  std::uint64_t thread = 0;  ///< Older releases give text, for which this is a hash.
  std::optional<simdjson::dom::object> arguments;
};

}  // namespace lockstep::profiler
