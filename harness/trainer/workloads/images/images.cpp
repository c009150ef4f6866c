#include "trainer/workloads/images/images.hpp"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <numeric>

#include "core/text.hpp"
#include "core/time.hpp"
#include "models/initial_weights.hpp"
#include "record/phases.hpp"
#include "trainer/config/keys.hpp"
#include "trainer/device/autocast.hpp"
#include "trainer/workloads/images/batches.hpp"
#include "trainer/workloads/scores.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t least_test_batch = 32;

/// The scores are the loss, and then how often the label was at each of these first places.
constexpr std::int64_t scored_places = 5;

Dataset load_images(const WorkloadContext& context) {
  Dataset dataset = load_dataset(context.config, context.loading);
  for (const Warning& warning : dataset.warnings) {
    context.warn(warning.flaw, warning.text);
    context.loading.say("warning: " + warning.text);  // Now, since the summary may be hours away.
  }
  return dataset;
}

at::Tensor mean_loss(const at::Tensor& logits, const at::Tensor& labels, double smoothing) {
  return at::cross_entropy_loss(logits.to(at::kFloat), labels, {}, at::Reduction::Mean, /*ignore_index=*/-100,
                                smoothing);
}

class Images : public Workload {
 public:
  explicit Images(const WorkloadContext& context)
      : config_(context.config),
        device_(context.device),
        dataset_(load_images(context)),
        data_{dataset_.id(), dataset_.train.size(), dataset_.test.size()},
        augmenter_(config_, dataset_),
        train_(batches_of(dataset_.train)),
        test_(batches_of(dataset_.test)),
        model_(make_model(config_.model, request())),
        flops_(forward_flops(model_, request())),
        memory_(pass_memory(model_, request())) {
    if (!config_.initial_weights.empty()) use_initial_weights(model_, config_.model, config_.initial_weights);
    if (model_.evaluates_in_training_mode &&
        (config_.train.target_accuracy || config_.schedule.name == "plateau")) {
      throw config_.error(
          config_.train.target_accuracy ? "train.target_accuracy" : "schedule.name",
          "needs an evaluation, but a traced model has no evaluation mode; save it with torch.jit.script");
    }
    if (dataset_.synthetic)
      context.warn(Flaw::synthetic, "the data is synthetic, so its accuracy says nothing about a real task");
    for (const Warning& warning : model_.warnings) context.warn(warning.flaw, warning.text);
    warn_of_split_batch_norm(context);
  }

  Schema schema() const override { return image_classification_schema(config_.train.target_accuracy); }
  std::string goal_key() const override { return "train.target_accuracy"; }
  const Model& model() const override { return model_; }
  const DataFacts& data() const override { return data_; }

  double activation_bytes(std::int64_t samples, const Config& config) const override {
    // An operator's backward pass holds two gradients and a workspace, each about as large as its result.
    const double in_flight = 3 * memory_.largest_bytes;
    const double training = static_cast<double>(samples) * (memory_.kept_bytes + in_flight);
    const double evaluation = static_cast<double>(std::min(least_test_batch, data_.test_samples)) * in_flight;
    return std::max(training, evaluation) * (is_mixed_precision(config.precision) ? 0.5 : 1);
  }

  bool has_run_a_pass() const override { return true; }

  Json describe() const override {
    return {{"model",
             {{"id", or_null(model_.id)},
              {"family", model_.family},
              {"parameters", model_.parameter_count()},
              {"trainable_parameters", model_.trainable_count()},
              {"forward_flops", flops_},
              {"memory_format", model_.channels_last ? "channels_last" : "contiguous"},
              {"find_unused_parameters", model_.may_skip_parameters}}},
            {"data",
             {{"name", dataset_.name},
              {"id", data_.id},
              {"classes", dataset_.classes},
              {"train_samples", data_.train_samples},
              {"test_samples", data_.test_samples}}}};
  }

  std::string describe_scores(std::span<const double> sums, double samples) const override {
    return fmt::format("test loss {:.3f}  top-1 {:.2f}%  top-5 {:.2f}%{}", sums[0] / samples,
                       100 * sums[1] / samples, 100 * sums[2] / samples,
                       dataset_.synthetic ? "  (synthetic data)" : "");
  }

  StagedBatch stage_training(std::span<const std::int64_t> indices, std::int64_t epoch) override {
    return train_->stage(indices, epoch);
  }

  Batch load(const StagedBatch& staged) override { return in_models_format(train_->load(staged)); }

  ModelOutput forward(const Batch& batch, Random& random) const override {
    ModelOutput output;
    output.main = logits_of(batch, &random, &output.auxiliary);
    return output;
  }

  at::Tensor loss(const ModelOutput& output, const Batch& batch) const override {
    const double smoothing = config_.train.label_smoothing;
    at::Tensor total = mean_loss(output.main, batch.targets, smoothing);
    for (const at::Tensor& logits : output.auxiliary)
      total = total.add(mean_loss(logits, batch.targets, smoothing), auxiliary_loss_weight);
    return total;
  }

  Outcome outcome(const ModelOutput& output, const Batch& batch, const at::Tensor& loss) const override {
    // The next pass's batch may overwrite these labels.
    return {output.main.detach(), batch.targets.clone(), loss.detach()};
  }

