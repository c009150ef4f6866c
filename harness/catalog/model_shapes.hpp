// The shapes of the language models that can be planned: built-in ones, and Hugging Face's config.json.

#pragma once

#include "catalog/models.hpp"

namespace lockstep {

struct NamedShape {
  std::string name = {};
  TransformerShape shape = {};
};

/// Those that the harness trains, and those of large_models.json.
const std::vector<NamedShape>& known_shapes();

/// Whatever its case and spacing. Null if there is none of that name.
const NamedShape* shape_called(std::string_view name);

/// A name, a config.json or its folder. Throws an InputError.
NamedShape shape_named(const std::string& name_or_path);

/// Empty for a shape whose sizes go together, and whose parameters can be counted.
std::string shape_problem(const TransformerShape& shape);

}  // namespace lockstep
