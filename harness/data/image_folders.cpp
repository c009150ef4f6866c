#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <memory>

#include "core/limits.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "data/dataset.hpp"

namespace lockstep {
namespace {

fs::path subfolder(const fs::path& folder, const Names& names) {
  const std::vector<fs::path> entries = list_folder(folder);
  for (const std::string& name : names) {
    for (const fs::path& inner : entries) {
      if (lower(inner.filename().string()) == name && fs::is_directory(inner)) return inner;
    }
  }
  return {};
}

class ImageReader {
 public:
  explicit ImageReader(Dataset& dataset) : dataset_(dataset) {}

  void read_split(const fs::path& folder, const Names& classes, Split& split) {
    std::vector<fs::path> files;
    for (const fs::path& group : list_folder(folder)) {
      if (!fs::is_directory(group)) continue;
      const auto known = std::ranges::find(classes, group.filename().string());
      if (known == classes.end())
        throw InputError("{}: this class has no folder of training images", group.string());
      for (const fs::path& file : list_folder(group)) {
        const std::string extension = lower(file.extension().string());
        if (extension != ".jpg" && extension != ".jpeg" && extension != ".png") continue;
        files.push_back(file);
        split.labels.push_back(known - classes.begin());
      }
    }
    if (files.empty())
      throw InputError("{}: holds no images; expected <class>/*.jpg or *.png", folder.string());
    for (const fs::path& file : files) {
      const std::string bytes = read_file(file, 64 * limits::mebibyte);
      bytes.starts_with("\x89PNG") ? decode_png(bytes, file, split) : decode_jpeg(bytes, file, split);
    }
  }

 private:
  std::uint8_t* make_room(std::int64_t width, std::int64_t height, const fs::path& file, Split& split) {
    if (std::max(width, height) > limits::image_side)
      throw InputError("{}: more than {} pixels a side, which is the limit", file.string(),
                       limits::image_side);
    if (first_.empty()) {
      first_ = file;
      dataset_.width = width;
      dataset_.height = height;
    }
    if (width != dataset_.width || height != dataset_.height) {
      throw InputError("{}: is {}x{}, but {} is {}x{}; resize the images to one size", file.string(), width,
                       height, first_.string(), dataset_.width, dataset_.height);
    }
    const auto bytes = static_cast<std::size_t>(dataset_.image_bytes());
    split.pixels.reserve(split.labels.size() * bytes);
    split.pixels.resize(split.pixels.size() + bytes);
    return &split.pixels[split.pixels.size() - bytes];
  }

  void decode_jpeg(const std::string& bytes, const fs::path& file, Split& split) {
    const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
    int width = 0;
    int height = 0;
    int ignored = 0;
    if (tjDecompressHeader3(jpeg_.get(), data, bytes.size(), &width, &height, &ignored, &ignored) != 0 ||
        width < 1 ||
        tjDecompress2(jpeg_.get(), data, bytes.size(), make_room(width, height, file, split), width, 0,
                      height, TJPF_RGB, TJFLAG_ACCURATEDCT) != 0) {
      throw InputError("{}: not a whole JPEG or PNG image ({}); replace or remove it", file.string(),
                       tjGetErrorStr2(jpeg_.get()));
    }
  }

  void decode_png(const std::string& bytes, const fs::path& file, Split& split) {
    png_image image{.version = PNG_IMAGE_VERSION};
    const std::unique_ptr<png_image, void (*)(png_image*)> owner(&image, png_image_free);
    bool read = png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()) != 0;
    if (read) {
      // Through RGBA, so that transparency is dropped as torchvision drops it, not blended.
      std::uint8_t* out = make_room(image.width, image.height, file, split);
      image.format = PNG_FORMAT_RGBA;
      image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
      std::vector<std::uint8_t> rgba(std::size_t{4} * image.width * image.height);
      read = png_image_finish_read(&image, nullptr, rgba.data(), 0, nullptr) != 0;
      for (std::size_t at = 0; at < rgba.size(); at += 4) out = std::copy_n(&rgba[at], 3, out);
    }
    if (!read)
      throw InputError("{}: not a whole PNG image ({}); replace or remove it", file.string(), image.message);
  }

  Dataset& dataset_;
  fs::path first_;
  std::unique_ptr<void, int (*)(void*)> jpeg_{tjInitDecompress(), tjDestroy};
};

}  // namespace

bool holds_image_folders(const fs::path& folder) { return !subfolder(folder, {"train"}).empty(); }

Dataset read_image_folders(const fs::path& folder) {
  const fs::path train = subfolder(folder, {"train"});
  const fs::path test = subfolder(folder, {"test", "val", "valid", "validation"});
  if (test.empty()) throw InputError("{}: has train/ but neither test/ nor val/", folder.string());
  Names classes;
  for (const fs::path& group : list_folder(train)) {
    if (fs::is_directory(group)) classes.push_back(group.filename());
  }
  Dataset dataset{.name = "images", .classes = std::ssize(classes)};
  ImageReader reader(dataset);
  reader.read_split(train, classes, dataset.train);
  reader.read_split(test, classes, dataset.test);
  return dataset;
}

}  // namespace lockstep
