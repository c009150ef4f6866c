#include "trainer/data/image_folders.hpp"

#include <mutex>
#include <set>

#include "core/text.hpp"
#include "trainer/data/image.hpp"
#include "trainer/data/memory.hpp"
#include "trainer/data/parallel.hpp"

namespace lockstep {
namespace {

Image read_image_file(const fs::path& path) {
  // Opening a pipe would wait for ever.
  if (std::error_code ignored; !fs::is_regular_file(path, ignored))
    throw InputError("{}: is a broken link or no ordinary file; replace or remove it",
                     printable(path.string()));
  const std::string bytes = read_file(path, limits::dataset_file_bytes);
  try {
    return decode_image({bytes});
  } catch (const InputError& problem) {
    throw InputError("{}: {}; replace or remove it", printable(path.string()), problem.what());
  }
}

void warn_of_files(Dataset& dataset, Flaw flaw, const std::set<std::string>& paths,
                   std::string_view problem) {
  FileTally tally;
  for (const std::string& path : paths) tally.add(path);
  if (tally.count() > 0)
    dataset.warnings.push_back(
        {flaw, fmt::format("in {}, {} ({})", count_of(tally.count(), "image"), problem, tally.names())});
}

void warn_of_listing(Dataset& dataset, const ImageListing& listing) {
  if (!listing.left_out.empty())
    dataset.warnings.push_back({Flaw::files_left_out, describe_left_out(listing)});
  if (!listing.class_doubts.empty())
    dataset.warnings.push_back({Flaw::doubtful_classes, join(listing.class_doubts, ". ")});
  std::vector<bool> trained(listing.classes.size());
  for (const LabelledImage& image : listing.train) trained[image.label] = true;
  FileTally empty;
  for (std::size_t label = 0; label < trained.size(); ++label) {
    if (!trained[label]) empty.add(listing.classes[label]);
  }
  if (empty.count() > 0) {
    dataset.warnings.push_back(
        {Flaw::empty_classes, fmt::format("there is no training image in {} of the {} classes ({})",
                                          empty.count(), trained.size(), empty.names())});
  }
  if (listing.classes.size() == 1) {
    dataset.warnings.push_back(
        {Flaw::one_class, fmt::format("the only class is '{}', so the accuracy is always 100%",
                                      printable(listing.classes.front()))});
  }
}

}  // namespace

Dataset read_images(const ImageListing& listing, std::optional<std::int64_t> side,
                    const LoadOptions& options) {
  constexpr std::string_view resize_remedy =
      "set data.image_size, such as to 224, to resize and crop every image";
  const std::string first = printable((listing.folder / listing.train.front().path).string());
  const Image shape =
      side ? Image{*side, *side} : read_image_file(listing.folder / listing.train.front().path);
  if (std::max(shape.width, shape.height) > limits::image_side) {
    throw InputError("{}: is {}x{}, and {} pixels a side is the limit; {}", first, shape.width, shape.height,
                     limits::image_side, resize_remedy);
  }
  Dataset dataset{
      .name = "images", .classes = std::ssize(listing.classes), .height = shape.height, .width = shape.width};
  allocate_images(dataset, std::ssize(listing.train), std::ssize(listing.test), options);
  warn_of_listing(dataset, listing);
  const std::int64_t count = dataset.train.size() + dataset.test.size();
  options.say(fmt::format("Decoding {} images to {}x{} pixels ({}) on {}", count, shape.width, shape.height,
                          memory_size(static_cast<double>(count * dataset.image_bytes())),
                          count_of(options.threads, "thread")));

  std::mutex mutex;
  std::set<std::string> damaged;
  std::set<std::string> clipped;
  for_each_image(dataset, "Decoding", options, [&](const ImageSlot& slot) {
    const LabelledImage& file = (slot.is_test ? listing.test : listing.train)[slot.index];
    const fs::path path = listing.folder / file.path;
    const Image image = read_image_file(path);
    *slot.label = file.label;
    if (image.width == shape.width && image.height == shape.height) {
      std::ranges::copy(image.pixels, slot.pixels);
    } else if (side) {
      resize_and_crop(image.pixels, image.width, image.height, *side, slot.pixels);
    } else {
      throw InputError("{}: is {}x{}, but {} is {}x{}; {}", printable(path.string()), image.width,
                       image.height, first, shape.width, shape.height, resize_remedy);
    }
    const std::scoped_lock lock(mutex);
    if (image.damaged) damaged.insert(file.path);
    if (image.clipped) clipped.insert(file.path);
  });
  warn_of_files(dataset, Flaw::damaged_images, damaged,
                "part of the data is corrupt and the decoder filled it in");
  warn_of_files(dataset, Flaw::clipped_images, clipped,
                "grey values of more than 8 bits were cut to whole numbers from 0 to 255, as Pillow does; "
                "save them with 8 bits");
  return dataset;
}

}  // namespace lockstep
