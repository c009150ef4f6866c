#include "models/kernels/avx2/kernels.hpp"
#include "models/kernels/avx2/vectors.hpp"

namespace lockstep::avx2 {
namespace {

/// Sums are kept in floats for this many rows at most, and then move to doubles.
constexpr std::int64_t summed_rows = 64;

struct Terms {
  Vec first;
  Vec second;
};

/// `terms` gives the two things to add up, for a place in the rows and its channel.
template <class Get>
void add_sums(std::int64_t channels, std::int64_t first, std::int64_t end, double* sums, const Get& terms) {
  for (; first < end; first += summed_rows) {
    const std::int64_t stop = smaller(end, first + summed_rows) * channels;
    for (std::int64_t channel = 0; channel < channels; channel += lanes) {
      Terms total{};
      for (std::int64_t at = first * channels + channel; at < stop; at += channels) {
        const Terms each = terms(at, channel);
        total.first += each.first;
        total.second += each.second;
      }
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        sums[channel + lane] += total.first[lane];
        sums[channels + channel + lane] += total.second[lane];
      }
    }
  }
}

[[gnu::always_inline]] inline Vec centred(const NormRows& norm, std::int64_t at, std::int64_t channel) {
  return load(norm.x + at) - load(norm.mean + channel);
}

[[gnu::always_inline]] inline Vec normalized(const NormRows& norm, std::int64_t at, std::int64_t channel) {
  return centred(norm, at, channel) * load(norm.scale + channel) + load(norm.bias + channel);
}

[[gnu::always_inline]] inline Vec behind_relu(const NormRows& norm, const float* dy, std::int64_t at,
                                              std::int64_t channel) {
  if (!norm.relu) return load(dy + at);
  return (norm.y != nullptr ? load(norm.y + at) : normalized(norm, at, channel)) <= 0 ? Vec{} : load(dy + at);
}

}  // namespace

void add_moments(const NormRows& norm, std::int64_t first, std::int64_t end, double* sums) {
  add_sums(norm.channels, first, end, sums, [norm](std::int64_t at, std::int64_t channel) {
    const Vec value = centred(norm, at, channel);
    return Terms{value, value * value};
  });
}

void add_gradient_moments(const NormRows& norm, std::int64_t first, std::int64_t end, const float* dy,
                          double* sums) {
  add_sums(norm.channels, first, end, sums, [norm, dy](std::int64_t at, std::int64_t channel) {
    const Vec gradient = behind_relu(norm, dy, at, channel);
    return Terms{gradient, gradient * centred(norm, at, channel)};
  });
}

void normalize(const NormRows& norm, std::int64_t first, std::int64_t end, const float* residual, float* y) {
  const NormRows own = norm;  // A copy, which no store can change.
  for (std::int64_t at = first * own.channels; at < end * own.channels;) {
    for (std::int64_t channel = 0; channel < own.channels; channel += lanes, at += lanes) {
      Vec value = normalized(own, at, channel);
      if (residual != nullptr) value += load(residual + at);
      store(y + at, own.relu ? (value < 0 ? Vec{} : value) : value);  // A NaN stays one.
    }
  }
}

void normalize_backward(const NormRows& norm, std::int64_t first, std::int64_t end, const float* dy,
                        const float* means, float* dx, float* residual) {
  const NormRows own = norm;
  for (std::int64_t at = first * own.channels; at < end * own.channels;) {
    for (std::int64_t channel = 0; channel < own.channels; channel += lanes, at += lanes) {
      const Vec gradient = behind_relu(own, dy, at, channel);
      store(dx + at, (gradient - load(means + channel) -
                      centred(own, at, channel) * load(means + own.channels + channel)) *
                         load(own.scale + channel));
      if (residual != nullptr) store(residual + at, gradient);
    }
  }
}

}  // namespace lockstep::avx2
