#include "analyzer/formats/exports.hpp"

#include <cctype>

namespace lockstep {

std::string path_part(std::string_view text) {
  constexpr std::size_t most_bytes = 120;
  std::size_t length = std::min(text.size(), most_bytes);
  // The cut must not fall inside a character of UTF-8, whose later bytes are 10xxxxxx.
  while (length > 0 && length < text.size() && (static_cast<unsigned char>(text[length]) & 0xc0U) == 0x80U)
    --length;
  std::string part(text.substr(0, length));
  for (char& c : part) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x80 && std::isalnum(byte) == 0 && c != '.' && c != '-' && c != '=') c = '_';
  }
  return part.empty() || part[0] == '.' ? "_" + part : part;
}

fs::path export_path(const Run& run, std::size_t runs, const fs::path& output, const std::string& extension,
                     const Files& files) {
  if (output.has_extension() && !fs::is_directory(output)) {
    if (runs == 1) return output;
    throw InputError("{} runs do not fit in one file; give --output a folder, or choose one with --where",
                     runs);
  }
  const std::string stem =
      path_part(run.backend.empty() ? fs::path(run.path).stem().string()
                                    : fmt::format("{}_{}-{}", run.model.empty() ? run.source : run.model,
                                                  run.backend, run.workers));
  fs::path path = output / (stem + extension);
  for (int number = 2; files.contains(path); ++number)
    path = output / fmt::format("{}_{}{}", stem, number, extension);
  return path;
}

void require_whole_training(const Run& run) {
  if (!run.has(Flaw::resharded)) return;
  throw InputError(
      "{}: was resumed with other workers or sharding and lacks the earlier training, but this format counts "
      "time from the first step; export a run that was not resharded",
      run.path);
}

Json warnings_to_json(const Run& run) {
  Json warnings = Json::object();
  for (const Warning& warning : run.warnings) warnings[warning.name] = warning.text;
  return warnings;
}

void add_warnings(Run& run, const Json& warnings) {
  if (!warnings.is_object()) return;
  for (const auto& [name, text] : warnings.items()) {
    const Flaw flaw = run.warnings.emplace_back(Warning::stored(name, as_text(text))).flaw;
    if (flaw == Flaw::incomplete || flaw == Flaw::failed) run.status = status_named(name);
  }
}

}  // namespace lockstep
