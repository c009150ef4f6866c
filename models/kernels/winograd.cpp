#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "models/kernels/avx2/kernels.hpp"
#include "models/kernels/convolutions.hpp"

namespace lockstep {
namespace {

using avx2::panel;
using avx2::tile_values;

/// Strides are padded, since at powers of two all rows would fall into the same few sets of a cache.
class PlaneBuffer {
 public:
  PlaneBuffer(std::int64_t rows, std::int64_t columns)
      : row_(columns + (columns % 128 == 0 ? panel : 0)),
        plane_((rows * row_) | panel),
        values_(at::empty({tile_values * plane_})) {}

  avx2::Planes planes() const { return {values_.data_ptr<float>(), plane_, row_}; }
  const at::Tensor& values() const { return values_; }

 private:
  std::int64_t row_;
  std::int64_t plane_;
  at::Tensor values_;
};

/// The tiles go through in blocks that stay in the cache, yet are large enough to pay for reading the
/// filters.
class Tiling {
 public:
  Tiling(const at::Tensor& in, const at::Tensor& out)
      : zeros_(std::max(in.size(1), out.size(1))), from_(images_of(in)), to_(images_of(out)) {
    const auto tiles_along = [](std::int64_t pixels) {
      return (pixels + avx2::tile_side - 1) / avx2::tile_side;
    };
    const std::int64_t width = from_.channels + to_.channels;
    tiles_ = in.size(0) * tiles_along(from_.height) * tiles_along(from_.width);
    block_ = std::min(tiles_, (std::max(768 / width, width / 4) + 5) / 6 * 6);
    // With few blocks, or large filters, the threads share each block instead.
    parts_ = tiles_ >= 2 * block_ * at::get_num_threads() && width <= 256 ? at::get_num_threads() : 1;
  }

  const avx2::Images& from() const { return from_; }
  const avx2::Images& to() const { return to_; }
  std::int64_t parts() const { return parts_; }

  struct Block {
    std::int64_t first;
    std::int64_t count;
    std::int64_t part;
    bool opens_part;
    avx2::Planes from;
    avx2::Planes to;
  };

  void for_each_block(const std::function<void(const Block&)>& work) const {
    in_parts(tiles_, parts_, [&](std::int64_t begin, std::int64_t end, std::int64_t part) {
      const PlaneBuffer from(block_, from_.channels);
      const PlaneBuffer to(block_, to_.channels);
      for (std::int64_t first = begin; first < end; first += block_)
        work({first, std::min(block_, end - first), part, first == begin, from.planes(), to.planes()});
    });
  }

 private:
  avx2::Images images_of(const at::Tensor& tensor) {
    return {tensor.data_ptr<float>(), tensor.size(2), tensor.size(3), tensor.size(1), zeros_.data()};
  }

  std::vector<float> zeros_;
  avx2::Images from_;
  avx2::Images to_;
  std::int64_t tiles_ = 0;
  std::int64_t block_ = 0;
  std::int64_t parts_ = 0;
};

/// Within a part this runs on the calling thread alone.
template <class Work>
void for_each_index(std::int64_t count, const Work& work) {
  at::parallel_for(0, count, 1, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t index = first; index < end; ++index) work(index);
  });
}

at::Tensor convolve_tiles(const at::Tensor& input, const avx2::Filters& filters, std::int64_t outs) {
  const std::int64_t depth = input.size(1);
  const PlaneBuffer buffer(outs / panel * depth, panel);
  const avx2::Planes weights = buffer.planes();
  for_each_index(outs / panel, [&](std::int64_t at) {
    avx2::transform_filters({filters.data + at * panel * filters.out, filters.in, filters.tap, filters.out},
                            depth, {weights.data + at * depth * panel, weights.plane, panel});
  });
  at::Tensor output = empty_channels_last({input.size(0), outs, input.size(2), input.size(3)});
  const Tiling tiling(input, output);
  tiling.for_each_block([&](const Tiling::Block& block) {
    for_each_index(block.count, [&](std::int64_t row) {
      avx2::transform_input(tiling.from(), block.first + row, block.from, row);
    });
    for_each_index(tile_values, [&](std::int64_t plane) {
      for (std::int64_t out = 0; out < outs; out += panel) {
        avx2::multiply({block.from.data + plane * block.from.plane, block.from.row, 1,
                        weights.data + plane * weights.plane + out * depth, panel,
                        block.to.data + plane * block.to.plane + out, block.to.row, block.count, depth,
                        false});
      }
    });
    for_each_index(block.count, [&](std::int64_t row) {
      avx2::restore_output(block.to, row, tiling.to(), block.first + row);
    });
  });
  return output;
}

bool winograd_applies(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride) {
  // On a few pixels, transforming large filters costs more than it saves.
  const bool pays = 4 * input.size(0) * input.size(2) * input.size(3) >= weight.size(0) + weight.size(1);
  return stride == 1 && weight.size(2) == 3 && weight.size(0) % panel == 0 && weight.size(1) % panel == 0 &&
         pays;
}

at::Tensor winograd_forward(const at::Tensor& input, const at::Tensor& weight, std::int64_t /*stride*/) {
  const std::int64_t ins = weight.size(1);
  return convolve_tiles(input, {weight.const_data_ptr<float>(), 1, ins, 9 * ins}, weight.size(0));
}

/// A convolution too, with the filters turned and their two sides exchanged.
at::Tensor winograd_input_gradient(const at::Tensor& gradient, const at::Tensor& /*input*/,
                                   const at::Tensor& weight, std::int64_t /*stride*/) {
  const std::int64_t ins = weight.size(1);
  return convolve_tiles(gradient, {weight.const_data_ptr<float>() + 8 * ins, 9 * ins, -ins, 1}, ins);
}

at::Tensor winograd_weight_gradient(const at::Tensor& gradient, const at::Tensor& input,
                                    const at::Tensor& weight, std::int64_t /*stride*/) {
  const std::int64_t outs = weight.size(0);
  const std::int64_t ins = weight.size(1);
  const Tiling tiling(input, gradient);
  std::vector<PlaneBuffer> sums;
  while (std::ssize(sums) < tiling.parts()) sums.emplace_back(outs, ins);
  tiling.for_each_block([&](const Tiling::Block& block) {
    for_each_index(block.count, [&](std::int64_t row) {
      avx2::transform_input(tiling.from(), block.first + row, block.from, row);
      avx2::transform_output_gradient(tiling.to(), block.first + row, block.to, row);
    });
    const avx2::Planes sum = sums[block.part].planes();
    for_each_index(tile_values, [&](std::int64_t plane) {
      for (std::int64_t in = 0; in < ins; in += panel) {
        avx2::multiply({block.to.data + plane * block.to.plane, 1, block.to.row,
                        block.from.data + plane * block.from.plane + in, block.from.row,
                        sum.data + plane * sum.plane + in, sum.row, outs, block.count, !block.opens_part});
      }
    });
  });
  for (std::size_t part = 1; part < sums.size(); ++part) sums[0].values().add_(sums[part].values());
  at::Tensor result = empty_channels_last(weight.sizes());
  for_each_index(outs, [&, sum = sums[0].planes(), to = result.data_ptr<float>()](std::int64_t out) {
    avx2::restore_filter_gradient(sum, out, ins, to + out * 9 * ins);
  });
  return result;
}

}  // namespace

ConvAlgorithm winograd_algorithm() {
  return {winograd_applies, winograd_forward, winograd_input_gradient, winograd_weight_gradient};
}

}  // namespace lockstep
