#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#include "core/random.hpp"
#include "data/dataset.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t synthetic_side = 32;
constexpr std::int64_t synthetic_classes = 10;

/// A class is stripes, level or upright, at one of five spacings: something that survives a crop and
/// a flip. Position, colour and contrast vary by image, under heavy noise.
void draw_stripes(Random& random, std::int64_t label, std::uint8_t* image) {
  constexpr std::array<double, 5> periods = {3, 4.5, 7, 11, 18};
  constexpr std::int64_t row_bytes = synthetic_side * channels;
  const double pitch = 2 * std::numbers::pi / periods.at(static_cast<std::size_t>(label / 2));
  const double shift = 2 * std::numbers::pi * random.uniform();
  std::array<double, channels> base{};
  std::array<double, channels> contrast{};
  for (double& value : base) value = 40 + 48 * random.uniform();
  for (double& value : contrast) value = 4 + 28 * random.uniform();

  std::array<std::uint8_t, row_bytes> wave{};
  for (std::size_t at = 0; at < synthetic_side; ++at) {
    const double level = std::sin(shift + pitch * static_cast<double>(at));
    for (std::size_t colour = 0; colour < channels; ++colour) {
      wave[at * channels + colour] = static_cast<std::uint8_t>(base[colour] + contrast[colour] * level);
    }
  }
  std::array<std::uint8_t, row_bytes> line = wave;
  for (std::size_t y = 0; y < synthetic_side; ++y) {
    if (label % 2 == 1) {
      for (std::size_t x = 0; x < synthetic_side; ++x)
        std::memcpy(&line[x * channels], &wave[y * channels], channels);
    }
    // Eight bytes at a time: each is below 128 and so is its noise, so no sum carries.
    for (std::size_t at = 0; at < row_bytes; at += 8, image += 8) {
      std::uint64_t word = 0;
      std::memcpy(&word, &line[at], 8);
      word += random.next() & 0x7f7f7f7f7f7f7f7fU;
      std::memcpy(image, &word, 8);
    }
  }
}

Split synthetic_split(std::int64_t which, std::int64_t count, std::int64_t image_bytes) {
  Split split;
  split.pixels.resize(static_cast<std::size_t>(count * image_bytes));
  for (std::int64_t index = 0; index < count; ++index) {
    Random random(Purpose::synthetic, {which, index});
    split.labels.push_back(index % synthetic_classes);
    draw_stripes(random, split.labels.back(), split.pixels.data() + index * image_bytes);
  }
  return split;
}

}  // namespace

Dataset synthetic_dataset(std::int64_t train_samples, std::int64_t test_samples) {
  Dataset dataset{.name = "synthetic", .synthetic = true, .classes = synthetic_classes};
  dataset.train = synthetic_split(0, train_samples, dataset.image_bytes());
  dataset.test = synthetic_split(1, test_samples, dataset.image_bytes());
  return dataset;
}

}  // namespace lockstep
