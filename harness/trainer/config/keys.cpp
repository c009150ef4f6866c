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
      {"name", &c.name, "Names the default output folder; the config file's name if unset"},
      {"tags", &c.tags, "Labels, as a list or a map. Runs with other tags are other cases"},
      {"task", &c.task, "What to run", one_of({"train", "collectives", "rehearse"})},
      {"model", &c.model, "A built-in model, or a TorchScript file", {.is_path = true}},
      {"backend", &c.backend, "The library for collectives", one_of(backend_choices())},
      {"device", &c.device, "Where to compute", one_of({"auto", "cpu", "cuda"})},
      {"precision", &c.precision, "tf32 needs a GPU; bf16 and fp16 are autocast",
       one_of({"fp32", "tf32", "bf16", "fp16"})},
      {"kernels", &c.kernels, "Lockstep's CPU kernels, or only LibTorch's", one_of({"tuned", "stock"})},
      {"cuda_graphs", &c.cuda_graphs, "Replays the step's compute from CUDA graphs", if_set()},
      {"seed", &c.seed, "Of the weights, the data's order and the augmentation", {0, 1e15}},
      {"threads",
       &c.threads,
       "For each worker. If unset: OMP_NUM_THREADS unless torchrun set it, else 1 on a GPU, else its share "
       "of the cores",
       {1, 4096}},
      {"timeout_s", &c.timeout_s, "How long a rank may be silent, or keep others waiting", {1, 1e6}},
      {"interface", &c.interface, "The network interface; the one with the route to rank 0 if unset"},
      {"cost_per_hour", &c.cost_per_hour, "Of the whole job, in USD"},
      {"peak_tflops", &c.peak_tflops, "Of one worker, for MFU; a known GPU's if unset", if_set({1e-6, 1e6})},
      {"memory_limit_gb", &c.memory_limit_gb, "What a worker may use; detected if unset",
       if_set({1e-6, 1e6})},
      {"save_weights", &c.save_weights, "Writes weights_<backend>-<N>.safetensors at the end"},
      {"initial_weights", &c.initial_weights, "A safetensors file or a Hugging Face folder to start from",
       if_set({.is_path = true})},
      {"transformer.layers", &c.transformer.layers, "In place of the named model's", if_set({1, 1024})},
      {"transformer.heads", &c.transformer.heads, "Likewise", if_set({1, 1024})},
      {"transformer.kv_heads", &c.transformer.kv_heads, "Likewise; keeps its ratio to the heads if unset",
       if_set({1, 1024})},
      {"transformer.width", &c.transformer.width, "Likewise", if_set({2, 65'536})},
      {"transformer.mlp_width", &c.transformer.mlp_width, "Likewise; keeps its ratio to the width if unset",
       if_set({1, 262'144})},
      {"transformer.vocabulary", &c.transformer.vocabulary, "Likewise", if_set({2, 1'048'576})},
      {"transformer.positions", &c.transformer.positions, "A GPT's longest sequence", if_set({1, 1'048'576})},
      {"data.path", &c.data.path, "The dataset; synthetic if unset", {.is_path = true}},
      {"data.image_size", &c.data.image_size,
       "torchvision's Resize(N) and CenterCrop(N); 32 for synthetic images", if_set({1, limits::image_side})},
      {"data.test_fraction", &c.data.test_fraction,
       "Held out of a text, or of image folders without a test set", if_set({0.001, 0.5})},
      {"data.synthetic_train_samples",
       &c.data.synthetic_train_samples,
       "The synthetic training set's size",
       {1, 2e6}},
      {"data.synthetic_test_samples", &c.data.synthetic_test_samples, "Its test set's", {1, 2e6}},
      {"data.mean", &c.data.mean, "Normalises red, green and blue, from 0 to 1", {0, 1}},
      {"data.deviation", &c.data.deviation, "Likewise", {1e-6, 1}},
      {"augment.pad", &c.augment.pad, "Pixels of padding before a random crop", {0, limits::image_side}},
      {"augment.pad_mode", &c.augment.pad_mode, "How to pad", one_of({"zeros", "reflect"})},
      {"augment.flip", &c.augment.flip, "Random horizontal flips"},
      {"augment.cutout",
       &c.augment.cutout,
       "The side of a square set to the mean colour",
       {0, limits::image_side}},
      {"train.batch_size", &c.train.batch_size, "Of each worker, or of all under strong scaling", {1, 1e7}},
      {"train.scaling", &c.train.scaling, "Whether the global batch grows with the workers",
       one_of({"weak", "strong"})},
      {"train.accumulate", &c.train.accumulate, "Batches in one optimizer step", {1, limits::micro_batches}},
      {"train.epochs",
       &c.train.epochs,
       "A limit. The first reached ends the run; one epoch if none is set",
       {1, 1e6}},
      {"train.max_steps", &c.train.max_steps, "A limit", {1, 2e9}},
      {"train.max_samples", &c.train.max_samples, "A limit", {1, 1e15}},
      {"train.target_accuracy",
       &c.train.target_accuracy,
       "A goal, as top-1 percent, which ends the run. It needs a limit too",
       {1, 100}},
      {"train.warmup_steps", &c.train.warmup_steps,
       "Steps of each launch that are left out of steady figures"},
      {"train.evaluate_every",
       &c.train.evaluate_every,
       "Epochs between evaluations; one also ends the run",
       {1, 1e6}},
      {"train.label_smoothing", &c.train.label_smoothing, "Of the training loss only", {0, 1}},
      {"train.freeze_norm", &c.train.freeze_norm, "Batch norm keeps its running statistics"},
      {"train.sequence_length", &c.train.sequence_length, "Tokens in a sample; the model's if unset",
       if_set({1, 1'048'576})},
      {"train.target_loss", &c.train.target_loss, "A language model's goal, as a test loss",
       if_set({0, 1e6})},
      {"train.evaluate_every_steps", &c.train.evaluate_every_steps, "Steps between evaluations",
       if_set({1, 2e9})},
      {"train.activation_checkpointing", &c.train.activation_checkpointing,
       "Recomputes each transformer block in the backward pass", if_set()},
      {"optimizer.name", &c.optimizer.name, "As PyTorch defines it", one_of({"sgd", "adam", "adamw"})},
      {"optimizer.learning_rate", &c.optimizer.learning_rate, "The base rate"},
      {"optimizer.weight_decay", &c.optimizer.weight_decay, "For parameters that got a gradient"},
      {"optimizer.momentum", &c.optimizer.momentum, "For SGD", {0, 1}},
      {"optimizer.nesterov", &c.optimizer.nesterov, "For SGD"},
      {"optimizer.betas", &c.optimizer.betas, "For Adam", {0, 0.999999}},
      {"optimizer.epsilon", &c.optimizer.epsilon, "For Adam", {1e-30, 1}},
      {"optimizer.decay", &c.optimizer.decay, "matrices exempts biases and norms",
       if_set(one_of({"all", "matrices"}))},
      {"optimizer.clip_norm", &c.optimizer.clip_norm, "As clip_grad_norm_, after aggregation",
       if_set({1e-12, 1e12})},
      {"schedule.name", &c.schedule.name, "Of the learning rate",
       one_of({"constant", "steps", "piecewise_linear", "cosine", "plateau"})},
      {"schedule.unit", &c.schedule.unit, "Of the warm-up, the milestones and the cosine's updates",
       one_of({"epochs", "steps"})},
      {"schedule.scale_by_workers", &c.schedule.scale_by_workers, "Multiplies the rate by the workers"},
      {"schedule.warmup", &c.schedule.warmup, "The length of a linear warm-up"},
      {"schedule.warmup_per_doubling", &c.schedule.warmup_per_doubling,
       "Added to it for each whole doubling of the workers"},
      {"schedule.warmup_from", &c.schedule.warmup_from,
       "Its first rate. If unset: the unscaled rate with scale_by_workers, else rate / (length + 1)"},
      {"schedule.milestones", &c.schedule.milestones, "Where steps drops, or piecewise_linear bends"},
      {"schedule.multipliers", &c.schedule.multipliers, "For piecewise_linear, the factor at each milestone"},
      {"schedule.factor", &c.schedule.factor, "Of each drop of steps and plateau", {0, 1}},
      {"schedule.min_rate", &c.schedule.min_rate, "The floor of those two and of cosine"},
      {"schedule.patience", &c.schedule.patience, "Evaluations without progress that plateau tolerates"},
      {"schedule.threshold", &c.schedule.threshold, "The gain in test loss that is progress"},
      {"aggregation.method", &c.aggregation.method, "How gradients are combined; see --list aggregations"},
      {"aggregation.overlap", &c.aggregation.overlap, "Reduces buckets during the backward pass"},
      {"aggregation.bucket_mb", &c.aggregation.bucket_mb, "A bucket, in MiB", {1e-6, 1e6}},
      {"aggregation.powersgd_rank", &c.aggregation.powersgd_rank, "For powersgd", {1, 256}},
      {"aggregation.topk_fraction", &c.aggregation.topk_fraction, "The share that topk sends", {1e-9, 1}},
      {"aggregation.period", &c.aggregation.period, "Steps between the averages of local_sgd", {1, 1e6}},
      {"sharding.mode", &c.sharding.mode, "What the ranks divide",
       if_set(one_of({"none", "optimizer", "full"}))},
      {"sharding.group_size", &c.sharding.group_size, "Ranks that share one copy; all if unset",
       if_set({1, limits::workers})},
      {"collectives.ops", &c.collectives.ops, "What to time",
       one_of({"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"})},
      {"collectives.dtypes", &c.collectives.dtypes, "In which types", one_of({"fp32", "fp16", "bf16"})},
      {"collectives.min_elements", &c.collectives.min_elements, "The smallest message", {1, 2e9}},
      {"collectives.max_elements", &c.collectives.max_elements, "The largest", {1, 2e9}},
      {"collectives.growth", &c.collectives.growth, "The factor between sizes", {1.1, 1e9}},
      {"collectives.repeats", &c.collectives.repeats, "Timings of each size", {3, 1e6}},
      {"collectives.seconds_per_size",
       &c.collectives.seconds_per_size,
       "Ends a size earlier, after three timings at least",
       {0, 1e6}},
      {"collectives.compute", &c.collectives.compute, "Also tests each worker"},
      {"collectives.soak_s", &c.collectives.soak_s, "For how long; 60 on GPUs and 6 on CPUs if unset",
       if_set({0.01, 1e6})},
      {"collectives.links", &c.collectives.links, "Also tests each network card"},
      {"collectives.link_mb",
       &c.collectives.link_mb,
       "The first size of a link's message, in MiB",
       {0.001, 2000}},
      {"collectives.link_s", &c.collectives.link_s, "The least time to watch each direction",
       if_set({0.001, 600})},
      {"collectives.all_pairs", &c.collectives.all_pairs, "Tests every pair of hosts, not 8 partners each",
       if_set()},
      {"collectives.cards", &c.collectives.cards,
       "Those to test, such as [ib0, ib1]; all that are up if unset", if_set()},
      {"rehearse.from", &c.rehearse.from,
       "An archive that gives the tensors, the batch and the phases' times", if_set({.is_path = true})},
      {"rehearse.compute_ms", &c.rehearse.compute_ms,
       "Without rehearse.from: a step's compute; in a layout, the busiest stage's", if_set({0, 1e7})},
      {"rehearse.gradient_mb", &c.rehearse.gradient_mb, "Without rehearse.from: the float32 gradients' size",
       if_set({0.001, 1e7})},
      {"rehearse.layers", &c.rehearse.layers, "Equal tensors to divide them into; 16 if unset",
       if_set({1, 4096})},
      {"rehearse.model", &c.rehearse.model,
       "A transformer's name or config.json, to rehearse in the layout of the next keys",
       if_set({.is_path = true})},
      {"rehearse.tp", &c.rehearse.tp, "Tensor parallelism", if_set({1, limits::workers})},
      {"rehearse.pp", &c.rehearse.pp, "Pipeline stages", if_set({1, limits::workers})},
      {"rehearse.vpp", &c.rehearse.vpp, "Interleaved chunks of a stage", if_set({1, limits::workers})},
      {"rehearse.cp", &c.rehearse.cp, "Context parallelism", if_set({1, limits::workers})},
      {"rehearse.ep", &c.rehearse.ep, "Expert parallelism", if_set({1, limits::workers})},
      {"rehearse.sequence_parallel", &c.rehearse.sequence_parallel, "With tp", if_set()},
      {"rehearse.recompute", &c.rehearse.recompute, "Of activations",
       if_set(one_of({recompute_names.begin(), recompute_names.end()}))},
      {"checkpoint.every_epochs",
       &c.checkpoint.every_epochs,
       "Writes a checkpoint this often, and at the end",
       {1, 1e6}},
      {"checkpoint.every_steps", &c.checkpoint.every_steps, "Likewise", if_set({1, 2e9})},
      {"inject.rank", &c.inject.rank, "The rank to delay; all if unset", {0, limits::workers}},
      {"inject.phase", &c.inject.phase, "The phase to delay", one_of(names_of(training_phases()))},
      {"inject.delay_ms",
       &c.inject.delay_ms,
       "The delay in every step, or in every operation of a soak",
       {0, 1e9}},
      {"inject.flip_bit", &c.inject.flip_bit, "Flips a bit of a weight in that rank's soak", if_set()},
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
