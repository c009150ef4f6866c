#include <array>

#include "models/kernels/avx2/kernels.hpp"
#include "models/kernels/avx2/vectors.hpp"

namespace lockstep::avx2 {
namespace {

/// Six rows take twelve of the sixteen registers, which hides the latency of two FMA units.
template <int Rows>
void multiply_rows(const Product& product, std::int64_t first) {
  const std::int64_t a_row = product.a_row;
  const std::int64_t out_row = product.out_row;
  const float* a = product.a + first * a_row;
  const float* b = product.b;
  float* out = product.out + first * out_row;
  std::array<Vec, Rows> low;
  std::array<Vec, Rows> high;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    low[row] = product.adds ? load(out + row * out_row) : Vec{};
    high[row] = product.adds ? load(out + row * out_row + lanes) : Vec{};
  }
  for (std::int64_t left = product.depth; left > 0; --left, a += product.a_depth, b += product.b_depth) {
    const Vec b_low = load(b);
    const Vec b_high = load(b + lanes);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      low[row] += a[row * a_row] * b_low;
      high[row] += a[row * a_row] * b_high;
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    store(out + row * out_row, low[row]);
    store(out + row * out_row + lanes, high[row]);
  }
}

}  // namespace

void add_to(float* sums, const float* values, std::int64_t count) {
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes) store(sums + at, load(sums + at) + load(values + at));
  for (; at < count; ++at) sums[at] += values[at];
}

void multiply(const Product& product) {
  std::int64_t row = 0;
  // Eight rows go quicker as four and four than as six and two.
  for (; product.rows - row >= 6 && product.rows - row != 8; row += 6) multiply_rows<6>(product, row);
  for (; product.rows - row >= 4; row += 4) multiply_rows<4>(product, row);
  for (; row < product.rows; ++row) multiply_rows<1>(product, row);
}

}  // namespace lockstep::avx2