  void add_scores(const Outcome& outcome, const at::Tensor& scores) const override {
    const at::Tensor& logits = outcome.at(0);
    const at::Tensor& labels = outcome.at(1);
    const std::int64_t places = std::min(scored_places, logits.size(1));
    scores.select(0, 0).add_(outcome.at(2), labels.size(0));
    scores.narrow(0, 1, places).add_(std::get<1>(logits.topk(places)).eq(labels.unsqueeze(1)).sum(0));
  }

  std::int64_t score_count() const override { return 1 + scored_places; }

  std::vector<double> metric_sums(std::span<const double> scores) const override {
    return {scores[0], scores[1], std::accumulate(scores.begin() + 1, scores.end(), 0.0)};
  }

  Evaluation evaluate(Range samples, std::int64_t train_batch) override {
    const at::NoGradGuard no_grad;
    // A search for a new shape empties the allocator's cache, which the next steady step would pay for.
    const auto tune_again = c10::make_scope_exit(
        [tuned = at::globalContext().benchmarkCuDNN()] { at::globalContext().setBenchmarkCuDNN(tuned); });
    at::globalContext().setBenchmarkCuDNN(false);
    Evaluation result{.samples = static_cast<double>(samples.count)};
    Scoreboard scores(1, score_count(), device_.where());
    // Batch norm that was traced in training mode would add the test images to its running statistics.
    std::vector<std::pair<at::Tensor, at::Tensor>> kept;
    if (model_.evaluates_in_training_mode) {
      for (const auto& [name, buffer] : model_.current_buffers()) kept.emplace_back(buffer, buffer.clone());
    }
    for (std::int64_t done = 0; done < samples.count;) {
      std::vector<std::int64_t> indices(
          std::min(samples.count - done, std::max(train_batch, least_test_batch)));
      std::iota(indices.begin(), indices.end(), samples.first + done);
      done += std::ssize(indices);
      const double began_s = monotonic_seconds();
      const Batch batch = test_->load(test_->stage(indices, std::nullopt));
      result.load_s += monotonic_seconds() - began_s;
      const at::Tensor logits = logits_of(in_models_format(batch), nullptr, nullptr);
      add_scores({logits, batch.targets, mean_loss(logits, batch.targets, 0)}, scores.sums());
    }
    scores.send(0);
    for (const auto& [buffer, values] : kept) buffer.copy_(values);
    device_.synchronize();
    result.sums = metric_sums(scores.read(0));
    return result;
  }

 private:
  ModelRequest request() const {
    return {.classes = dataset_.classes,
            .height = dataset_.height,
            .width = dataset_.width,
            .device = device_.where(),
            .seed = config_.seed,
            .freeze_norm = config_.train.freeze_norm,
            .deferred = true};
  }

  std::unique_ptr<Batches> batches_of(const Split& split) const {
    return device_.where().is_cpu() ? host_batches(dataset_, split, augmenter_)
                                    : resident_batches(dataset_, split, augmenter_, device_.where());
  }

  Batch in_models_format(Batch batch) const {
    if (!model_.channels_last) batch.inputs = batch.inputs.contiguous();
    return batch;
  }

  /// The model trains if it is given random numbers.
  at::Tensor logits_of(const Batch& batch, Random* random, std::vector<at::Tensor>* auxiliary) const {
    const Autocast autocast(device_.where(), config_.precision);
    return model_.forward(batch.inputs, {random != nullptr, config_.train.freeze_norm,
                                         config_.kernels == "tuned", random, auxiliary});
  }

  /// Strong scaling keeps the global batch, so users expect one worker's results from any number.
  void warn_of_split_batch_norm(const WorkloadContext& context) const {
    const auto is_batch_norm = [](const auto& buffer) { return buffer.first.ends_with("running_mean"); };
    if (config_.train.scaling != "strong" || context.workers == 1 || config_.train.freeze_norm ||
        std::ranges::none_of(model_.current_buffers(), is_batch_norm))
      return;
    context.warn(
        Flaw::batch_norm,
        "batch norm uses each worker's own part of the batch, as in PyTorch without SyncBatchNorm, so the "
        "loss and the accuracy differ by worker count although the global batch is the same");
  }

  const Config& config_;
  Device& device_;
  Dataset dataset_;
  DataFacts data_;
  Augmenter augmenter_;
  std::unique_ptr<Batches> train_;
  std::unique_ptr<Batches> test_;
  Model model_;
  double flops_;
  PassMemory memory_;
};

}  // namespace

bool is_image_model(const Config& config) {
  return std::ranges::count(model_table(), config.model, &ModelEntry::name) > 0 ||
         fs::is_regular_file(config.model);
}

void check_image_config(const Config& config) {
  const Json recorded = flatten(config);
  for (const auto& [key, value] : recorded.items()) {
    // These are recorded only if they are set.
    if (key.starts_with("transformer.") || key == "train.sequence_length" || key == "train.target_loss" ||
        key == "train.activation_checkpointing") {
      throw config.error(
          key,
          fmt::format("is for language models, and {} is an image model; {}", printable(config.model),
                      key == "train.target_loss" ? "set it to null, and give a goal as train.target_accuracy"
                                                 : "remove it, or start from a config such as resnet.yaml"));
    }
  }
}

std::unique_ptr<Workload> make_images(const WorkloadContext& context) {
  return std::make_unique<Images>(context);
}

}  // namespace lockstep
