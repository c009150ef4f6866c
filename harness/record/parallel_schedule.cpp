// The order of a ParallelPlan's pieces.

#include <fmt/format.h>

#include "core/limits.hpp"
#include "record/parallel_plan.hpp"

namespace lockstep {
namespace {

constexpr std::size_t task_count = piece_count * duty_count;

/// Lists a stage's passes by ticks. A pass at one tick is the input of the next stage's at the next, so after
/// each tick two neighbours exchange what they made in it. Every exchange may then block without a deadlock.
class StageWriter {
 public:
  StageWriter(const ParallelPlan& plan, int stage)
      : plan_(plan), job_(plan.job()), stage_(stage), writer_(operations_, stage) {}

  std::vector<StepOperation> write() && {
    const std::int64_t ticks = backward_tick(0, job_.accumulate * job_.vpp - 1) + 1;
    for (std::int64_t tick = 0; tick < ticks; ++tick) {
      if (const std::optional<Pass> pass = forward_at(stage_, tick)) add_forward(*pass);
      if (const std::optional<Pass> pass = backward_at(stage_, tick)) add_backward(*pass);
      // Even stages begin with the next one, so that half of the pairs exchange at once.
      for (const bool with_next : {stage_ % 2 == 0, stage_ % 2 != 0}) add_hand_over(tick, with_next);
    }
    const auto last_meeting = static_cast<std::size_t>(ticks * job_.pp);
    if (stage_ == 0 || stage_ + 1 == job_.pp) meet({StepPiece::tie, Duty::blocking}, last_meeting);
    meet({StepPiece::norm, Duty::blocking}, last_meeting + 1);
    return std::move(operations_);
  }

 private:
  struct Pass {
    int chunk = 0;
    std::int64_t micro_batch = 0;
  };

  /// Without interleaving, a stage's forward and backward passes take turns. With it, a tick holds one of
  /// each.
  int ticks_apart() const { return job_.vpp == 1 ? 2 : 1; }

  std::int64_t backward_tick(int stage, std::int64_t turn) const {
    const int first = job_.vpp == 1 ? 2 * job_.pp - 1 : (job_.vpp + 1) * job_.pp - 2;
    return first - stage + turn * ticks_apart();
  }

  /// Groups of pp micro-batches go through each of a stage's chunks in turn.
  std::optional<Pass> pass_at(int stage, std::int64_t since_first, bool is_backward) const {
    const std::int64_t turn = since_first / ticks_apart();
    if (since_first < 0 || since_first % ticks_apart() != 0 || turn >= job_.accumulate * job_.vpp)
      return std::nullopt;
    const auto nth = static_cast<int>(turn / job_.pp % job_.vpp);
    return Pass{(is_backward ? job_.vpp - 1 - nth : nth) * job_.pp + stage,
                turn / job_.pp / job_.vpp * job_.pp + turn % job_.pp};
  }
  std::optional<Pass> forward_at(int stage, std::int64_t tick) const {
    return pass_at(stage, tick - stage, false);
  }
  std::optional<Pass> backward_at(int stage, std::int64_t tick) const {
    return pass_at(stage, tick - backward_tick(stage, 0), true);
  }

  bool is_last(int chunk) const { return chunk + 1 == job_.pp * job_.vpp; }

  void add_forward(const Pass& pass) {
    const bool once = pass.micro_batch == 0;
    if (pass.chunk == 0) add(StepPiece::embedding_forward, once);
    for (std::int64_t left = job_.chunk_layers(pass.chunk); left > 0; --left)
      add(StepPiece::layer_forward, once);
    if (is_last(pass.chunk)) add(StepPiece::head_forward, once);
  }

  void add_backward(const Pass& pass) {
    const bool once = pass.micro_batch + 1 == job_.accumulate;
    if (is_last(pass.chunk)) add(StepPiece::head_backward, once);
    for (std::int64_t left = job_.chunk_layers(pass.chunk); left > 0; --left)
      add(StepPiece::layer_backward, once);
    if (pass.chunk == 0) add(StepPiece::embedding_backward, once);
  }

  /// What goes beside a piece is really its neighbour's: the next layer's parameters, or the last one's
  /// gradients.
  void add(StepPiece piece, bool once) {
    std::optional<std::size_t> started;
    for (const Duty duty : {Duty::beside_each, Duty::beside_once}) {
      if (!plan_[piece].sent(duty).empty() && (once || duty == Duty::beside_each))
        started = writer_.start(PlannedTask{piece, duty}.subject());
    }
    writer_.work(PlannedTask{piece}.subject(), 1);
    if (started) writer_.wait(*started);
    if (!plan_[piece].sent(Duty::blocking).empty()) writer_.run(PlannedTask{piece, Duty::blocking}.subject());
  }

  void add_hand_over(std::int64_t tick, bool with_next) {
    const int earlier = with_next ? stage_ : (stage_ + job_.pp - 1) % job_.pp;
    const std::optional<Pass> forward = forward_at(earlier, tick);
    const std::optional<Pass> backward = backward_at((earlier + 1) % job_.pp, tick);
    const bool goes_on = forward && !is_last(forward->chunk);
    const bool comes_back = backward && backward->chunk > 0;
    if (!goes_on && !comes_back) return;
    meet({.piece = StepPiece::hand_over,
          .duty = Duty::blocking,
          .with_next = with_next,
          .sends = with_next ? goes_on : comes_back,
          .receives = with_next ? comes_back : goes_on},
         static_cast<std::size_t>(tick * job_.pp + earlier));
  }

