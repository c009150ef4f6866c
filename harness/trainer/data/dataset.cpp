#include "trainer/data/dataset.hpp"

#include <unistd.h>

#include <algorithm>

#include "core/checksum.hpp"
#include "core/text.hpp"
#include "trainer/data/cifar.hpp"
#include "trainer/data/file_kind.hpp"
#include "trainer/data/image.hpp"
#include "trainer/data/image_folders.hpp"
#include "trainer/data/memory.hpp"
#include "trainer/data/mnist.hpp"
#include "trainer/data/packed_files.hpp"
#include "trainer/data/parallel.hpp"
#include "trainer/data/unused_data.hpp"

namespace lockstep {
namespace {

bool holds_dataset(const fs::path& folder, SplitNames accepted) {
  return holds_cifar(folder) || holds_mnist(folder) || holds_image_folders(folder, accepted);
}

/// People name a dataset's folder, or one that they unpacked it into, so the nearest dataset below counts.
/// Empty if there is none. `searched` gets the folders that were looked at.
fs::path find_dataset(const fs::path& folder, SplitNames accepted, std::vector<fs::path>& searched) {
  constexpr int deepest = 3;
  constexpr std::size_t most_folders = 200;  // More are a dataset's classes, or a home folder.
  // Kaggle's ImageNet has Annotations/CLS-LOC/train/ too, with no image in it.
  for (const char* inner : {"ILSVRC/Data/CLS-LOC", "Data/CLS-LOC"}) {
    if (std::error_code ignored; fs::is_directory(folder / inner, ignored)) return folder / inner;
  }
  searched.clear();
  std::vector<fs::path> level = {folder};
  for (int depth = 0; depth <= deepest && (depth <= 1 || level.size() <= most_folders); ++depth) {
    Names found;
    std::vector<fs::path> below;
    for (const fs::path& each : level) {
      if (depth > 0 && ::access(each.c_str(), R_OK | X_OK) != 0) continue;  // Such as lost+found.
      if (holds_dataset(each, accepted)) found.push_back(each);
      for (const std::string& name : subfolder_names(each)) below.push_back(each / name);
      searched.push_back(each);
    }
    if (found.size() > 1)
      throw InputError("{}: holds several datasets ({}); name one", folder.string(), printable(join(found)));
    if (!found.empty()) return found.front();
    level = std::move(below);
  }
  return {};
}

[[noreturn]] void refuse_language_data(const fs::path& path, const char* what) {
  throw InputError(
      "{}: {}, which only a language model trains on; use --config gpt.yaml, or name a dataset of images",
      path.string(), what);
}

/// Says what the folders hold instead, going by the first few files of each.
[[noreturn]] void refuse_folder(const fs::path& folder, const std::vector<fs::path>& searched) {
  std::optional<InputError> other_kind;
  for (const fs::path& each : searched) {
    std::vector<fs::path> files = list_folder(each);
    files.resize(std::min<std::size_t>(files.size(), 20));
    for (const fs::path& file : files) {
      if (std::error_code ignored; !fs::is_regular_file(file, ignored)) continue;
      if (each != folder && has_image_extension(file.filename().string())) {
        throw InputError(
            "{}: has images, but not as train/<class>/ and test/<class>/. If its folders are splits, rename "
            "them so. If it has a folder for each class, "
            "hold some images out for testing with --set data.test_fraction=0.1",
            folder.string());
      }
      if (other_kind || fs::is_empty(file)) continue;
      const FileKind kind = kind_of_file(file);
      if (kind.is_archive) {
        other_kind = InputError("{}: is {}; name that file itself, or unpack it", printable(file.string()),
                                kind.description);
      } else if (!kind.description.empty()) {
        other_kind = unreadable_dataset(file, kind);
      }
    }
  }
  if (other_kind)
    throw InputError("{}: holds no dataset that the harness reads. {}", folder.string(), other_kind->what());
  throw InputError(
      "{}: holds no dataset; expected CIFAR's files (data_batch_1.bin, ...), MNIST's, or the folders "
      "train/<class>/ and test/<class>/",
      folder.string());
}

Dataset resized(Dataset source, std::optional<std::int64_t> side, const LoadOptions& options) {
  if (!side || (source.height == side && source.width == side)) return source;
  Dataset dataset{.name = source.name, .classes = source.classes, .height = *side, .width = *side};
  dataset.warnings = source.warnings;
  allocate_images(dataset, source.train.size(), source.test.size(), options);
  for_each_image(dataset, "Resizing", options, [&](const ImageSlot& slot) {
    const Split& split = slot.is_test ? source.test : source.train;
    *slot.label = split.labels[slot.index];
    resize_and_crop(std::span(split.pixels).subspan(slot.index * source.image_bytes(), source.image_bytes()),
                    source.width, source.height, *side, slot.pixels);
  });
  return dataset;
}

void refuse_test_fraction(const Config& config) {
  if (config.data.test_fraction)
    throw config.error("data.test_fraction", "is for image folders without a test set; unset it");
}

/// Warns of the data in the folder that the user named, other than that which was read from `source`.
void warn_of_other_data(Dataset& dataset, const fs::path& folder, const fs::path& source,
                        const std::function<bool(const fs::path&)>& is_used) {
  const UnusedData unused = find_unused_data(folder, is_used);
  if (unused.files.empty()) return;
  FileTally tally;
  for (const std::string& file : unused.files) tally.add(file);
  dataset.warnings.push_back(
      {Flaw::other_data,
       fmt::format("the dataset was read as {} from {}, which leaves out {}{} of other data ({}); to train "
                   "on those, name a folder that holds only them",
                   dataset.name,
                   source == folder ? "the folder's own files"
                                    : printable(source.lexically_relative(folder).string()) + "/",
                   unused.whole ? "" : "at least ", count_of(tally.count(), "file"), tally.names())});
}

Dataset read_folder(const fs::path& folder, const Config& config, const LoadOptions& options) {
  std::vector<fs::path> searched;
  fs::path path = find_dataset(folder, SplitNames::usual, searched);
  if (path.empty()) path = find_dataset(folder, SplitNames::with_variants, searched);
  if (path.empty() && !config.data.test_fraction) refuse_folder(folder, searched);
  if (path.empty()) path = folder;
  if (!holds_cifar(path) && (holds_image_folders(path, SplitNames::usual) || !holds_mnist(path))) {
    const ImageListing listing = list_image_folders(path, config);
    Dataset dataset = read_images(listing, config.data.image_size, options);
    if (listing.folder != folder)
      warn_of_other_data(dataset, folder, listing.folder,
                         [&](const fs::path& each) { return each == listing.folder; });
    return dataset;
  }
  refuse_test_fraction(config);
  std::optional<Dataset> cifar = read_cifar(path);
  const bool is_cifar = cifar.has_value();
  Dataset dataset = cifar ? std::move(*cifar) : read_mnist(path, options);
  warn_of_other_data(dataset, folder, path, [&](const fs::path& each) {
    const std::string name = each.filename();
    std::error_code ignored;  // CIFAR-100's files are called train and test, as image folders are.
    return each == path / name && (is_cifar ? is_cifar_name(name) : is_mnist_name(name)) &&
           !fs::is_directory(each, ignored);
  });
  return resized(std::move(dataset), config.data.image_size, options);
}

Dataset read_packed(const fs::path& path, const Config& config, const LoadOptions& options) {
  options.say(fmt::format("Unpacking {} into a temporary folder", printable(path.string())));
  const UnpackedCopy copy(path);
  // An archive of class folders has them in a top folder, which is not itself a class.
  const std::vector<fs::path> top = list_folder(copy.folder());
  const bool wrapped =
      top.size() == 1 && fs::is_directory(top.front()) && !holds_dataset(copy.folder(), SplitNames::usual);
  try {
    return read_folder(wrapped ? top.front() : copy.folder(), config, options);
  } catch (const InputError& problem) {
    // The user knows the files by their place in the archive.
    std::string message = problem.what();
    const std::string temporary = copy.folder();
    for (std::size_t at = 0; (at = message.find(temporary, at)) != std::string::npos; ++at)
      message.replace(at, temporary.size(), path.string());
    throw InputError("{}", message);
  }
}

}  // namespace

std::string Dataset::id() const {
  std::uint32_t checksum = 0;
  for (const Split* split : {&train, &test})
    checksum = crc32_of(split->labels, crc32_of(split->pixels, checksum));
  return fmt::format("{}+{}-{:08x}", train.size(), test.size(), checksum);
}

Dataset load_dataset(const Config& config, const LoadOptions& options) {
  const DataConfig& data = config.data;
  const fs::path path = data.path;
  if (!path.empty() && !fs::exists(path)) {
    throw config.error("data.path", fmt::format("'{}' does not exist; scripts/fetch-data downloads CIFAR-10",
                                                path.string()));
  }
  // CIFAR-100 has a train.bin too, but a test.bin beside it.
  if (fs::is_directory(path) && fs::exists(path / "train.bin") && fs::exists(path / "val.bin") &&
      !fs::exists(path / "test.bin"))
    refuse_language_data(path, "holds tokens");
  if (fs::is_directory(path)) return read_folder(path, config, options);
  if (path.empty()) {
    refuse_test_fraction(config);
    return synthetic_dataset(data.synthetic_train_samples, data.synthetic_test_samples,
                             data.image_size.value_or(32), options);
  }
  if (lower(path.extension().string()) == ".txt") refuse_language_data(path, "is a text");
  std::optional<Dataset> cifar = read_cifar(path);
  if (!cifar) return read_packed(path, config, options);
  refuse_test_fraction(config);
  return resized(std::move(*cifar), data.image_size, options);
}

}  // namespace lockstep
