#include "record/key_roles.hpp"

#include <algorithm>
#include <unordered_map>

namespace lockstep {
namespace {

struct KeyEntry {
  std::string key;  ///< A key, or a section with its dot.
  KeyRoles roles = {};
};

/// The workload's keys stand in the order in which tables show them.
const std::vector<KeyEntry>& key_entries() {
  using enum Role;
  using enum OnResume;
  using enum InName;
  constexpr bool not_in_case = false;
  static const std::vector<KeyEntry> entries = {
      // Config keys.
      {"task", {workload, fixed, not_in_case}},
      {"model", {workload, moved, not_in_case, value_alone}},
      {"train.batch_size", {workload}},
      {"train.scaling", {workload}},
      {"train.accumulate", {workload}},
      {"train.freeze_norm", {workload}},
      {"train.sequence_length", {workload}},
      {"train.activation_checkpointing", {workload}},
      {"transformer.layers", {workload}},
      {"transformer.heads", {workload}},
      {"transformer.kv_heads", {workload}},
      {"transformer.width", {workload}},
      {"transformer.mlp_width", {workload}},
      {"transformer.vocabulary", {workload}},
      {"transformer.positions", {workload}},
      {"precision", {.role = workload, .in_name = value_alone}},
      {"device", {workload}},
      {"kernels", {kernels}},
      {"cuda_graphs", {workload}},
      {"data.image_size", {workload}},
      {"data.test_fraction", {workload}},
      {"rehearse.from", {step, fixed, not_in_case}},
      {"rehearse.compute_ms", {workload}},
      {"rehearse.gradient_mb", {workload}},
      {"rehearse.layers", {workload}},
      {"rehearse.model", {step, fixed, not_in_case}},
      {"rehearse.tp", {workload}},
      {"rehearse.pp", {workload}},
      {"rehearse.vpp", {workload}},
      {"rehearse.cp", {workload}},
      {"rehearse.ep", {workload}},
      {"rehearse.sequence_parallel", {workload}},
      {"rehearse.recompute", {workload}},
      {"name", {step, new_output, not_in_case}},
      {"tags", {label, new_output}},
      {"backend", {scale_out, fixed, not_in_case}},
      {"seed", {step, fixed, not_in_case}},
      {"threads", {step}},
      {"timeout_s", {step, free, not_in_case}},
      {"interface", {step, free}},
      {"cost_per_hour", {step, new_output, not_in_case}},
      {"save_weights", {step, new_output, not_in_case}},
      {"peak_tflops", {step, new_output, not_in_case}},
      {"memory_limit_gb", {step, free, not_in_case}},
      {"initial_weights", {recipe, moved, not_in_case}},
      {"data.path", {step, moved, not_in_case}},
      {"data.synthetic_train_samples", {step, fixed, not_in_case}},
      {"data.synthetic_test_samples", {step, fixed, not_in_case}},
      {"data.mean", {recipe}},
      {"data.deviation", {recipe}},
      {"augment.", {step}},
      {"train.epochs", {length, new_end}},
      {"train.max_steps", {length, new_end}},
      {"train.max_samples", {length, new_end}},
      {"train.target_accuracy", {length, new_end}},
      {"train.target_loss", {length, new_end}},
      {"train.evaluate_every_steps", {recipe}},
      {"train.warmup_steps", {step}},
      {"train.evaluate_every", {recipe}},
      {"train.label_smoothing", {step}},
      {"optimizer.", {step}},
      {"optimizer.learning_rate", {recipe}},
      {"optimizer.betas", {recipe}},
      {"optimizer.epsilon", {recipe}},
      {"schedule.", {recipe}},
      {"aggregation.", {scale_out}},
      {"aggregation.method", {.role = scale_out, .in_name = value_alone}},
      {"sharding.", {scale_out, moved}},
      {"collectives.", {.role = step, .in_name = config_name}},
      {"checkpoint.", {length, free}},
      {"inject.", {delay}},

      // Settings that a run has beside its config. "workload." holds what its schema declares.
      {"source", {workload}},
      {"tp", {scale_out}},
      {"pp", {scale_out}},
      {"vpp", {scale_out}},
      {"recompute", {step}},
      {"cp", {scale_out}},
      {"ep", {scale_out}},
      {"workers", {workload}},
      {"model_id", {workload}},
      {"data", {.role = workload, .in_name = value_alone}},
      {"data_id", {workload}},
      {"goal", {workload}},
      {"entry", {workload}},
      {"table", {workload}},
      {"workload.", {workload}},
      {"folder", {folder}},
      {"declared_goal", {length}},
      {"resharded", {length}},
      {"data_checksum", {step}},
      {"hosts", {scale_out}},
      {"link_gbps", {scale_out}},
      {"machine", {.role = machine, .in_name = value_alone}},
      {"commit", {software}},
      {"build", {software}},
      {"libtorch", {software}},
      {"driver", {software}},
      {"nccl_version", {software}},
  };
  return entries;
}

const KeyRoles* find_roles(const std::string& key) {
  static const auto by_key = [] {
    std::unordered_map<std::string, KeyRoles> table;
    for (const KeyEntry& entry : key_entries()) table.emplace(entry.key, entry.roles);
    return table;
  }();
  auto found = by_key.find(key);
  if (found == by_key.end()) found = by_key.find(key.substr(0, key.find('.') + 1));
  return found == by_key.end() ? nullptr : &found->second;
}

}  // namespace

KeyRoles roles_of(const std::string& key) {
  const KeyRoles* roles = find_roles(key);
  return roles == nullptr ? KeyRoles() : *roles;
}

bool has_entry_for_roles(const std::string& key) { return find_roles(key) != nullptr; }

bool has_role(const std::string& key, Roles roles) { return std::ranges::count(roles, role_of(key)) > 0; }

const std::vector<std::string>& workload_keys() {
  static const auto keys = [] {
    std::vector<std::string> found;
    for (const auto& [key, roles] : key_entries()) {
      if (roles.in_case && (roles.role == Role::workload || roles.role == Role::kernels))
        found.push_back(key);
    }
    return found;
  }();
  return keys;
}

}  // namespace lockstep
