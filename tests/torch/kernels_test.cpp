// Each tuned kernel against LibTorch's operator in double precision, gradients included.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "models/kernels/convolutions.hpp"
#include "models/kernels/tuned.hpp"

namespace lockstep {
namespace {

at::Tensor random_leaf(at::IntArrayRef shape, double mean = 0) {
  const at::Tensor values = at::randn(shape) + mean;
  return (shape.size() == 4 ? values.contiguous(at::MemoryFormat::ChannelsLast) : values).requires_grad_();
}

at::Tensor exact_copy(const at::Tensor& leaf) {
  return leaf.detach().to(at::kDouble).contiguous().requires_grad_();
}

void expect_close(const at::Tensor& tuned, const at::Tensor& exact, double share) {
  ASSERT_EQ(tuned.sizes(), exact.sizes());
  EXPECT_LE((tuned - exact).abs().max().item<double>(), share * exact.abs().max().item<double>());
}

void backward_both(const at::Tensor& tuned, const at::Tensor& exact) {
  const at::Tensor gradient = at::randn(tuned.sizes());
  tuned.backward(gradient);
  exact.backward(gradient.to(at::kDouble));
}

struct KernelTest : testing::TestWithParam<int> {
  void SetUp() override {
    if (!has_tuned_kernels()) GTEST_SKIP() << "this processor has no AVX2";
    at::manual_seed(1);
    at::set_num_threads(GetParam());
  }
};

TEST_P(KernelTest, EachPartHasAThreadOfItsOwn) {
  std::vector<std::thread::id> threads(GetParam());
  in_parts(100, GetParam(), [&](std::int64_t /*first*/, std::int64_t /*end*/, std::int64_t part) {
    threads.at(part) = std::this_thread::get_id();
  });
  EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), threads.size());
}

TEST_P(KernelTest, Convolutions) {
  // Batch, channels in and out, height, width, kernel and stride.
  const std::vector<std::array<std::int64_t, 7>> shapes = {
      {8, 16, 16, 32, 32, 3, 1}, {5, 32, 48, 7, 9, 3, 1},  {3, 16, 32, 1, 5, 3, 1},  {37, 64, 64, 8, 8, 3, 1},
      {9, 128, 256, 4, 4, 3, 1}, {1, 16, 16, 13, 2, 3, 1}, {4, 3, 16, 32, 32, 3, 1}, {3, 16, 32, 15, 9, 3, 2},
      {5, 32, 64, 16, 16, 3, 2}, {3, 16, 32, 7, 8, 1, 2},  {4, 5, 16, 3, 3, 1, 1},   {3, 2, 16, 6, 7, 5, 3}};
  for (const auto& [batch, in, out, height, width, kernel, stride] : shapes) {
    SCOPED_TRACE(c10::str(batch, " ", in, " ", out, " ", height, " ", width, " ", kernel));
    const at::Tensor input = random_leaf({batch, in, height, width});
    const at::Tensor weight = random_leaf({out, in, kernel, kernel});
    const at::Tensor exact_input = exact_copy(input);
    const at::Tensor exact_weight = exact_copy(weight);
    const at::Tensor tuned = tuned_conv(input, weight, stride);
    const at::Tensor exact = at::conv2d(exact_input, exact_weight, {}, stride, kernel / 2);
    ASSERT_TRUE(tuned.defined());
    backward_both(tuned, exact);
    expect_close(tuned, exact, 1e-5);
    expect_close(input.grad(), exact_input.grad(), 1e-5);
    expect_close(weight.grad(), exact_weight.grad(), 1e-5);
  }
}

void check_norm(at::IntArrayRef shape, bool relu, bool adds, double mean) {
  const std::array leaves = {random_leaf(shape, mean), random_leaf({shape[1]}), random_leaf({shape[1]}),
                             random_leaf(shape)};
  std::array<at::Tensor, 4> exact;
  std::ranges::transform(leaves, exact.begin(), exact_copy);
  NormCall call{leaves[1], leaves[2], at::zeros({shape[1]}), at::ones({shape[1]}), true, relu, 0.1, 1e-5};
  const at::Tensor running_mean = call.running_mean.to(at::kDouble);
  const at::Tensor running_variance = call.running_variance.to(at::kDouble);
  const auto stock = [&] {
    at::Tensor output = at::batch_norm(exact[0], exact[1], exact[2], running_mean, running_variance,
                                       call.learns, 0.1, 1e-5, false);
    if (adds) output = output + exact[3];
    return relu ? output.relu() : output;
  };
  const at::Tensor tuned = tuned_norm(leaves[0], adds ? leaves[3] : at::Tensor(), call);
  const at::Tensor expected = stock();
  ASSERT_TRUE(tuned.defined());
  backward_both(tuned, expected);
  expect_close(tuned, expected, 1e-4);
  for (std::size_t leaf = 0; leaf < (adds ? 4 : 3); ++leaf)
    expect_close(leaves.at(leaf).grad(), exact.at(leaf).grad(), 1e-4);
  expect_close(call.running_mean, running_mean, 1e-5);
  expect_close(call.running_variance, running_variance, 1e-5);

  const at::NoGradGuard no_grad;
  call.learns = false;
  expect_close(tuned_norm(leaves[0], adds ? leaves[3] : at::Tensor(), call), stock(), 1e-5);
}

TEST_P(KernelTest, Norms) {
  for (const bool relu : {false, true}) {
    for (const bool adds : {false, true}) {
      check_norm({6, 16, 9, 11}, relu, adds, 0);
      check_norm({1, 24, 1, 7}, relu, adds, 0);
    }
  }
  check_norm({16, 8, 16, 16}, false, false, 300);
}

TEST_P(KernelTest, TheyStandAsideWhereTheyDoNotApply) {
  const at::Tensor images = random_leaf({4, 12, 8, 8});
  EXPECT_FALSE(tuned_conv(images, random_leaf({12, 12, 3, 3}), 1).defined());
  EXPECT_FALSE(tuned_conv(images.contiguous(), random_leaf({16, 12, 3, 3}), 1).defined());
  EXPECT_FALSE(tuned_conv(images.to(at::kBFloat16), random_leaf({16, 12, 3, 3}), 1).defined());
  EXPECT_FALSE(tuned_norm(images, {}, {.learns = true}).defined());
  EXPECT_FALSE(tuned_norm(random_leaf({4, 16, 8, 8}), {}, {.learns = false}).defined());
}

TEST_P(KernelTest, ANanIsNotHiddenByTheRelu) {
  const NormCall call{at::ones({8}), at::zeros({8}), at::zeros({8}), at::ones({8}), true, true, 0.1, 1e-5};
  EXPECT_TRUE(tuned_norm(random_leaf({2, 8, 2, 2}, NAN), {}, call).isnan().all().item<bool>());
}

INSTANTIATE_TEST_SUITE_P(Threads, KernelTest, testing::Values(1, 3));

}  // namespace
}  // namespace lockstep
