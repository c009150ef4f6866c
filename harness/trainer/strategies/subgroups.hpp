#pragma once

#include "record/plan.hpp"
#include "trainer/comm/communicator.hpp"

namespace lockstep {

/// One rank's communicators for the two levels of a Plan's groups, and the collectives that sharding and
/// `hierarchical` are made of. Each takes a bucket whose size is a multiple of the inner group's.
class Subgroups {
 public:
  /// Talks to no other rank.
  Subgroups(const Plan& plan, Communicator& world);

  /// Every rank calls this once, before the first step.
  void connect();

  Communicator& inner() const { return inner_ ? *inner_ : world_; }

  /// Null if this rank has no outer group.
  Communicator* outer() const { return outer_.get(); }

  /// The type in which the Plan's method sends gradients.
  at::ScalarType sent_type() const { return sent_type_; }

  bool is_even() const { return plan_.inner_size().has_value(); }

  /// Which part of each bucket is this rank's.
  int own_index() const { return plan_.inner_rank(world_.rank()); }
  at::Tensor own_part(const at::Tensor& bucket) const;

  /// Leaves the inner group's sum in own_part(), and the other parts undefined.
  void reduce_scatter(const at::Tensor& gradients, int bucket) const;

  /// Sums over the outer group, if there is one.
  void reduce_across(const at::Tensor& gradients, int bucket) const;

  /// Fills the other parts with those of the inner group's other ranks.
  void all_gather(const at::Tensor& values, CollectivePurpose purpose, int bucket) const;

  /// Fills `whole` with each rank's part of a bucket's parameters, converted to the type of `whole`.
  void gather_parameters(const at::Tensor& part, const at::Tensor& whole, int bucket) const;

 private:
  /// Runs `collective` on the gradients in the type that the Plan's method sends, and copies `result` of that
  /// back.
  template <class Collective, class Result>
  void in_sent_type(const at::Tensor& gradients, int bucket, const Collective& collective,
                    const Result& result) const;

  const Plan& plan_;
  at::ScalarType sent_type_;
  Communicator& world_;
  std::unique_ptr<Communicator> inner_;
  std::unique_ptr<Communicator> outer_;
};

}  // namespace lockstep
