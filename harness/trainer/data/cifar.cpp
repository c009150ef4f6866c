#include "trainer/data/cifar.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/limits.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "trainer/data/file_kind.hpp"
#include "trainer/data/image_listing.hpp"
#include "trainer/data/mnist.hpp"
#include "trainer/data/packed_files.hpp"
#include "trainer/data/pickle.hpp"

namespace lockstep {
namespace {

constexpr std::size_t plane_bytes = std::size_t{32} * 32;
constexpr std::size_t cifar_image_bytes = 3 * plane_bytes;

struct CifarLayout {
  std::int64_t classes;
  Names train;
  std::string test;
  void (*parse)(std::string_view, std::int64_t, const std::string&, Split&);
};

const std::vector<CifarLayout>& cifar_layouts() {
  static const std::vector<CifarLayout> layouts = {
      {10,
       {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin"},
       "test_batch.bin",
       parse_cifar_binary},
      {10,
       {"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"},
       "test_batch",
       parse_cifar_pickle},
      {100, {"train.bin"}, "test.bin", parse_cifar_binary},
      {100, {"train"}, "test", parse_cifar_pickle},
  };
  return layouts;
}

const CifarLayout* layout_with(const std::string& file) {
  for (const CifarLayout& layout : cifar_layouts()) {
    if (layout.test == file || std::ranges::find(layout.train, file) != layout.train.end()) return &layout;
  }
  return nullptr;
}

void append_planar(std::string_view planes, std::int64_t label, std::int64_t classes,
                   const std::string& place, Split& split) {
  if (label < 0 || label >= classes)
    throw InputError("{}: has the label {}, but CIFAR-{} ends at {}", place, label, classes, classes - 1);
  split.labels.push_back(label);
  split.pixels.resize(split.pixels.size() + cifar_image_bytes);
  std::uint8_t* out = &split.pixels[split.pixels.size() - cifar_image_bytes];
  for (std::size_t pixel = 0; pixel < plane_bytes; ++pixel) {
    for (std::size_t colour = 0; colour < 3; ++colour)
      *out++ = static_cast<std::uint8_t>(planes[colour * plane_bytes + pixel]);
  }
}

using CifarFiles = std::map<std::string, std::string>;

void refuse_web_page(std::string_view bytes, const std::string& place) {
  if (!is_web_page(bytes)) return;
  throw InputError("{}: is a web page, not the dataset; download it again with scripts/fetch-data", place);
}

/// `unused` gets the names of other data in the archive.
CifarFiles files_in_archive(const fs::path& path, FileTally& unused) {
  refuse_web_page(read_start(path, 512), path);
  const FileKind kind = kind_of_file(path);
  if (!kind.is_archive && !kind.description.empty()) throw unreadable_dataset(path, kind);
  if (!kind.is_archive && layout_with(path.filename()) != nullptr)
    throw InputError("{}: is one of CIFAR's files; name the folder that holds them all", path.string());
  if (!kind.is_archive && !path.string().ends_with(".tar") && !path.string().ends_with("gz"))
    throw unreadable_dataset(path, kind);
  CifarFiles files;
  for (PackedFiles packed(path); packed.next();) {
    const std::string name = packed.name().filename();
    if (!packed.is_ordinary_file()) continue;
    if (layout_with(name) == nullptr) {
      if (!is_litter(packed.name()) &&
          (has_image_extension(name) || is_cifar_name(name) || is_mnist_name(name)))
        unused.add(packed.name());
      continue;
    }
    if (files.contains(name))
      throw InputError("{}: holds {} twice; unpack it, and name one dataset", path.string(), name);
    files[name] = packed.read();
  }
  return files;
}

CifarFiles files_in_folder(const fs::path& folder, FileTally& unused) {
  CifarFiles files;
  for (const fs::path& file : list_folder(folder)) {
    if (!is_cifar_name(file.filename()) || !fs::is_regular_file(file)) continue;
    if (layout_with(file.filename()) == nullptr) {
      unused.add(file.filename());
    } else {
      files[file.filename()] = read_file(file, limits::dataset_file_bytes);
    }
  }
  return files;
}

}  // namespace

void parse_cifar_binary(std::string_view bytes, std::int64_t classes, const std::string& place,
                        Split& split) {
  const std::size_t label_bytes = classes == 100 ? 2 : 1;  // CIFAR-100's coarse label comes first.
  const std::size_t record = label_bytes + cifar_image_bytes;
  if (bytes.empty() || bytes.size() % record != 0) {
    throw InputError("{}: {} bytes is not a whole number of {}-byte records; was the copy cut short?", place,
                     bytes.size(), record);
  }
  for (; !bytes.empty(); bytes.remove_prefix(record)) {
    append_planar(bytes.substr(label_bytes), static_cast<std::uint8_t>(bytes[label_bytes - 1]), classes,
                  place, split);
  }
}

void parse_cifar_pickle(std::string_view bytes, std::int64_t classes, const std::string& place,
                        Split& split) {
  const PickledBatch batch = parse_pickled_batch(bytes, classes == 100 ? "fine_labels" : "labels", place);
  if (batch.labels.empty() || batch.pixels.size() != batch.labels.size() * cifar_image_bytes) {
    throw InputError("{}: has {} labels but {} bytes of pixels", place, batch.labels.size(),
                     batch.pixels.size());
  }
  for (std::size_t index = 0; index < batch.labels.size(); ++index) {
    append_planar(std::string_view(batch.pixels).substr(index * cifar_image_bytes), batch.labels[index],
                  classes, place, split);
  }
}

bool is_cifar_name(const std::string& file) {
  return layout_with(file) != nullptr || file.starts_with("data_batch_");
}

bool holds_cifar(const fs::path& folder) {
  return std::ranges::any_of(list_folder(folder), [](const fs::path& file) {
    return fs::is_regular_file(file) && layout_with(file.filename()) != nullptr;
  });
}

std::optional<Dataset> read_cifar(const fs::path& path) {
  FileTally unused;
  CifarFiles files = fs::is_directory(path) ? files_in_folder(path, unused) : files_in_archive(path, unused);
  const CifarLayout* layout = files.empty() ? nullptr : layout_with(files.rbegin()->first);
  if (layout == nullptr) return std::nullopt;

  Dataset dataset{.name = fmt::format("cifar{}", layout->classes), .classes = layout->classes};
  Names odd_counts;
  const auto add = [&](const std::string& name, Split& split, std::int64_t official_count) {
    if (!files.contains(name))
      throw InputError("{}: {} is missing; fetch the dataset again", path.string(), name);
    refuse_web_page(files.at(name), path / name);
    const std::int64_t before = split.size();
    layout->parse(files.at(name), layout->classes, path / name, split);
    if (const std::int64_t count = split.size() - before; count != official_count)
      odd_counts.push_back(fmt::format("{} has {} instead of {}", name, count, official_count));
    files.erase(name);
  };
  std::size_t train_bytes = 0;
  for (const std::string& name : layout->train)
    train_bytes += files.contains(name) ? files.at(name).size() : 0;
  dataset.train.pixels.reserve(train_bytes);
  for (const std::string& name : layout->train) add(name, dataset.train, 50'000 / std::ssize(layout->train));
  add(layout->test, dataset.test, 10'000);
  if (!odd_counts.empty()) {
    dataset.warnings.push_back(
        {Flaw::cifar_image_count,
         fmt::format("the number of images is not that of CIFAR-{}, so the accuracy is not comparable with "
                     "published figures: {}. If a copy was cut short, fetch the dataset again",
                     layout->classes, join(odd_counts))});
  }
  for (const auto& [name, bytes] : files) unused.add(name);
  if (unused.count() > 0) {
    dataset.warnings.push_back(
        {Flaw::files_left_out,
         fmt::format("Left out {} beside those read as CIFAR-{} ({})", count_of(unused.count(), "file"),
                     layout->classes, unused.names())});
  }
  return dataset;
}

}  // namespace lockstep
