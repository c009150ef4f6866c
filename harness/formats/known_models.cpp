#include "core/text.hpp"
#include "formats/readers.hpp"

namespace lockstep {
namespace {

struct KnownModel {
  std::string_view name;
  std::string_view family;
  std::int64_t parameters;
  std::int64_t forward_flops;
};

// What `harness --list models` counts, for ten classes. The analyzer has no LibTorch to count with;
// a test keeps the two equal.
constexpr auto known_models = std::to_array<KnownModel>({
    {"resnet20", "resnet", 0, 0},
});

}  // namespace

void add_known_model(Run& run) {
  const auto known = std::ranges::find(known_models, lower(run.model), &KnownModel::name);
  if (known != known_models.end())
    run.facts.update({{"family", known->family},
                      {"parameters", known->parameters},
                      {"forward_flops", known->forward_flops}});
}

}  // namespace lockstep
