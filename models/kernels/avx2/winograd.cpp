#include <array>

#include "models/kernels/avx2/kernels.hpp"
#include "models/kernels/avx2/vectors.hpp"

namespace lockstep::avx2 {
namespace {

// The points are 0, +-p, +-q and infinity. These round several times less than the usual 1 and 2.
constexpr float p = 0.625F;
constexpr float q = 1.5F;
constexpr float pp = p * p;
constexpr float qq = q * q;
constexpr float weight_0 = 1 / (pp * qq);
constexpr float weight_p = 1 / (2 * pp * (pp - qq));
constexpr float weight_q = 1 / (2 * qq * (qq - pp));

template <std::size_t Size>
using Line = std::array<Vec, Size>;

// The paper's B^T, A^T, A, G and G^T, each along one axis.

[[gnu::always_inline]] inline Line<6> input_line(const Line<6>& d) {
  const Vec even_p = d[4] - qq * d[2];
  const Vec odd_p = d[3] - qq * d[1];
  const Vec even_q = d[4] - pp * d[2];
  const Vec odd_q = d[3] - pp * d[1];
  return {d[4] + pp * qq * d[0] - (pp + qq) * d[2],
          even_p + p * odd_p,
          even_p - p * odd_p,
          even_q + q * odd_q,
          even_q - q * odd_q,
          d[5] + pp * qq * d[1] - (pp + qq) * d[3]};
}

[[gnu::always_inline]] inline Line<4> output_line(const Line<6>& m) {
  const Vec sum_p = m[1] + m[2];
  const Vec gap_p = m[1] - m[2];
  const Vec sum_q = m[3] + m[4];
  const Vec gap_q = m[3] - m[4];
  return {m[0] + sum_p + sum_q, p * gap_p + q * gap_q, pp * sum_p + qq * sum_q,
          m[5] + pp * p * gap_p + qq * q * gap_q};
}

[[gnu::always_inline]] inline Line<6> output_gradient_line(const Line<4>& y) {
  const Vec even_p = y[0] + pp * y[2];
  const Vec odd_p = y[1] + pp * y[3];
  const Vec even_q = y[0] + qq * y[2];
  const Vec odd_q = y[1] + qq * y[3];
  return {y[0], even_p + p * odd_p, even_p - p * odd_p, even_q + q * odd_q, even_q - q * odd_q, y[3]};
}

[[gnu::always_inline]] inline Line<6> filter_line(const Line<3>& g) {
  const Vec even_p = weight_p * g[0] + weight_p * pp * g[2];
  const Vec even_q = weight_q * g[0] + weight_q * qq * g[2];
  return {weight_0 * g[0],
          even_p + weight_p * p * g[1],
          even_p - weight_p * p * g[1],
          even_q + weight_q * q * g[1],
          even_q - weight_q * q * g[1],
          g[2]};
}

[[gnu::always_inline]] inline Line<3> filter_gradient_line(const Line<6>& u) {
  const Vec sum_p = weight_p * (u[1] + u[2]);
  const Vec sum_q = weight_q * (u[3] + u[4]);
  return {weight_0 * u[0] + sum_p + sum_q, weight_p * p * (u[1] - u[2]) + weight_q * q * (u[3] - u[4]),
          u[5] + pp * sum_p + qq * sum_q};
}

/// Applies `Along` down the columns of a square and then along its rows. `get` and `put` take a place in row
/// order.
template <std::int64_t In, std::int64_t Out, Line<Out> (*Along)(const Line<In>&), class Get, class Put>
[[gnu::always_inline]] inline void transform_square(const Get& get, const Put& put) {
  std::array<Line<In>, Out> half;
  for (std::int64_t x = 0; x < In; ++x) {
    Line<In> column;
#pragma GCC unroll 6
    for (std::int64_t y = 0; y < In; ++y) column[y] = get(y * In + x);
    const Line<Out> done = Along(column);
#pragma GCC unroll 6
    for (std::int64_t y = 0; y < Out; ++y) half[y][x] = done[y];
  }
  for (std::int64_t y = 0; y < Out; ++y) {
    const Line<Out> done = Along(half[y]);
#pragma GCC unroll 6
    for (std::int64_t x = 0; x < Out; ++x) put(y * Out + x, done[x]);
  }
}

struct Pixel {
  float* channels;
};

/// The pixels of a tile and a border around it; `outside` where the image has none.
template <std::int64_t Side>
[[gnu::always_inline]] inline std::array<Pixel, Side * Side> pixels_of(const Images& images,
                                                                       std::int64_t tile, float* outside) {
  const auto across = static_cast<unsigned>((images.width + tile_side - 1) / tile_side);
  const auto down = static_cast<unsigned>((images.height + tile_side - 1) / tile_side);
  const auto number = static_cast<unsigned>(tile);
  const std::int64_t left = number % across * tile_side - (Side - tile_side) / 2;
  const std::int64_t top = number / across % down * tile_side - (Side - tile_side) / 2;
  const std::int64_t corner = (number / across / down * images.height + top) * images.width + left;
  std::array<Pixel, Side * Side> pixels;
  for (std::int64_t y = 0; y < Side; ++y) {
    const std::int64_t width = top + y >= 0 && top + y < images.height ? images.width : 0;
#pragma GCC unroll 6
    for (std::int64_t x = 0; x < Side; ++x)
      pixels[y * Side + x] = {left + x >= 0 && left + x < width
                                  ? images.data + (corner + y * images.width + x) * images.channels
                                  : outside};
  }
  return pixels;
}

template <std::int64_t Side, Line<6> (*Along)(const Line<Side>&)>
void transform_tile(const Images& images, std::int64_t tile, const Planes& planes, std::int64_t row) {
  const auto pixels = pixels_of<Side>(images, tile, images.zeros);
  const std::int64_t plane = planes.plane;
  for (std::int64_t channel = 0; channel < images.channels; channel += lanes) {
    float* out = planes.data + row * planes.row + channel;
    transform_square<Side, 6, Along>([&](std::int64_t at) { return load(pixels[at].channels + channel); },
                                     [&](std::int64_t at, Vec value) { store(out + at * plane, value); });
  }
}

}  // namespace

void transform_input(const Images& input, std::int64_t tile, const Planes& planes, std::int64_t row) {
  transform_tile<6, input_line>(input, tile, planes, row);
}

void transform_output_gradient(const Images& gradient, std::int64_t tile, const Planes& planes,
                               std::int64_t row) {
  transform_tile<4, output_gradient_line>(gradient, tile, planes, row);
}

void restore_output(const Planes& planes, std::int64_t row, const Images& output, std::int64_t tile) {
  const auto pixels = pixels_of<4>(output, tile, nullptr);
  const std::int64_t plane = planes.plane;
  for (std::int64_t channel = 0; channel < output.channels; channel += lanes) {
    const float* in = planes.data + row * planes.row + channel;
    transform_square<6, 4, output_line>([&](std::int64_t at) { return load(in + at * plane); },
                                        [&](std::int64_t at, Vec value) {
                                          if (pixels[at].channels != nullptr)
                                            store(pixels[at].channels + channel, value);
                                        });
  }
}

void transform_filters(const Filters& filters, std::int64_t depth, const Planes& planes) {
  const std::int64_t step = filters.out;
  const std::int64_t plane = planes.plane;
  for (std::int64_t in = 0; in < depth; ++in) {
    for (std::int64_t out = 0; out < panel; out += lanes) {
      const auto get = [&](std::int64_t tap) {
        const float* w = filters.data + in * filters.in + tap * filters.tap + out * step;
        return step == 1 ? load(w) : Vec{w[0],        w[step],     w[2 * step], w[3 * step],
                                         w[4 * step], w[5 * step], w[6 * step], w[7 * step]};
      };
      float* to = planes.data + in * planes.row + out;
      transform_square<3, 6, filter_line>(get,
                                          [&](std::int64_t at, Vec value) { store(to + at * plane, value); });
    }
  }
}

void restore_filter_gradient(const Planes& planes, std::int64_t row, std::int64_t channels, float* gradient) {
  const std::int64_t plane = planes.plane;
  for (std::int64_t channel = 0; channel < channels; channel += lanes) {
    const float* in = planes.data + row * planes.row + channel;
    transform_square<6, 3, filter_gradient_line>(
        [&](std::int64_t at) { return load(in + at * plane); },
        [&](std::int64_t tap, Vec value) { store(gradient + tap * channels + channel, value); });
  }
}

}  // namespace lockstep::avx2
