// How the well-known image datasets say which images train and which test, and what their labels are.

#include <algorithm>
#include <cmath>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "trainer/data/class_doubts.hpp"
#include "trainer/data/image_folders.hpp"
#include "trainer/data/unused_data.hpp"

namespace lockstep {
namespace {

bool contains(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// Unpacking train.zip into train/ leaves the classes in train/train/.
fs::path undoubled(const fs::path& folder, const fs::path& split) {
  const bool doubled =
      subfolder_names(folder / split) == Names{split} && !subfolder_names(folder / split / split).empty();
  return doubled ? split / split.filename() : split;
}

/// The first two words of each line. The second is empty where a line has only one.
std::multimap<std::string, std::string> word_pairs(const fs::path& file) {
  std::string text = decode_text(read_file(file, limits::sheet_bytes), file.string());
  std::ranges::replace_if(text, [](char c) { return c == '\t' || c == ',' || c == ';' || c == '"'; }, ' ');
  std::multimap<std::string, std::string> pairs;
  for (const std::string& line : split(text, '\n')) {
    Names words = split(line, ' ');
    std::erase(words, "");
    if (!words.empty()) pairs.emplace(words[0], words.size() > 1 ? words[1] : "");
  }
  return pairs;
}

std::string without_extension(const std::string& path) {
  return has_image_extension(path) ? path.substr(0, path.rfind('.')) : path;
}

/// What a dataset's own files say of each image, by its name without the extension.
class Annotations {
 public:
  explicit Annotations(std::string source) : source_(std::move(source)) {}

  void add(const std::string& image, const std::string& value) {
    unseen_[without_extension(image)].insert(value);
  }

  /// Nothing for an image that is not listed, which is noted as left out.
  std::optional<std::string> take(ImageListing& listing, const std::string& name, const std::string& path) {
    auto entry = unseen_.extract(without_extension(name));
    if (entry) {
      const Names values(entry.mapped().begin(), entry.mapped().end());
      if (values.size() > 1) conflicts_.add(fmt::format("{} as {}", path, join(values, " and ")));
      return values.front();
    }
    listing.left_out["not listed in " + source_].add(path);
    return std::nullopt;
  }

  /// Refuses images that are listed in two ways, and notes the listed ones that were never taken.
  void finish(ImageListing& listing) const {
    if (conflicts_.count() > 0) {
      throw InputError("{}: {} lists {} in more than one way ({}); keep one line for each image",
                       listing.folder.string(), source_, count_of(conflicts_.count(), "image"),
                       conflicts_.names());
    }
    for (const auto& [name, value] : unseen_)
      listing.left_out["listed in " + source_ + " but missing"].add(name);
  }

 private:
  std::string source_;
  std::map<std::string, std::set<std::string>> unseen_;
  FileTally conflicts_;
};

/// Tiny ImageNet has the labels of val/ within it. Kaggle's ImageNet has them above ILSVRC/Data/CLS-LOC.
fs::path label_file(const fs::path& folder, const fs::path& split) {
  if (fs::is_regular_file(folder / split / "val_annotations.txt"))
    return folder / split / "val_annotations.txt";
  fs::path above = fs::canonical(folder);
  for (int level = 0; level < 4 && split == "val"; ++level, above = above.parent_path()) {
    if (std::error_code ignored; fs::is_regular_file(above / "LOC_val_solution.csv", ignored))
      return above / "LOC_val_solution.csv";
  }
  return {};
}

std::vector<LabelledImage> images_by_label_file(ImageListing& listing, const fs::path& split,
                                                const fs::path& file) {
  listing.label_file = file;
  Annotations labels(file.filename());
  for (const auto& [image, name] : word_pairs(file)) {
    if (image != "ImageId") labels.add(image, name);
  }
  std::vector<LabelledImage> images;
  for (const std::string& path : images_under(listing, split)) {
    const std::optional<std::string> name = labels.take(listing, fs::path(path).filename(), path);
    if (!name) continue;
    const auto known = std::ranges::lower_bound(listing.classes, *name);
    if (known != listing.classes.end() && *known == *name) {
      images.push_back({path, known - listing.classes.begin()});
    } else {
      listing.left_out["of classes that have no training folder"].add(path);
    }
  }
  if (images.empty()) {
    throw InputError("{}: labels no image of {}; each line should begin with a file's name and its class",
                     file.string(), (listing.folder / split).string());
  }
  labels.finish(listing);
  // The order that they would have in class folders, so that sorting them later keeps the dataset's id.
  std::ranges::stable_sort(images, {}, &LabelledImage::label);
  return images;
}

/// Empty if the split has no labels, as the test sets of competitions have none.
std::vector<LabelledImage> labelled_images(ImageListing& listing, const fs::path& split) {
  const Names groups = subfolder_names(listing.folder / split);
  const auto is_class = [&](const std::string& name) {
    return std::ranges::binary_search(listing.classes, name);
  };
  const fs::path file = label_file(listing.folder, split);
  if (!file.empty() && (groups.empty() || !std::ranges::all_of(groups, is_class)))
    return images_by_label_file(listing, split, file);
  // One folder of another name, such as images/ or unknown/, is no class. Several are classes with wrong
  // names.
  if (groups.size() <= 1 && std::ranges::none_of(groups, is_class)) return {};
  return images_by_class(listing, split);
}

/// Notes the data that lies beside the folders in `used`, and returns the other folders that hold some.
std::set<std::string> leave_out_beside(ImageListing& listing, const Names& used) {
  UnusedData unused = find_unused_data(listing.folder, [&](const fs::path& path) {
    return contains(used, path.lexically_relative(listing.folder));
  });
  if (unused.files.empty()) return {};
  // Splits are often made of links into a folder that has all the images.
  std::error_code ignored;
  std::set<std::string> targets;
  for (const auto* images : {&listing.train, &listing.test}) {
    for (const LabelledImage& image : *images)
      targets.insert(fs::canonical(listing.folder / image.path, ignored));
  }
  std::erase_if(unused.files, [&](const std::string& file) {
    return targets.contains(fs::canonical(listing.folder / file, ignored));
  });
  std::set<std::string> folders;
  for (const fs::path file : unused.files) {
    std::string reason = "outside any class folder";
    if (file.has_parent_path()) {
      folders.insert(*file.begin());
      reason = fmt::format("in {}/, which is neither the training set nor the test set",
                           printable(file.begin()->string()));
    }
    listing.left_out[unused.whole ? reason : "or more " + reason].add(file);
  }
  return folders;
}

void list_split_folders(ImageListing& listing, bool holding_out) {
  const Names trains = train_folders(listing.folder, SplitNames::with_variants);
  const Names tests = test_folders(listing.folder, SplitNames::with_variants);
  const fs::path train = undoubled(listing.folder, trains.front());
  listing.classes = subfolder_names(listing.folder / train);
  listing.train = images_by_class(listing, train);
  if (listing.train.empty()) return;
  for (std::size_t at = 1; at < trains.size(); ++at)
    leave_out(listing, trains[at],
              fmt::format("in {}/, since {}/ is the training set", trains[at], trains.front()));
  std::string chosen;
  for (const std::string& test : tests) {
    if (!chosen.empty()) {
      leave_out(listing, test, fmt::format("in {}/, since {}/ is the test set", test, chosen));
      continue;
    }
    if (holding_out && !contains(test_folders(listing.folder, SplitNames::usual), test)) {
      leave_out(listing, test, fmt::format("in {}/, since data.test_fraction gives the test set", test));
      continue;
    }
    ImageListing trial{listing.folder, listing.classes, {}, {}, listing.left_out};
    listing.test = labelled_images(trial, undoubled(listing.folder, test));
    if (listing.test.empty()) {
      leave_out(listing, test, fmt::format("in {}/, which has no labelled images", test));
    } else {
      chosen = test;
      listing.left_out = std::move(trial.left_out);
    }
  }
  Names splits = trains;
  splits.insert(splits.end(), tests.begin(), tests.end());
  const std::set<std::string> others = leave_out_beside(listing, splits);
  if (chosen.empty() && !others.empty()) {
    listing.class_doubts.push_back(
        fmt::format("the folders in {0}/ were taken as the classes. If {0}/ is itself a class, as {1}/ may "
                    "be, move all the class folders into a new folder train/",
                    trains.front(), printable(*others.begin())));
  }
  doubt_shared_subfolders(listing, train);
}

/// Food-101 and CUB-200 keep all their images in images/<class>/, and list the split beside it.
bool is_food101(const fs::path& folder) {
  return fs::exists(folder / "meta/train.txt") && fs::exists(folder / "meta/test.txt");
}
bool is_cub200(const fs::path& folder) {
  return fs::exists(folder / "train_test_split.txt") && fs::exists(folder / "images.txt");
}

bool has_split_lists(const fs::path& folder) {
  return !folders_called(folder, {"images"}).empty() && (is_food101(folder) || is_cub200(folder));
}

void list_by_split_lists(ImageListing& listing) {
  const fs::path& folder = listing.folder;
  Annotations splits(is_food101(folder) ? "meta/" : "train_test_split.txt");
  if (is_food101(folder)) {
    for (const std::string split : {"train", "test"}) {
      for (const auto& [image, nothing] : word_pairs(folder / "meta" / (split + ".txt")))
        splits.add(image, split);
    }
  } else {
    const std::multimap<std::string, std::string> trains = word_pairs(folder / "train_test_split.txt");
    for (const auto& [number, image] : word_pairs(folder / "images.txt")) {
      for (auto [line, end] = trains.equal_range(number); line != end; ++line)
        splits.add(image, line->second == "1" ? "train" : "test");
    }
  }
  const std::string images = folders_called(folder, {"images"}).front();
  listing.classes = subfolder_names(folder / images);
  for (LabelledImage& image : images_by_class(listing, images)) {
    if (const auto split = splits.take(listing, image.path.substr(images.size() + 1), image.path))
      (split == "train" ? listing.train : listing.test).push_back(std::move(image));
  }
  splits.finish(listing);
  leave_out_beside(listing, {images});
}

/// Classes alone, perhaps within the folder that an archive made around them.
void list_unsplit_classes(ImageListing& listing) {
  listing.classes = subfolder_names(listing.folder);
  listing.train = images_by_class(listing, "");
  if (listing.train.empty() || listing.train.front().label != listing.train.back().label) return;
  const fs::path inner = listing.folder / listing.classes[listing.train.front().label];
  if (subfolder_names(inner).empty()) return;
  listing = {inner};
  list_unsplit_classes(listing);
}

/// Takes evenly spaced images, so that each class gives its share and no seed matters.
void hold_out(ImageListing& listing, double fraction) {
  double seen = 0;
  for (LabelledImage& image : std::exchange(listing.train, {})) {
    const double before = std::floor(seen * fraction + 1e-9);
    (std::floor(++seen * fraction + 1e-9) > before ? listing.test : listing.train)
        .push_back(std::move(image));
  }
}

bool has_split_folders(const fs::path& folder, SplitNames accepted) {
  const Names trains = train_folders(folder, accepted);
  if (trains.empty()) return false;
  const bool has_test = !test_folders(folder, accepted).empty();
  const auto has_classes = [&] { return !subfolder_names(folder / trains.front()).empty(); };
  // A folder of classes may have one that is called train. Variants of the names need both signs.
  return accepted == SplitNames::usual ? has_test || has_classes() : has_test && has_classes();
}

}  // namespace

bool holds_image_folders(const fs::path& folder, SplitNames accepted) {
  return has_split_folders(folder, accepted) || has_split_lists(folder);
}

ImageListing list_image_folders(const fs::path& folder, const Config& config) {
  ImageListing listing{folder};
  if (has_split_folders(folder, SplitNames::usual) ||
      (!has_split_lists(folder) && has_split_folders(folder, SplitNames::with_variants))) {
    list_split_folders(listing, config.data.test_fraction.has_value());
  } else if (has_split_lists(folder)) {
    list_by_split_lists(listing);
  } else {
    list_unsplit_classes(listing);
    check_unsplit_classes(listing);
  }
  const std::string left_out = listing.left_out.empty() ? "" : ". " + describe_left_out(listing);
  if (listing.train.empty()) {
    throw InputError(
        "{}: holds no training images; expected train/<class>/ with JPEG, PNG, BMP, PPM, PGM, TIFF or WebP "
        "files{}",
        folder.string(), left_out);
  }
  if (const std::optional<double> fraction = config.data.test_fraction) {
    if (!listing.test.empty())
      throw config.error("data.test_fraction", "this dataset has its own test set; unset the key");
    hold_out(listing, *fraction);
    if (listing.test.empty())
      throw config.error("data.test_fraction",
                         fmt::format("holds out none of {} images; raise it", listing.train.size()));
  }
  if (listing.test.empty()) {
    throw InputError(
        "{}: has no labelled test images; put them in test/<class>/ or val/<class>/, or hold some training "
        "images out with --set data.test_fraction=0.1{}",
        folder.string(), left_out);
  }
  return listing;
}

}  // namespace lockstep
