#include "sweep/case_inputs.hpp"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include "core/checksum.hpp"

namespace lockstep {
namespace {

constexpr std::array input_keys = {"model", "data.path", "initial_weights", "rehearse.from",
                                   "rehearse.model"};

/// Hidden files count, since the harness reads an image such as `.a.png`. Hidden folders, and the files in
/// which macOS keeps its metadata, do not.
std::vector<fs::path> readable_entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code ignored;  // The harness says so if it needs a folder that cannot be listed.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    const bool is_metadata = name.starts_with("._") || name == ".DS_Store";
    if (entry.is_directory(ignored) ? !is_litter(name) : !is_metadata) entries.push_back(entry.path());
  }
  std::ranges::sort(entries);
  return entries;
}

class InputFiles {
 public:
  InputFiles(const fs::path& root, const fs::path& case_folder) {
    std::error_code ignored;
    fs::path above;
    for (const fs::path& part : fs::weakly_canonical(fs::absolute(case_folder), ignored))
      seen_.insert(above /= part);
    seen_.erase(fs::weakly_canonical(fs::absolute(root), ignored));
    add(root);
  }

  std::vector<fs::path> files;  ///< In the order of their names.

 private:
  void add(const fs::path& path) {
    std::error_code ignored;
    if (fs::is_regular_file(path, ignored)) files.push_back(path);
    if (!fs::is_directory(path, ignored) || !seen_.insert(fs::canonical(path, ignored)).second) return;
    for (const fs::path& entry : readable_entries(path)) add(entry);
  }

  std::set<fs::path>
      seen_;  ///< Folders not to enter: those of the results, and those that a link leads back to.
};

/// Names count too, since an image's folder is its label.
std::string checksum_of(const fs::path& root, const fs::path& case_folder) {
  std::uint32_t checksum = 0;
  std::uint64_t bytes = 0;
  std::vector<char> piece(std::size_t{1} << 20U);
  for (const fs::path& file : InputFiles(root, case_folder).files) {
    checksum = crc32_of(file.lexically_relative(root).string(), checksum);
    std::ifstream input(file, std::ios::binary);
    while (input.read(piece.data(), std::ssize(piece)).gcount() > 0) {
      const auto count = static_cast<std::size_t>(input.gcount());
      checksum = crc32_of(std::span(piece).first(count), checksum);
      bytes += count;
    }
  }
  return fmt::format("{}-{:08x}", bytes, checksum);
}

}  // namespace

Json input_checksums(const Json& settings, const fs::path& case_folder) {
  static std::map<fs::path, std::string> known;
  Json checksums = Json::object();
  for (const std::string key : input_keys) {
    const fs::path path = text_at(settings, key);
    std::error_code ignored;
    // A folder may well have the name of a built-in model.
    if (!fs::is_regular_file(path, ignored) && (key == "model" || !fs::is_directory(path, ignored))) continue;
    if (!known.contains(path)) known[path] = checksum_of(path, case_folder);
    checksums[key] = known[path];
  }
  return checksums;
}

std::string file_checksum(const fs::path& file) { return checksum_of(file, file.parent_path()); }

Names unseen_inputs(const Json& settings, const fs::path& case_folder) {
  const Json seen = input_checksums(settings, case_folder);
  Names unseen;
  for (const std::string key : input_keys) {
    const fs::path path = text_at(settings, key);
    if (!seen.contains(key) &&
        (key == "model" ? path.has_parent_path() || path.extension() == ".pt" : !path.empty()))
      unseen.push_back(key);
  }
  return unseen;
}

Names changed_inputs(const Json& record, const Json& settings, const fs::path& case_folder) {
  const Json now = input_checksums(settings, case_folder);
  Names changed;
  for (const char* key : input_keys) {
    if (member(member(record, "inputs"), key) != member(now, key)) changed.emplace_back(key);
  }
  return changed;
}

}  // namespace lockstep
