#include "trainer/config/keys.hpp"

#include "catalog/backends.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "record/parallel_job.hpp"
#include "record/phases.hpp"

namespace lockstep {
namespace {

Rule one_of(Names choices) { return {.choices = std::move(choices)}; }

Names backend_choices() {
  Names choices = names_of(backend_table);
  choices.insert(choices.begin(), "auto");
  return choices;
}

/// The rule of a key that older releases lack.
Rule if_set(Rule rule = {}) {
  rule.recorded_only_if_set = true;
  return rule;
}

/// The values that flatten() leaves out, by key.
const Json& unrecorded_defaults() {
  static const Json values = [] {
    Config defaults;
    Json found = Json::object();
    for (const Key& key : keys_of(defaults)) {
      if (key.rule.recorded_only_if_set) found[key.name] = key.value();
    }
    return found;
  }();
  return values;
}

/// JSON's values are YAML too, but for two things in YAML 1.1, which PyYAML reads: a number with an
/// exponent needs a decimal point, and text must escape what is not printable.
std::string yaml_text(const Json& value) {
  if (value.is_array()) {
    Names items;
    for (const Json& item : value) items.push_back(yaml_text(item));
    return "[" + join(items, ",") + "]";
  }
  std::string text = dump_json(value);
  if (value.is_number_float() && text.find('.') == std::string::npos && text.find('e') != std::string::npos)
    text.insert(text.find('e'), ".0");
  const auto escape = [&](const std::string& raw, unsigned code) {
    for (std::size_t at = 0; (at = text.find(raw, at)) != std::string::npos;)
      text.replace(at, raw.size(), fmt::format("\\u{:04x}", code));
  };
  escape("\x7f", 0x7f);
  for (unsigned code = 0x80; code < 0xa0; ++code) escape({'\xc2', static_cast<char>(code)}, code);
  return text;
}

}  // namespace

std::vector<Key> keys_of(Config& c) {
  return {
      {"name", &c.name},
      {"tags", &c.tags},
      {"task", &c.task, one_of({"train", "collectives", "rehearse"})},
      {"model", &c.model, {.is_path = true}},
      {"backend", &c.backend, one_of(backend_choices())},
      {"device", &c.device, one_of({"auto", "cpu", "cuda"})},
      {"precision", &c.precision, one_of({"fp32", "tf32", "bf16", "fp16"})},
      {"kernels", &c.kernels, one_of({"tuned", "stock"})},
      {"cuda_graphs", &c.cuda_graphs, if_set()},
      {"seed", &c.seed, {0, 1e15}},
      {"threads", &c.threads, {1, 4096}},
      {"timeout_s", &c.timeout_s, {1, 1e6}},
      {"interface", &c.interface},
      {"cost_per_hour", &c.cost_per_hour},
      {"peak_tflops", &c.peak_tflops, if_set({1e-6, 1e6})},
      {"memory_limit_gb", &c.memory_limit_gb, if_set({1e-6, 1e6})},
      {"save_weights", &c.save_weights},
      {"initial_weights", &c.initial_weights, if_set({.is_path = true})},
      {"transformer.layers", &c.transformer.layers, if_set({1, 1024})},
      {"transformer.heads", &c.transformer.heads, if_set({1, 1024})},
      {"transformer.kv_heads", &c.transformer.kv_heads, if_set({1, 1024})},
      {"transformer.width", &c.transformer.width, if_set({2, 65'536})},
      {"transformer.mlp_width", &c.transformer.mlp_width, if_set({1, 262'144})},
      {"transformer.vocabulary", &c.transformer.vocabulary, if_set({2, 1'048'576})},
      {"transformer.positions", &c.transformer.positions, if_set({1, 1'048'576})},
      {"data.path", &c.data.path, {.is_path = true}},
      {"data.image_size", &c.data.image_size, if_set({1, limits::image_side})},
      {"data.test_fraction", &c.data.test_fraction, if_set({0.001, 0.5})},
      {"data.synthetic_train_samples", &c.data.synthetic_train_samples, {1, 2e6}},
      {"data.synthetic_test_samples", &c.data.synthetic_test_samples, {1, 2e6}},
      {"data.mean", &c.data.mean, {0, 1}},
      {"data.deviation", &c.data.deviation, {1e-6, 1}},
      {"augment.pad", &c.augment.pad, {0, limits::image_side}},
      {"augment.pad_mode", &c.augment.pad_mode, one_of({"zeros", "reflect"})},
      {"augment.flip", &c.augment.flip},
      {"augment.cutout", &c.augment.cutout, {0, limits::image_side}},
      {"train.batch_size", &c.train.batch_size, {1, 1e7}},
      {"train.scaling", &c.train.scaling, one_of({"weak", "strong"})},
      {"train.accumulate", &c.train.accumulate, {1, limits::micro_batches}},
      {"train.epochs", &c.train.epochs, {1, 1e6}},
      {"train.max_steps", &c.train.max_steps, {1, 2e9}},
      {"train.max_samples", &c.train.max_samples, {1, 1e15}},
      {"train.target_accuracy", &c.train.target_accuracy, {1, 100}},
      {"train.warmup_steps", &c.train.warmup_steps},
      {"train.evaluate_every", &c.train.evaluate_every, {1, 1e6}},
      {"train.label_smoothing", &c.train.label_smoothing, {0, 1}},
      {"train.freeze_norm", &c.train.freeze_norm},
      {"train.sequence_length", &c.train.sequence_length, if_set({1, 1'048'576})},
      {"train.target_loss", &c.train.target_loss, if_set({0, 1e6})},
      {"train.evaluate_every_steps", &c.train.evaluate_every_steps, if_set({1, 2e9})},
      {"train.activation_checkpointing", &c.train.activation_checkpointing, if_set()},
      {"optimizer.name", &c.optimizer.name, one_of({"sgd", "adam", "adamw"})},
      {"optimizer.learning_rate", &c.optimizer.learning_rate},
      {"optimizer.weight_decay", &c.optimizer.weight_decay},
      {"optimizer.momentum", &c.optimizer.momentum, {0, 1}},
      {"optimizer.nesterov", &c.optimizer.nesterov},
      {"optimizer.betas", &c.optimizer.betas, {0, 0.999999}},
      {"optimizer.epsilon", &c.optimizer.epsilon, {1e-30, 1}},
      {"optimizer.decay", &c.optimizer.decay, if_set(one_of({"all", "matrices"}))},
      {"optimizer.clip_norm", &c.optimizer.clip_norm, if_set({1e-12, 1e12})},
      {"schedule.name", &c.schedule.name,
       one_of({"constant", "steps", "piecewise_linear", "cosine", "plateau"})},
      {"schedule.unit", &c.schedule.unit, one_of({"epochs", "steps"})},
      {"schedule.scale_by_workers", &c.schedule.scale_by_workers},
      {"schedule.warmup", &c.schedule.warmup},
      {"schedule.warmup_per_doubling", &c.schedule.warmup_per_doubling},
      {"schedule.warmup_from", &c.schedule.warmup_from},
      {"schedule.milestones", &c.schedule.milestones},
      {"schedule.multipliers", &c.schedule.multipliers},
      {"schedule.factor", &c.schedule.factor, {0, 1}},
      {"schedule.min_rate", &c.schedule.min_rate},
      {"schedule.patience", &c.schedule.patience},
      {"schedule.threshold", &c.schedule.threshold},
      {"aggregation.method", &c.aggregation.method},
      {"aggregation.overlap", &c.aggregation.overlap},
      {"aggregation.bucket_mb", &c.aggregation.bucket_mb, {1e-6, 1e6}},
      {"aggregation.powersgd_rank", &c.aggregation.powersgd_rank, {1, 256}},
      {"aggregation.topk_fraction", &c.aggregation.topk_fraction, {1e-9, 1}},
      {"aggregation.period", &c.aggregation.period, {1, 1e6}},
      {"sharding.mode", &c.sharding.mode, if_set(one_of({"none", "optimizer", "full"}))},
      {"sharding.group_size", &c.sharding.group_size, if_set({1, limits::workers})},
      {"collectives.ops", &c.collectives.ops,
       one_of({"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"})},
      {"collectives.dtypes", &c.collectives.dtypes, one_of({"fp32", "fp16", "bf16"})},
      {"collectives.min_elements", &c.collectives.min_elements, {1, 2e9}},
      {"collectives.max_elements", &c.collectives.max_elements, {1, 2e9}},
      {"collectives.growth", &c.collectives.growth, {1.1, 1e9}},
      {"collectives.repeats", &c.collectives.repeats, {3, 1e6}},
      {"collectives.seconds_per_size", &c.collectives.seconds_per_size, {0, 1e6}},
      {"collectives.compute", &c.collectives.compute},
      {"collectives.soak_s", &c.collectives.soak_s, if_set({0.01, 1e6})},
      {"collectives.links", &c.collectives.links},
      {"collectives.link_mb", &c.collectives.link_mb, {0.001, 2000}},
      {"collectives.link_s", &c.collectives.link_s, if_set({0.001, 600})},
      {"collectives.all_pairs", &c.collectives.all_pairs, if_set()},
      {"collectives.cards", &c.collectives.cards, if_set()},
      {"rehearse.from", &c.rehearse.from, if_set({.is_path = true})},
      {"rehearse.compute_ms", &c.rehearse.compute_ms, if_set({0, 1e7})},
      {"rehearse.gradient_mb", &c.rehearse.gradient_mb, if_set({0.001, 1e7})},
      {"rehearse.layers", &c.rehearse.layers, if_set({1, 4096})},
      {"rehearse.model", &c.rehearse.model, if_set({.is_path = true})},
      {"rehearse.tp", &c.rehearse.tp, if_set({1, limits::workers})},
      {"rehearse.pp", &c.rehearse.pp, if_set({1, limits::workers})},
      {"rehearse.vpp", &c.rehearse.vpp, if_set({1, limits::workers})},
      {"rehearse.cp", &c.rehearse.cp, if_set({1, limits::workers})},
      {"rehearse.ep", &c.rehearse.ep, if_set({1, limits::workers})},
      {"rehearse.sequence_parallel", &c.rehearse.sequence_parallel, if_set()},
      {"rehearse.recompute", &c.rehearse.recompute,
       if_set(one_of({recompute_names.begin(), recompute_names.end()}))},
      {"checkpoint.every_epochs", &c.checkpoint.every_epochs, {1, 1e6}},
      {"checkpoint.every_steps", &c.checkpoint.every_steps, if_set({1, 2e9})},
      {"inject.rank", &c.inject.rank, {0, limits::workers}},
      {"inject.phase", &c.inject.phase, one_of(names_of(training_phases()))},
      {"inject.delay_ms", &c.inject.delay_ms, {0, 1e9}},
      {"inject.flip_bit", &c.inject.flip_bit, if_set()},
  };
}

Json flatten(Config config) {
  Json values = Json::object();
  for (const Key& key : keys_of(config)) {
    const Json value = key.value();
    if (!key.rule.recorded_only_if_set || value != unrecorded_defaults()[key.name]) values[key.name] = value;
  }
  return values;
}

Json with_all_defaults(Json recorded) {
  for (const auto& [key, value] : unrecorded_defaults().items()) {
    if (recorded.is_object()) recorded.emplace(key, Json(value));
  }
  return recorded;
}

std::string to_yaml(Config config) {
  std::string text;
  std::string section;
  for (const Key& key : keys_of(config)) {
    const std::string& name = key.name;
    const std::size_t dot = name.find('.');
    if (dot != std::string::npos && name.substr(0, dot) != section) {
      section = name.substr(0, dot);
      text += section + ":\n";
    }
    text += fmt::format("{}{}: {}\n", dot == std::string::npos ? "" : "  ", name.substr(dot + 1),
                        yaml_text(key.value()));
  }
  return text;
}

}  // namespace lockstep
