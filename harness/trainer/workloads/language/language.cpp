#include "trainer/workloads/language/language.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/time.hpp"
#include "models/initial_weights.hpp"
#include "models/language/loss.hpp"
#include "models/language/operators.hpp"
#include "models/language/transformer.hpp"
#include "record/phases.hpp"
#include "trainer/data/tokens.hpp"
#include "trainer/device/autocast.hpp"
#include "trainer/workloads/language/sizes.hpp"
#include "trainer/workloads/scores.hpp"

namespace lockstep {
namespace {

/// Sample n is the tokens from n * length on, and its targets are the same moved on by one. The training
/// samples are all whole. The last test sample may be shorter, so that every test token counts.
class Language : public Workload {
 public:
  Language(const WorkloadContext& context, const LanguageSizes& sizes)
      : config_(context.config),
        device_(context.device),
        length_(sizes.sequence_length),
        corpus_(load_corpus(config_, {length_, sizes.shape.vocabulary, sizes.data_chooses_vocabulary})),
        data_{corpus_.id, (corpus_.train->size() - 1) / length_, (test_targets() + length_ - 1) / length_,
              corpus_.checksum},
        request_{sizes.shape, device_.where(), config_.seed, config_.train.activation_checkpointing} {
    request_.shape.vocabulary = corpus_.vocabulary;
    model_ = make_transformer(request_);
    if (!config_.initial_weights.empty()) use_initial_weights(model_, config_.model, config_.initial_weights);
    model_.id += sizes.variant;
    if (corpus_.kind == CorpusKind::synthetic)
      context.warn(Flaw::synthetic, "the data is synthetic, so its loss says nothing about a real task");
    if (corpus_.kind == CorpusKind::text && !config_.initial_weights.empty() &&
        !find_language_model(config_.model)->fits_data) {
      context.warn(
          Flaw::character_tokens,
          "a text file's tokens are its characters, so weights that were trained with a tokenizer do "
          "not understand it; for those, give train.bin and val.bin from that tokenizer");
    }
  }

  Schema schema() const override {
    Schema schema{.phases = training_phases(),
                  .metrics = {{"loss", "loss", "nats", Reduction::mean, Better::lower, MetricRole::loss}},
                  .work = {"tokens", static_cast<double>(length_)}};
    if (config_.train.target_loss) schema.goal = Goal{"loss", config_.train.target_loss};
    schema.assign_columns();
    return schema;
  }

  std::string goal_key() const override { return "train.target_loss"; }
  const Model& model() const override { return model_; }
  const DataFacts& data() const override { return data_; }

  double activation_bytes(std::int64_t samples, const Config& config) const override {
    TransformerRequest request = request_;
    request.checkpoints_activations = config.train.activation_checkpointing;
    return transformer_activation_bytes(request, {.tokens = samples * length_,
                                                  .sixteen_bits = is_mixed_precision(config.precision),
                                                  .tuned = config.kernels == "tuned"});
  }

  Json describe() const override {
    const TransformerShape& shape = request_.shape;
    return {{"model",
             {{"id", or_null(model_.id)},
              {"family", model_.family},
              {"parameters", model_.parameter_count()},
              {"trainable_parameters", model_.trainable_count()},
              {"forward_flops", shape.forward_flops(length_)},
              {"layers", shape.layers},
              {"heads", shape.heads},
              {"kv_heads", shape.kv_heads},
              {"width", shape.width},
              {"mlp_width", shape.mlp_width},
              {"vocabulary", shape.vocabulary},
              {"padded_vocabulary", padded_vocabulary(shape.vocabulary, device_.where())},
              {"positions", shape.positions}}},
            {"data",
             {{"name", corpus_.name},
              {"id", data_.id},
              {"checksum", or_null(data_.checksum)},
              {"sequence_length", length_},
              {"train_samples", data_.train_samples},
              {"test_samples", data_.test_samples},
              {"train_tokens", corpus_.train->size()},
              {"test_tokens", corpus_.test->size()}}}};
  }

  std::string describe_scores(std::span<const double> sums, double samples) const override {
    const double loss = sums[0] / samples;
    return fmt::format("test loss {:.4f}  perplexity {:.5g}{}", loss, std::exp(loss),
                       corpus_.kind == CorpusKind::synthetic ? "  (synthetic data)" : "");
  }

  StagedBatch stage_training(std::span<const std::int64_t> indices, std::int64_t /*epoch*/) override {
    return stage(*corpus_.train, indices, length_);
  }

  Batch load(const StagedBatch& staged) override {
    const at::Tensor tokens = staged.at(0).to(device_.where(), at::kLong, /*non_blocking=*/true);
    return {tokens.slice(1, 0, -1).contiguous(), tokens.slice(1, 1).contiguous()};
  }

  ModelOutput forward(const Batch& batch, Random& random) const override {
    return {logits_of(batch, &random)};
  }

