#include "core/names.hpp"

#include <algorithm>
#include <limits>

#include "core/text.hpp"

namespace lockstep {
namespace {

/// What PyTorch, Lightning, Transformers, timm and torchrun call the things that Lockstep names
/// otherwise. A row applies only where its name is a valid one, so keys, values and flags share the table.
struct Synonyms {
  std::string_view name;
  std::string_view others;
};

const std::vector<Synonyms>& synonym_table() {
  static const std::vector<Synonyms> table = {
      {"model", "arch architecture net network model_name model_path model.name model.path"},
      {"name", "run_name experiment experiment_name"},
      {"backend", "dist_backend ddp_backend"},
      {"device", "accelerator"},
      {"precision", "dtype amp autocast mixed_precision fp16 bf16 half"},
      {"seed", "random_seed manual_seed"},
      {"threads", "num_threads omp_num_threads"},
      {"timeout_s", "timeout ddp_timeout"},
      {"interface", "ifname socket_ifname nic"},
      {"data.path", "data dataset data_dir data_root data_path data.dir data.root data.folder data.name"},
      {"data.synthetic_train_samples", "train_samples"},
      {"data.synthetic_test_samples", "test_samples"},
      {"data.deviation", "std stddev stdev std_dev"},
      {"data.image_size", "img_size input_size crop_size resize resolution data.size"},
      {"data.test_fraction", "test_size val_split val_fraction validation_split holdout"},
      {"augment.pad", "padding"},
      {"augment.pad_mode", "padding_mode"},
      {"augment.flip", "hflip horizontal_flip random_flip"},
      {"train.batch_size", "bs batch micro_batch_size global_batch_size per_device_train_batch_size"},
      {"train.accumulate",
       "accumulation accumulation_steps accumulate_grad_batches grad_accum grad_accum_steps "
       "gradient_accumulation gradient_accumulation_steps"},
      {"train.epochs", "num_epochs n_epochs max_epochs num_train_epochs"},
      {"train.max_steps", "steps num_steps total_steps iters iterations max_iter max_iters"},
      {"train.target_accuracy", "accuracy target goal"},
      {"train.evaluate_every", "eval_every eval_interval eval_freq val_every check_val_every_n_epoch"},
      {"train.label_smoothing", "smoothing"},
      {"train.freeze_norm", "freeze_bn"},
      {"optimizer.name", "opt optim optimizer optimiser optimizer.type"},
      {"optimizer.learning_rate", "lr base_lr max_lr init_lr"},
      {"optimizer.weight_decay", "wd l2 optimizer.decay"},
      {"optimizer.betas", "beta1 beta2 adam_beta1 adam_beta2"},
      {"optimizer.epsilon", "eps adam_epsilon"},
      {"schedule.name", "sched scheduler lr_scheduler lr_schedule lr_scheduler_type schedule.type"},
      // train.warmup_steps is about timing, so it is no answer to someone who sets up a schedule.
      {"schedule.warmup",
       "warmup_epochs lr_warmup lr_warmup_epochs lr_warmup_steps num_warmup_steps schedule.warmup_steps "
       "scheduler.warmup_steps lr_scheduler.warmup_steps optimizer.warmup_steps"},
      {"schedule.factor", "gamma lr_gamma"},
      {"schedule.min_rate", "min_lr eta_min"},
      {"aggregation.bucket_mb", "bucket_cap_mb bucket_size"},
      {"aggregation.powersgd_rank", "aggregation.rank matrix_approximation_rank"},
      {"checkpoint.every_epochs", "save_every every_n_epochs checkpoint.every checkpoint.interval"},
      {"cuda", "gpu cuda:0"},
      {"fp32", "float32 float 32 32-true"},
      {"fp16", "float16 half amp 16 16-mixed"},
      {"bf16", "bfloat16 bf16-mixed"},
      {"zeros", "constant"},
      {"steps", "multistep multisteplr steplr"},
      {"cosine", "cosineannealing cosineannealinglr"},
      {"plateau", "reducelronplateau"},
      {"piecewise_linear", "linear linearlr"},
      {"allreduce", "ddp"},
      {"fwd_pass", "forward fwd"},
      {"backprop", "backward bwd"},
      {"batch_load", "data dataloader load"},
      {"comp_loss", "loss"},
      {"agg", "allreduce comm communication aggregation"},
      {"opt_step", "optimizer optimizer_step"},
      {"markdown", "md"},
      {"workers", "world_size ranks gpus nproc"},
      {"--workers", "-n -np --nproc --nproc-per-node --world-size --gpus --ranks"},
      {"--output", "-o --out-dir --output-dir --save-dir --log-dir"},
      {"--data", "--dataset --data-dir --data-path"},
      {"--config", "-c --cfg"},
  };
  return table;
}

/// Lower case and without separators, so that `batchSize`, `batch-size` and `batch_size` are alike.
std::string plain(std::string_view name) {
  std::string letters = lower(name);
  std::erase_if(letters, [](char c) { return c == '_' || c == '-' || c == '.' || c == ' '; });
  return letters;
}

/// A dotted name as its section and its last part, both plain.
std::pair<std::string, std::string> section_and_leaf(std::string_view name) {
  const std::size_t leaf = name.rfind('.') + 1;
  return {plain(name.substr(0, leaf)), plain(name.substr(leaf))};
}

/// How many letters must be added, dropped, changed or swapped with their neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      cost[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      cost[i][j] = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

constexpr std::size_t unrelated = std::numeric_limits<std::size_t>::max();

/// The distance if `typed` could be a slip of the hand for `valid`, or the start of it.
std::size_t slip_distance(const std::string& typed, const std::string& valid) {
  const std::size_t distance = edit_distance(typed, valid);
  const std::size_t length = std::min(typed.size(), valid.size());
  const std::size_t allowed = length < 3 ? 0 : length < 8 ? 1 : 2;
  if (distance <= allowed) return distance;
  return typed.size() >= 3 && valid.starts_with(typed) ? 3 : unrelated;
}

std::size_t name_distance(std::string_view typed, std::string_view valid) {
  if (plain(typed) == plain(valid)) return 0;
  const auto [typed_section, typed_leaf] = section_and_leaf(typed);
  const auto [section, leaf] = section_and_leaf(valid);
  const std::size_t within = slip_distance(typed_leaf, leaf);
  if (within == unrelated) return unrelated;
  // `optim.name` is nearer to `optimizer.name` than to `name`.
  if (const std::size_t between = slip_distance(typed_section, section); between != unrelated)
    return 2 * within + std::min<std::size_t>(between, 1);
  // Every section could have a `name` or a `path`, so such a short one says too little by itself.
  const bool says_enough = typed_section.empty() || (leaf != "name" && leaf != "path");
  return says_enough && within <= (typed_section.empty() || leaf.size() > 5 ? 1 : 0) ? 2 * within + 3
                                                                                     : unrelated;
}

std::string synonym_of(std::string_view typed, const Names& names) {
  for (const std::string& wanted : {plain(typed), section_and_leaf(typed).second}) {
    for (const auto& [name, others] : synonym_table()) {
      if (std::ranges::find(names, name) == names.end()) continue;
      for (const std::string& other : split(others, ' ')) {
        if (plain(other) == wanted) return std::string(name);
      }
    }
  }
  return "";
}

}  // namespace

std::string nearest_name(std::string_view name, const Names& names) {
  name = name.substr(0, 100);
  if (std::string synonym = synonym_of(name, names); !synonym.empty()) return synonym;
  const auto distance = [&](const std::string& valid) {
    return name_distance(name, std::string_view(valid).substr(0, 200));
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  return nearest == names.end() || distance(*nearest) == unrelated ? "" : *nearest;
}

std::string unknown_name(std::string_view kind, std::string_view name, const Names& names) {
  std::string message = fmt::format("unknown {} '{}'", kind, printable(name.substr(0, 200)));
  const std::string nearest = nearest_name(name, names);
  if (!nearest.empty()) message += fmt::format("; did you mean '{}'?", printable(nearest));
  // Without a guess the list is the only remedy, so a longer one is worth its room.
  const bool listed = nearest.empty() ? !names.empty() && names.size() <= 60  //
                                      : names.size() > 1 && names.size() <= 14;
  return listed ? fmt::format("{} (valid: {})", message, printable(join(names))) : message;
}

}  // namespace lockstep
