#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "core/files.hpp"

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

  std::int64_t image_bytes() const { return height * width * channels; }

  /// A checksum of all pixels and labels. It identifies the data wherever it is kept.
  std::string id() const;
};

/// What data.path names, recognised by content. Without a path, the synthetic set.
Dataset load_dataset(const Config& config);

/// The same images for every seed, so that repeats train on one dataset.
Dataset synthetic_dataset(std::int64_t train_samples, std::int64_t test_samples);

/// CIFAR-10 or CIFAR-100, binary or pickled, from a folder or a tar file.
bool holds_cifar(const fs::path& folder);
Dataset read_cifar(const fs::path& path);

/// Appends the records of one CIFAR file. `place` is for errors.
void parse_cifar_binary(std::string_view bytes, std::int64_t classes, const std::string& place, Split& split);
void parse_cifar_pickle(std::string_view bytes, std::int64_t classes, const std::string& place, Split& split);

bool holds_image_folders(const fs::path& folder);
Dataset read_image_folders(const fs::path& folder);

}  // namespace lockstep
