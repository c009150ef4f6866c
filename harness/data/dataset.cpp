#include "data/dataset.hpp"

#include "core/checksum.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

bool holds_dataset(const fs::path& folder) {
  return fs::is_directory(folder) && (holds_cifar(folder) || holds_image_folders(folder));
}

/// People name the dataset's folder, or the one that they unpacked it into.
fs::path dataset_folder(const fs::path& folder) {
  if (holds_dataset(folder)) return folder;
  std::vector<std::string> found;
  for (const fs::path& inner : list_folder(folder)) {
    if (holds_dataset(inner)) found.push_back(inner);
  }
  if (found.size() == 1) return found.front();
  if (!found.empty())
    throw InputError("{}: holds several datasets ({}); name one", folder.string(), join(found));
  throw InputError(
      "{}: holds no dataset; expected CIFAR's files (data_batch_1.bin, ...) or the folders train/ and test/",
      folder.string());
}

}  // namespace

std::string Dataset::id() const {
  std::uint32_t checksum = 0;
  for (const Split* split : {&train, &test})
    checksum = crc32_of(split->labels, crc32_of(split->pixels, checksum));
  return fmt::format("{}+{}-{:08x}", train.size(), test.size(), checksum);
}

Dataset load_dataset(const Config& config) {
  const fs::path path = config.data.path;
  if (path.empty())
    return synthetic_dataset(config.data.synthetic_train_samples, config.data.synthetic_test_samples);
  if (!fs::exists(path)) {
    throw config.error("data.path", fmt::format("'{}' does not exist; scripts/fetch-data downloads CIFAR-10",
                                                path.string()));
  }
  if (!fs::is_directory(path)) return read_cifar(path);
  const fs::path folder = dataset_folder(path);
  return holds_cifar(folder) ? read_cifar(folder) : read_image_folders(folder);
}

}  // namespace lockstep
