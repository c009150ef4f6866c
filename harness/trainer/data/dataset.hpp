#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.hpp"
#include "record/warning.hpp"
#include "trainer/config/config.hpp"

namespace lockstep {

constexpr std::int64_t channels = 3;

/// Images of one size, each as rows of red, green, blue pixels.
struct Split {
  std::vector<std::uint8_t> pixels;
  std::vector<std::int64_t> labels;

  std::int64_t size() const { return std::ssize(labels); }
};

struct Dataset {
  std::string name;
  bool synthetic = false;
  std::int64_t classes = 0;
  std::int64_t height = 32;
  std::int64_t width = 32;
  Split train;
  Split test;
  std::vector<Warning> warnings = {};

  std::int64_t image_bytes() const { return height * width * channels; }

  /// A checksum of all pixels and labels. It identifies the data wherever it is kept.
  std::string id() const;
};

/// What loading may use on this host.
struct LoadOptions {
  int threads = 1;
  int ranks_on_host = 1;  ///< Each keeps its own copy of the images in memory.
  /// Gets lines of progress, from any thread. It must not throw.
  std::function<void(const std::string&)> say = [](const std::string&) {};
  double progress_period_s = 5;
};

/// What data.path names, recognised by content. Without a path, the synthetic set.
Dataset load_dataset(const Config& config, const LoadOptions& options = {});

/// The same images for every seed, so that repeats train on one dataset.
Dataset synthetic_dataset(std::int64_t train_samples, std::int64_t test_samples, std::int64_t side = 32,
                          const LoadOptions& options = {});

}  // namespace lockstep
