#include "trainer/strategies/subgroups.hpp"

#include <functional>

#include "trainer/device/autocast.hpp"

namespace lockstep {

Subgroups::Subgroups(const Plan& plan, Communicator& world)
    : plan_(plan), sent_type_(compute_type(std::string(plan.method().name))), world_(world) {}

void Subgroups::connect() {
  if (!plan_.has_two_levels()) return;
  const std::vector<ProcessGroup> groups = plan_.groups(world_.rank());
  const auto join = [&](std::size_t index) {
    if (index >= groups.size()) return world_.split(Communicator::no_color, 0, "");
    return world_.split(groups[index].ranks.front(), world_.rank(), groups[index].name);
  };
  inner_ = join(plan_.inner_group());
  outer_ = join(Plan::outer_group);
}

at::Tensor Subgroups::own_part(const at::Tensor& bucket) const {
  const std::int64_t count = bucket.numel() / plan_.inner_size().value();
  return bucket.narrow(0, own_index() * count, count);
}

template <class Collective, class Result>
void Subgroups::in_sent_type(const at::Tensor& gradients, int bucket, const Collective& collective,
                             const Result& result) const {
  if (sent_type_ == at::kFloat) return collective(gradients);
  at::Tensor sent;
  world_.timed(Span::Kind::encode, bucket, [&] { sent = gradients.to(sent_type_); });
  collective(sent);
  world_.timed(Span::Kind::decode, bucket, [&] { result(gradients).copy_(result(sent)); });
}

void Subgroups::reduce_scatter(const at::Tensor& gradients, int bucket) const {
  in_sent_type(
      gradients, bucket,
      [&](const at::Tensor& sent) {
        inner().run({Op::reduce_scatter, sent, own_part(sent)}, CollectivePurpose::gradients, bucket);
      },
      [this](const at::Tensor& whole) { return own_part(whole); });
}

void Subgroups::reduce_across(const at::Tensor& gradients, int bucket) const {
  if (!outer_) return;
  in_sent_type(
      gradients, bucket,
      [&](const at::Tensor& sent) {
        outer_->run({Op::all_reduce, sent}, CollectivePurpose::gradients, bucket);
      },
      std::identity());
}

void Subgroups::all_gather(const at::Tensor& values, CollectivePurpose purpose, int bucket) const {
  inner().run({Op::all_gather, own_part(values), values}, purpose, bucket);
}

void Subgroups::gather_parameters(const at::Tensor& part, const at::Tensor& whole, int bucket) const {
  own_part(whole).copy_(part);
  all_gather(whole, CollectivePurpose::parameters, bucket);
}

}  // namespace lockstep
