#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "models/kernels/avx2/kernels.hpp"
#include "models/kernels/convolutions.hpp"

namespace lockstep {
namespace {

/// Beyond this many weights, oneDNN's blocking does better than one plain product.
constexpr std::int64_t most_patch_weights = 20'000;

/// One image as a matrix with a row for each output pixel, which holds all that the kernel sees there.
class Patches {
 public:
  Patches(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride)
      : height_(input.size(2)),
        width_(input.size(3)),
        channels_(input.size(1)),
        kernel_(weight.size(2)),
        stride_(stride) {}

  std::int64_t out_height() const { return (height_ - 1) / stride_ + 1; }
  std::int64_t out_width() const { return (width_ - 1) / stride_ + 1; }
  std::int64_t rows() const { return out_height() * out_width(); }
  std::int64_t depth() const { return kernel_ * kernel_ * channels_; }
  std::int64_t padded_depth() const { return (depth() + avx2::panel - 1) / avx2::panel * avx2::panel; }
  std::int64_t image_size() const { return height_ * width_ * channels_; }
  std::vector<float> zeros() const { return std::vector<float>(rows() * padded_depth()); }

  /// Calls `visit(place in the image, place in the matrix, length)` for each run of values that the two
  /// share.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    const std::int64_t reach = kernel_ / 2;
    const std::int64_t row_size = padded_depth();
    std::int64_t row = 0;
    for (std::int64_t top = -reach; top < height_ - reach; top += stride_) {
      for (std::int64_t left = -reach; left < width_ - reach; left += stride_, row += row_size) {
        const std::int64_t x = std::max<std::int64_t>(0, left);
        const std::int64_t length = (std::min(width_, left + kernel_) - x) * channels_;
        for (std::int64_t y = std::max<std::int64_t>(0, top); y < std::min(height_, top + kernel_); ++y) {
          visit((y * width_ + x) * channels_, row + ((y - top) * kernel_ + x - left) * channels_, length);
        }
      }
    }
  }

  /// The padding is never written, and so stays zero from image to image.
  void gather(const float* image, float* matrix) const {
    for_each_run([=](std::int64_t pixel, std::int64_t cell, std::int64_t length) {
      std::copy_n(image + pixel, length, matrix + cell);
    });
  }

 private:
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t channels_;
  std::int64_t kernel_;
  std::int64_t stride_;
};

std::int64_t image_parts(const at::Tensor& input) {
  return std::min<std::int64_t>(input.size(0), at::get_num_threads());
}

/// Calls `work(image, part, matrix)` for every image. Each part has one matrix, which starts as zeros.
template <class Work>
void for_each_image(const at::Tensor& input, const Patches& patches, const Work& work) {
  in_parts(input.size(0), image_parts(input), [&](std::int64_t first, std::int64_t end, std::int64_t part) {
    std::vector<float> matrix = patches.zeros();
    for (std::int64_t image = first; image < end; ++image) work(image, part, matrix);
  });
}

/// The filters as rows of padded_depth().
at::Tensor filter_rows(const at::Tensor& rows, const Patches& patches) {
  return rows.narrow(1, 0, patches.depth());
}

bool patches_apply(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride) {
  const Patches patches(input, weight, stride);
  return weight.size(0) % avx2::panel == 0 && weight.numel() <= most_patch_weights &&
         patches.rows() * patches.padded_depth() <= 100'000 && input.size(0) >= at::get_num_threads();
}

at::Tensor patches_forward(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride) {
  const Patches patches(input, weight, stride);
  const std::int64_t outs = weight.size(0);
  const at::Tensor columns = weight.permute({2, 3, 1, 0}).contiguous();
  at::Tensor output = empty_channels_last({input.size(0), outs, patches.out_height(), patches.out_width()});
  for_each_image(input, patches, [&](std::int64_t image, std::int64_t /*part*/, std::vector<float>& matrix) {
    patches.gather(input.const_data_ptr<float>() + image * patches.image_size(), matrix.data());
    for (std::int64_t out = 0; out < outs; out += avx2::panel) {
      avx2::multiply({matrix.data(), patches.padded_depth(), 1, columns.const_data_ptr<float>() + out, outs,
                      output.data_ptr<float>() + image * patches.rows() * outs + out, outs, patches.rows(),
                      patches.depth(), false});
    }
  });
  return output;
}

at::Tensor patches_input_gradient(const at::Tensor& gradient, const at::Tensor& input,
                                  const at::Tensor& weight, std::int64_t stride) {
  const Patches patches(input, weight, stride);
  const std::int64_t outs = weight.size(0);
  const std::int64_t depth = patches.padded_depth();
  const at::Tensor filters = at::zeros({outs, depth});
  filter_rows(filters, patches).copy_(weight.permute({0, 2, 3, 1}).flatten(1));
  at::Tensor result = empty_channels_last(input.sizes());
  for_each_image(input, patches, [&](std::int64_t image, std::int64_t /*part*/, std::vector<float>& matrix) {
    for (std::int64_t at = 0; at < depth; at += avx2::panel) {
      avx2::multiply({gradient.const_data_ptr<float>() + image * patches.rows() * outs, outs, 1,
                      filters.const_data_ptr<float>() + at, depth, &matrix[at], depth, patches.rows(), outs,
                      false});
    }
    float* pixels = result.data_ptr<float>() + image * patches.image_size();
    std::fill_n(pixels, patches.image_size(), 0.0F);
    patches.for_each_run([&](std::int64_t pixel, std::int64_t cell, std::int64_t length) {
      avx2::add_to(pixels + pixel, &matrix[cell], length);
    });
  });
  return result;
}

at::Tensor patches_weight_gradient(const at::Tensor& gradient, const at::Tensor& input,
                                   const at::Tensor& weight, std::int64_t stride) {
  const Patches patches(input, weight, stride);
  const std::int64_t outs = weight.size(0);
  const std::int64_t depth = patches.padded_depth();
  const at::Tensor sums = at::zeros({image_parts(input), outs, depth});
  for_each_image(input, patches, [&](std::int64_t image, std::int64_t part, std::vector<float>& matrix) {
    patches.gather(input.const_data_ptr<float>() + image * patches.image_size(), matrix.data());
    for (std::int64_t at = 0; at < depth; at += avx2::panel) {
      avx2::multiply({gradient.const_data_ptr<float>() + image * patches.rows() * outs, 1, outs, &matrix[at],
                      depth, sums.data_ptr<float>() + part * outs * depth + at, depth, outs, patches.rows(),
                      true});
    }
  });
  return filter_rows(sums.sum(0), patches)
      .reshape({outs, weight.size(2), weight.size(3), weight.size(1)})
      .permute({0, 3, 1, 2});
}

}  // namespace

ConvAlgorithm patch_algorithm() {
  return {patches_apply, patches_forward, patches_input_gradient, patches_weight_gradient};
}

}  // namespace lockstep