  at::Tensor loss(const ModelOutput& output, const Batch& batch) const override {
    return token_loss(output.main, batch.targets.flatten(),
                      {corpus_.vocabulary, at::Reduction::Mean, config_.train.label_smoothing});
  }

  /// The sum over the samples, and no logits: those of all of a step's passes might not fit in memory.
  Outcome outcome(const ModelOutput& /*output*/, const Batch& batch, const at::Tensor& loss) const override {
    return {loss.detach().to(at::kDouble).mul_(batch.targets.size(0))};
  }

  void add_scores(const Outcome& outcome, const at::Tensor& scores) const override {
    scores.add_(outcome.at(0));
  }

  std::int64_t score_count() const override { return 1; }
  std::vector<double> metric_sums(std::span<const double> scores) const override { return {scores[0]}; }

  /// A short sequence counts as that part of a sample, so the mean over samples is the mean over tokens.
  Evaluation evaluate(Range samples, std::int64_t train_batch) override {
    const at::NoGradGuard no_grad;
    Evaluation result;
    Scoreboard scores(1, score_count(), device_.where());
    const std::int64_t end = samples.first + samples.count;
    const std::int64_t whole_end = std::min(end, test_targets() / length_);
    for (std::int64_t next = samples.first; next < end;) {
      const bool is_whole = next < whole_end;
      std::vector<std::int64_t> indices(is_whole ? std::min(whole_end - next, train_batch) : 1);
      std::iota(indices.begin(), indices.end(), next);
      next += std::ssize(indices);
      const double began_s = monotonic_seconds();
      const Batch batch = load(stage(*corpus_.test, indices, is_whole ? length_ : test_targets() % length_));
      result.load_s += monotonic_seconds() - began_s;
      const at::Tensor losses = token_loss(logits_of(batch, nullptr), batch.targets.flatten(),
                                           {corpus_.vocabulary, at::Reduction::None});
      add_scores({losses.sum(at::kDouble).div_(length_)}, scores.sums());
      result.samples += static_cast<double>(losses.numel()) / static_cast<double>(length_);
    }
    scores.send(0);
    device_.synchronize();
    result.sums = metric_sums(scores.read(0));
    return result;
  }

 private:
  /// Every test token but the first is predicted.
  std::int64_t test_targets() const { return corpus_.test->size() - 1; }

  /// The first `length` tokens of each sample, and one more.
  StagedBatch stage(const TokenStream& stream, std::span<const std::int64_t> indices,
                    std::int64_t length) const {
    // A fresh pinned block each time: the copy of the last one may not have run yet.
    const at::Tensor tokens = at::empty({std::ssize(indices), length + 1},
                                        at::dtype(at::kLong).pinned_memory(!device_.where().is_cpu()));
    auto* row = tokens.data_ptr<std::int64_t>();
    for (const std::int64_t index : indices) {
      stream.read(index * length_, std::span(row, length + 1));
      row += length + 1;
    }
    return {tokens};
  }

  /// A row for each token. The model trains if it is given random numbers.
  at::Tensor logits_of(const Batch& batch, Random* random) const {
    // A pass reads each weight once, so autocast's cache would only hold on to memory.
    const Autocast autocast(device_.where(), config_.precision, /*caches_weights=*/false);
    return model_
        .forward(batch.inputs,
                 {.training = random != nullptr, .tuned = config_.kernels == "tuned", .random = random})
        .flatten(0, 1);
  }

  const Config& config_;
  Device& device_;
  std::int64_t length_;
  Corpus corpus_;
  DataFacts data_;
  TransformerRequest request_;
  Model model_;
};

}  // namespace

bool is_language_model(const Config& config) { return find_language_model(config.model) != nullptr; }

void check_language_config(const Config& config) {
  const Config defaults;
  const auto refuse_if = [&](bool is_set, const char* key, std::string_view remedy = "remove it") {
    if (is_set)
      throw config.error(
          key, fmt::format("is for image models, and {} is a language model; {}", config.model, remedy));
  };
  refuse_if(config.train.target_accuracy.has_value(), "train.target_accuracy",
            "set it to null, and give a goal as train.target_loss");
  refuse_if(config.train.freeze_norm, "train.freeze_norm");
  refuse_if(config.data.image_size.has_value(), "data.image_size",
            "a sample's size is train.sequence_length");
  refuse_if(config.data.mean != defaults.data.mean, "data.mean");
  refuse_if(config.data.deviation != defaults.data.deviation, "data.deviation");
  // Turning augmentation off asks for nothing that a language model does not do.
  refuse_if(config.augment.pad != 0 && config.augment.pad != defaults.augment.pad, "augment.pad");
  refuse_if(config.augment.pad_mode != defaults.augment.pad_mode, "augment.pad_mode");
  refuse_if(config.augment.cutout != 0, "augment.cutout");
  language_sizes(config);
}

std::unique_ptr<Workload> make_language(const WorkloadContext& context) {
  return std::make_unique<Language>(context, language_sizes(context.config));
}

}  // namespace lockstep
