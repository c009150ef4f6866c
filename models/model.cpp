#include "models/model.hpp"

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <set>

#include "catalog/models.hpp"
#include "core/files.hpp"
#include "core/names.hpp"
#include "models/images/families.hpp"

namespace lockstep {
namespace {

const ModelEntry* built_in(const std::string& name) {
  const auto entry = std::ranges::find(model_table(), name, &ModelEntry::name);
  return entry == model_table().end() ? nullptr : &*entry;
}

}  // namespace

const std::vector<ModelEntry>& model_table() {
  static const std::vector<ModelEntry> table = [] {
    std::vector<ModelEntry> all;
#define IMAGE_FAMILY(entries) std::ranges::move(entries(), std::back_inserter(all));
#include "models/images/families.def"
#undef IMAGE_FAMILY
    return all;
  }();
  return table;
}

Layer Model::add_block(Layer body) {
  blocks->ends.push_back(parameters.size());
  return [chain = blocks, index = blocks->ends.size() - 1, body = std::move(body)](const at::Tensor& input,
                                                                                   const Pass& pass) {
    if (!chain->runner) return body(input, pass);
    return chain->runner(index, input, [&](const at::Tensor& given) { return body(given, pass); });
  };
}

at::Tensor Model::initial_value_of(std::size_t parameter) const {
  return initial_values ? initial_values(parameter) : parameters[parameter].second.detach();
}

void Model::materialize() const {
  for (std::size_t index = 0; initial_values && index < parameters.size(); ++index) {
    const at::Tensor& parameter = parameters[index].second;
    parameter.set_data(initial_values(index).to(parameter.device()));
  }
}

at::Tensor placeholder(at::IntArrayRef shape, c10::Device device) {
  return at::zeros({}, device).expand(shape).variable_data();
}

TensorList Model::state_dict() const {
  TensorList all = current_buffers();
  all.insert(all.end(), parameters.begin(), parameters.end());
  all.insert(all.end(), other_parameters.begin(), other_parameters.end());
  return all;
}

std::int64_t Model::parameter_count() const {
  std::set<const void*> seen;
  std::int64_t count = 0;
  for (const TensorList* list : {&parameters, &other_parameters}) {
    for (const auto& [name, tensor] : *list) {
      if (seen.insert(tensor.unsafeGetTensorImpl()).second) count += tensor.numel();
    }
  }
  return count;
}

std::int64_t Model::trainable_count() const {
  std::int64_t count = 0;
  for (const auto& [name, tensor] : parameters) count += tensor.numel();
  return count;
}

void seed_generators(c10::Device device, std::uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  generator.set_current_seed(seed);
  if (!device.is_cpu()) seed_generators(c10::kCPU, seed);
}

bool is_built_in_model(const std::string& name) {
  return built_in(name) != nullptr || find_language_model(name) != nullptr;
}

void check_model_name(const std::string& name) {
  if (is_built_in_model(name) || fs::is_regular_file(name)) return;
  if (fs::path(name).has_extension() || fs::path(name).has_parent_path())
    throw InputError("'{}': no such TorchScript file", name);
  Names names = names_of(model_table());
  for (const LanguageModelEntry& entry : language_model_table()) names.push_back(entry.name);
  throw InputError("{}", unknown_name("model", name, names));
}

Model make_model(const std::string& name, const ModelRequest& request) {
  check_model_name(name);
  const ModelEntry* entry = built_in(name);
  if (entry == nullptr) return load_torchscript(name, request);
  Model model{.family = entry->family};
  Builder builder(model, request);
  model.forward = entry->build(builder);
  if (!request.deferred) model.materialize();
  return model;
}

}  // namespace lockstep
