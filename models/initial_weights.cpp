#include "models/initial_weights.hpp"

#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "catalog/models.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "models/safetensors_reader.hpp"

namespace lockstep {
namespace {

/// "'a', 'b', 'c' and 9 more".
std::string some_tensor_names(const Names& names) {
  constexpr std::size_t most = 3;
  Names shown;
  for (std::size_t at = 0; at < std::min(most, names.size()); ++at)
    shown.push_back("'" + printable(names[at]) + "'");
  return join(shown) + (names.size() > most ? fmt::format(" and {} more", names.size() - most) : "");
}

/// Hands each tensor of a file out once, and knows what is left.
class WeightsMatcher {
 public:
  WeightsMatcher(const std::string& model_name, const fs::path& path)
      : model_name_(printable(model_name)),
        path_(path.string()),
        is_transformer_(find_language_model(model_name) != nullptr),
        left_(list_safetensors(path)) {
    // DistributedDataParallel and torch.compile put these before every name.
    for (const std::string_view wrapper : {"module.", "_orig_mod.", "module."}) {
      if (is_transformer_) strip_from_all(wrapper);
    }
  }

  /// Nothing if the file lacks it.
  std::optional<StoredTensor> take(const std::string& name, const at::Tensor& wanted, bool needed) {
    auto found = left_.find(name);
    // Hugging Face's models without a head lack the first part of each name.
    if (found == left_.end() && is_transformer_ && !name.starts_with("lm_head."))
      found = left_.find(name.substr(name.find('.') + 1));
    if (found == left_.end()) {
      if (needed) missing_.push_back(name);
      return std::nullopt;
    }
    StoredTensor stored = left_.extract(found).mapped();
    if (wanted.sizes() != at::IntArrayRef(stored.sizes)) {
      throw InputError("{}: '{}' has the shape {}, but {} needs {}; {}", path_, printable(stored.name),
                       stored.sizes, model_name_, wanted.sizes().vec(), remedy());
    }
    if (wanted.is_floating_point() && !at::isFloatingType(stored.type)) {
      throw InputError(
          "{}: '{}' holds {} values; quantized weights cannot be trained, so give F32, F16 or BF16", path_,
          printable(stored.name), c10::toString(stored.type));
    }
    return stored;
  }

  /// A tied head may be saved beside the embedding, and must then equal it.
  void take_tied_head(const StoredTensor& embedding, const at::Tensor& wanted) {
    const std::optional<StoredTensor> head = take("lm_head.weight", wanted, /*needed=*/false);
    if (head && head->checksum(0) != embedding.checksum(0)) {
      throw InputError("{}: 'lm_head.weight' differs from '{}', but {} ties the two; {}", path_,
                       printable(embedding.name), model_name_, remedy());
    }
  }

  void refuse_missing() const {
    if (missing_.empty()) return;
    throw InputError("{}: lacks {} of {}: {}; {}", path_, count_of(std::ssize(missing_), "tensor"),
                     model_name_, some_tensor_names(missing_), remedy());
  }

  void refuse_extra() const {
    Names extra;
    for (const auto& [name, tensor] : left_) {
      if (!is_derived(name) && !is_unused_bias(tensor)) extra.push_back(name);
    }
    if (extra.empty()) return;
    throw InputError("{}: has {} that {} lacks: {}; {}", path_, count_of(std::ssize(extra), "tensor"),
                     model_name_, some_tensor_names(extra), remedy());
  }

 private:
  void strip_from_all(std::string_view prefix) {
    if (!std::ranges::all_of(left_, [&](const auto& entry) { return entry.first.starts_with(prefix); }))
      return;
    StoredTensors stripped;
    for (const auto& [name, tensor] : left_) stripped.emplace(name.substr(prefix.size()), tensor);
    left_ = std::move(stripped);
  }

  /// Hugging Face's older files hold the causal mask and the rotary frequencies, which are no weights.
  bool is_derived(const std::string& name) const {
    return is_transformer_ && (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
                               name.ends_with(".rotary_emb.inv_freq"));
  }

  /// Hugging Face's GPT-2 always has biases. Those that are zero leave a model without any unchanged.
  bool is_unused_bias(const StoredTensor& tensor) const {
    return is_transformer_ && tensor.name.ends_with(".bias") && !tensor.read().any().item<bool>();
  }

  std::string remedy() const {
    return is_transformer_ ? "initial_weights must come from a model of the same sizes, so check the keys "
                             "model and transformer.*"
                           : "initial_weights must come from the same model, with as many classes";
  }

  std::string model_name_;
  std::string path_;
  bool is_transformer_;
  StoredTensors left_;
  Names missing_;
};

at::Tensor read_parameter(const StoredTensor& stored) {
  at::Tensor values = stored.read().to(at::kFloat);
  // One sum finds any NaN or infinity, and takes no memory.
  if (!std::isfinite(values.sum().item<double>())) {
    throw InputError("{}: '{}' holds values that are not finite, so nothing can be trained from it",
                     stored.file.string(), printable(stored.name));
  }
  return values;
}

}  // namespace

void use_initial_weights(Model& model, const std::string& name, const fs::path& path) {
  WeightsMatcher matcher(name, path);
  std::set<const void*> matched;
  std::vector<StoredTensor> trained;
  for (const auto& [key, tensor] : model.parameters) {
    matched.insert(tensor.unsafeGetTensorImpl());
    if (const auto stored = matcher.take(key, tensor, /*needed=*/true)) trained.push_back(*stored);
  }
  std::vector<std::pair<at::Tensor, StoredTensor>> untrained;
  for (const TensorList& list : {model.current_buffers(), model.other_parameters}) {
    for (const auto& [key, tensor] : list) {
      const bool is_first_name = matched.insert(tensor.unsafeGetTensorImpl()).second;
      const auto stored = matcher.take(key, tensor, /*needed=*/is_first_name);
      if (stored && is_first_name) untrained.emplace_back(tensor, *stored);
    }
  }
  matcher.refuse_missing();
  if (model.blocks->last_reads_first)
    matcher.take_tied_head(trained.front(), model.parameters.front().second);
  matcher.refuse_extra();

  std::uint32_t checksum = 0;
  for (const StoredTensor& stored : trained) checksum = stored.checksum(checksum);
  const at::NoGradGuard no_grad;
  for (const auto& [tensor, stored] : untrained) {
    checksum = stored.checksum(checksum);
    const at::Tensor values = stored.read();
    // A constant such as the result of expand() cannot be written to, and need not be.
    if (tensor.is_non_overlapping_and_dense() || !tensor.to(values.options()).equal(values))
      tensor.copy_(values);
  }
  model.id = fmt::format("{}+{:08x}", model.id.empty() ? name : model.id, checksum);
  model.initial_values = [all = std::move(trained)](std::size_t parameter) {
    return read_parameter(all.at(parameter));
  };
}

}  // namespace lockstep
