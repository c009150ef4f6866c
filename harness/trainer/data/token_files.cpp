// A folder of token files: which are for training and for testing, and each kind as one stream.

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <set>

#include "core/checksum.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/unpickler.hpp"
#include "trainer/data/token_shard.hpp"
#include "trainer/data/tokens.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t gpt2_vocabulary = 50'257;

/// Its shards, end to end.
class ShardedTokens : public TokenStream {
 public:
  ShardedTokens(const std::vector<fs::path>& files, std::int64_t vocabulary) {
    for (const fs::path& file : files) shards.emplace_back(file, vocabulary);
  }

  void settle_widths(std::optional<std::size_t> usual) {
    for (TokenShard& shard : shards) {
      shard.settle_width(usual);
      starts_.push_back(starts_.back() + shard.size());
    }
  }

  std::int64_t size() const override { return starts_.back(); }

  void read(std::int64_t first, std::span<std::int64_t> tokens) const override {
    while (!tokens.empty()) {
      const std::size_t shard = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
      const std::int64_t count = std::min(std::ssize(tokens), starts_.at(shard + 1) - first);
      shards[shard].read(first - starts_[shard], tokens.first(count));
      first += count;
      tokens = tokens.subspan(count);
    }
  }

  std::deque<TokenShard> shards;

 private:
  std::vector<std::int64_t> starts_ = {0};
};

enum class TokenSplit : std::uint8_t { train, validation, test, unknown };

/// By the last word that names one, as in "fineweb_train_000001.bin".
TokenSplit split_named_in(std::string name) {
  static const std::map<std::string, TokenSplit> words = {{"train", TokenSplit::train},
                                                          {"training", TokenSplit::train},
                                                          {"val", TokenSplit::validation},
                                                          {"valid", TokenSplit::validation},
                                                          {"validation", TokenSplit::validation},
                                                          {"dev", TokenSplit::validation},
                                                          {"test", TokenSplit::test}};
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalpha(letter) == 0; }, ' ');
  TokenSplit found = TokenSplit::unknown;
  for (const std::string& word : split(lower(name), ' ')) {
    if (words.contains(word)) found = words.at(word);
  }
  return found;
}

/// The files for training, and those for validation or else for testing, each in the order of their numbers.
std::array<std::vector<fs::path>, 2> token_files_in(const fs::path& folder) {
  std::map<TokenSplit, std::vector<fs::path>> files;
  std::set<fs::path> stems;
  const auto add = [&](const fs::path& file, TokenSplit split) {
    // Saved weights and Trainer's arguments are .bin files too.
    if ((file.extension() != ".bin" && file.extension() != ".npy") || file.stem() == "training_args" ||
        file.stem().string().starts_with("pytorch_model"))
      return;
    if (split == TokenSplit::unknown)
      throw InputError(
          "{}: its name has neither train nor val in it; rename it, or move it out of the folder",
          file.string());
    if (!stems.insert(fs::path(file).replace_extension()).second)
      throw InputError("{}: is there both as .bin and as .npy; keep one", file.string());
    files[split].push_back(file);
  };
  for (const fs::path& entry : list_folder(folder)) {
    const TokenSplit split = split_named_in(entry.stem());
    if (!fs::is_directory(entry)) {
      add(entry, split);
    } else if (split != TokenSplit::unknown) {
      for (const fs::path& file : list_folder(entry)) add(file, split);
    }
  }
  std::array both = {
      files[TokenSplit::train],
      files[files.contains(TokenSplit::validation) ? TokenSplit::validation : TokenSplit::test]};
  for (std::vector<fs::path>& each : both) {
    if (each.empty()) {
      throw InputError(
          "{}: has no file {}; a language model trains on a folder with train.bin and val.bin, or with "
          "shards such as "
          "train_001.npy, or on a text file that is named itself",
          folder.string(), &each == both.data() ? "train.bin" : "val.bin");
    }
    std::ranges::sort(each, [](const fs::path& one, const fs::path& other) {
      return strverscmp(one.c_str(), other.c_str()) < 0;
    });
  }
  return both;
}

/// nanoGPT leaves a pickled dictionary beside the tokens of a character-level dataset.
std::optional<std::int64_t> vocabulary_in_meta_file(const fs::path& folder) {
  const fs::path file = folder / "meta.pkl";
  if (!fs::is_regular_file(file)) return std::nullopt;
  const std::string bytes = read_file(file, 16 * limits::mebibyte);
  try {
    PickledValues storage;
    const Pickled& meta = unpickle(bytes, file.string(), {"a pickle"}, storage);
    for (std::size_t key = 0; meta.kind == Pickled::Kind::dict && key < meta.items.size(); key += 2) {
      const std::int64_t size = meta[key + 1].number;
      if (meta[key].text == "vocab_size" && size >= 2 && size <= 1'048'576) return size;
    }
  } catch (const InputError&) {
    throw InputError(
        "{}: is damaged, or holds more than plain values, so its vocab_size cannot be read; set "
        "transformer.vocabulary",
        file.string());
  }
  return std::nullopt;
}

}  // namespace

Corpus open_token_files(const fs::path& folder, std::optional<std::int64_t> vocabulary) {
  const auto [train_files, test_files] = token_files_in(folder);
  if (!vocabulary) vocabulary = vocabulary_in_meta_file(folder).value_or(gpt2_vocabulary);
  auto train = std::make_unique<ShardedTokens>(train_files, *vocabulary);
  auto test = std::make_unique<ShardedTokens>(test_files, *vocabulary);
  std::vector<const TokenShard*> shards;
  for (const auto* stream : {train.get(), test.get()}) {
    for (const TokenShard& shard : stream->shards) shards.push_back(&shard);
  }
  std::set<std::optional<std::size_t>> widths;
  for (const TokenShard* shard : shards) widths.insert(shard->evident_width());
  widths.erase(std::nullopt);
  if (widths.empty() && *vocabulary <= 65'536) widths.insert(2);
  for (auto* stream : {train.get(), test.get()})
    stream->settle_widths(widths.size() == 1 ? *widths.begin() : std::nullopt);

  Corpus corpus{.kind = CorpusKind::token_files, .name = "tokens", .vocabulary = *vocabulary};
  std::uint32_t sampled = 0;
  for (const TokenShard* shard : shards) sampled = shard->sampled_checksum(sampled);
  corpus.id = fmt::format("{}+{}-{:08x}", train->size(), test->size(), sampled);
  if (std::ranges::any_of(shards, &TokenShard::is_large)) {
    // To read more would hold up a run's start for many minutes.
    constexpr std::int64_t most_tokens_to_read = 12'000'000'000;
    const bool reads_all = train->size() + test->size() <= most_tokens_to_read;
    std::vector<std::uint32_t> whole;
    std::ranges::transform(shards, std::back_inserter(whole),
                           reads_all ? &TokenShard::whole_checksum : &TokenShard::time_checksum);
    corpus.checksum = fmt::format("{:08x}", crc32_of(whole));
  }
  corpus.train = std::move(train);
  corpus.test = std::move(test);
  return corpus;
}

}  // namespace lockstep
