#pragma once

#include <cstdint>

namespace lockstep::avx2 {

/// Matrix products make this many columns at a time.
constexpr std::int64_t panel = 16;

/// out[r][0..16) (+)= the sum over d of a[r * a_row + d * a_depth] * b[d * b_depth + 0..16).
struct Product {
  const float* a;
  std::int64_t a_row;
  std::int64_t a_depth;
  const float* b;
  std::int64_t b_depth;
  float* out;
  std::int64_t out_row;
  std::int64_t rows;
  std::int64_t depth;
  bool adds;
};

void multiply(const Product& product);
void add_to(float* sums, const float* values, std::int64_t count);

// Winograd's F(4x4, 3x3), after Lavin and Gray (2016). A tile of 4x4 outputs becomes 36 values in
// each channel, and the convolution becomes 36 matrix products.

constexpr std::int64_t tile_side = 4;
constexpr std::int64_t tile_values = 36;

/// Channels-last images, cut into tiles in row order.
struct Images {
  float* data;
  std::int64_t height;
  std::int64_t width;
  std::int64_t channels;
  float* zeros;  ///< A pixel that stands for the padding.
};

/// 36 matrices.
struct Planes {
  float* data;
  std::int64_t plane;
  std::int64_t row;
};

// Tile `tile` of the images is row `row` of the planes.
void transform_input(const Images& input, std::int64_t tile, const Planes& planes, std::int64_t row);
void transform_output_gradient(const Images& gradient, std::int64_t tile, const Planes& planes,
                               std::int64_t row);
void restore_output(const Planes& planes, std::int64_t row, const Images& output, std::int64_t tile);

/// 3x3 filters, by their strides. A negative tap turns them by half a turn.
struct Filters {
  const float* data;
  std::int64_t in;
  std::int64_t tap;
  std::int64_t out;
};

/// One panel of output channels; each plane gets `depth` rows of it.
void transform_filters(const Filters& filters, std::int64_t depth, const Planes& planes);

/// From row `row` of the planes to one output channel's 3 x 3 x `channels` gradients.
void restore_filter_gradient(const Planes& planes, std::int64_t row, std::int64_t channels, float* gradient);

/// Batch norm on rows of channels: y = relu((x - mean) * scale + bias + residual). Null pointers leave a part
/// out.
struct NormRows {
  std::int64_t channels;
  const float* x;
  const float* mean;
  const float* scale = nullptr;
  const float* bias = nullptr;
  bool relu = false;
  const float* y = nullptr;  ///< For the backward pass of a ReLU that cannot be worked out again from x.
};

/// Adds each channel's sum of x - mean to `sums`, and after those the sums of its square.
void add_moments(const NormRows& norm, std::int64_t first, std::int64_t end, double* sums);
void normalize(const NormRows& norm, std::int64_t first, std::int64_t end, const float* residual, float* y);

/// The same for g and g * (x - mean), where g is `dy` behind the ReLU.
void add_gradient_moments(const NormRows& norm, std::int64_t first, std::int64_t end, const float* dy,
                          double* sums);

/// dx = (g - means[0] - (x - mean) * means[1]) * scale, with `means` by channel. The residual's gradient is
/// g.
void normalize_backward(const NormRows& norm, std::int64_t first, std::int64_t end, const float* dy,
                        const float* means, float* dx, float* residual);

}  // namespace lockstep::avx2