  void meet(const PlannedTask& task, std::size_t meeting) {
    if (plan_[task.piece].sent(task.duty).empty()) return;
    writer_.run(task.subject());
    operations_.back().meeting = meeting;
  }

  const ParallelPlan& plan_;
  const ParallelJob& job_;
  int stage_;
  std::vector<StepOperation> operations_;
  RankWriter writer_;
};

class FoldedWriter {
 public:
  explicit FoldedWriter(const ParallelPlan& plan) : plan_(plan) {}

  /// A piece that comes `count` times in each micro-batch.
  void add_passes(StepPiece piece, double count) {
    const auto micro_batches = static_cast<double>(plan_.job().accumulate);
    const double apart = plan_[piece].sent(Duty::beside_once).empty() ? 0 : 1;
    add(piece, count * (micro_batches - apart), {Duty::beside_each});
    add(piece, count * apart, {Duty::beside_each, Duty::beside_once});
  }

  void add_blocking(const PlannedTask& task, double count) {
    const bool is_work = task.duty == Duty::compute || task.duty == Duty::update;
    if (count > 0 && (is_work || !plan_[task.piece].sent(task.duty).empty()))
      writer_.work(task.subject(), count);
  }

  StepGraph graph() && { return StepGraph(std::move(operations_)); }

 private:
  void add(StepPiece piece, double count, std::initializer_list<Duty> beside) {
    if (count == 0) return;
    for (const Duty duty : beside) add_blocking({piece, duty}, count);
    std::optional<std::size_t> started;
    for (const Duty duty : beside) {
      if (!plan_[piece].sent(duty).empty())
        started = writer_.start(PlannedTask{piece, duty}.subject(), count);
    }
    for (const Duty duty : {Duty::compute, Duty::blocking}) add_blocking({piece, duty}, count);
    if (started) writer_.wait(*started);
  }

  const ParallelPlan& plan_;
  std::vector<StepOperation> operations_;
  RankWriter writer_{operations_};
};

}  // namespace

std::size_t PlannedTask::subject() const {
  const std::size_t flags = (in_bubble ? 1 : 0) + (with_next ? 2 : 0) + (sends ? 4 : 0) + (receives ? 8 : 0);
  return flags * task_count + static_cast<std::size_t>(piece) * duty_count + static_cast<std::size_t>(duty);
}

PlannedTask PlannedTask::of(const StepOperation& operation) {
  const auto flag = [&](std::size_t bit) { return (operation.subject / task_count & bit) != 0; };
  return {static_cast<StepPiece>(operation.subject % task_count / duty_count),
          static_cast<Duty>(operation.subject % duty_count),
          flag(1),
          flag(2),
          flag(4),
          flag(8)};
}

std::string ParallelPlan::why_unlisted() const {
  constexpr std::int64_t most_passes = 250'000;
  if (job_.vpp > 1 && job_.accumulate % job_.pp != 0)
    return fmt::format("with interleaving, pp {} must divide the {} micro-batches", job_.pp, job_.accumulate);
  if (job_.accumulate > limits::micro_batches || job_.accumulate * (job_.shape.layers + 2) > most_passes)
    return fmt::format("a step may have up to {} micro-batches, and {} passes through a layer",
                       limits::micro_batches, most_passes);
  return "";
}

std::vector<StepOperation> ParallelPlan::stage_step(int stage) const {
  return StageWriter(*this, stage).write();
}

StepGraph ParallelPlan::folded_step(int stage) const {
  using enum StepPiece;
  const auto layers = static_cast<double>(job_.stage_layers(stage));
  const double first = stage == 0 ? 1 : 0;
  const double last = stage + 1 == job_.pp ? 1 : 0;
  const double others = (static_cast<double>(job_.shape.layers) - layers) / job_.vpp;
  FoldedWriter writer(*this);
  // While the pipeline fills and drains, one micro-batch passes one chunk of each other stage.
  const auto add = [&](StepPiece piece, double own, double elsewhere) {
    writer.add_passes(piece, own);
    for (const Duty duty : {Duty::compute, Duty::blocking})
      writer.add_blocking({piece, duty, true}, elsewhere);
  };
  for (const StepPiece piece : {embedding_forward, embedding_backward}) add(piece, first, 1 - first);
  for (const StepPiece piece : {layer_forward, layer_backward}) add(piece, layers, others);
  for (const StepPiece piece : {head_forward, head_backward}) add(piece, last, 1 - last);
  add(hand_over, 2.0 * job_.vpp, 2.0 * (job_.pp - 1));
  for (const StepPiece piece : {tie, norm}) writer.add_blocking({piece, Duty::blocking}, 1);
  writer.add_blocking({layer_backward, Duty::update}, layers);
  writer.add_blocking({embedding_backward, Duty::update}, first);
  writer.add_blocking({head_backward, Duty::update}, last);
  return std::move(writer).graph();
}

}  // namespace lockstep
