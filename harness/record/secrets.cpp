#include "record/secrets.hpp"

#include <algorithm>
#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/uuid_io.hpp>

#include "core/names.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t digest_digits = 8;

constexpr auto harmless_words = std::to_array<std::string_view>(
    {"...",   "true",    "false", "yes",       "no",     "on",       "off",      "none",     "null",
     "auto",  "default", "cpu",   "cuda",      "gpu",    "gloo",     "nccl",     "mpi",      "fp64",
     "fp32",  "tf32",    "bf16",  "fp16",      "fp8",    "bfloat16", "float16",  "float32",  "sgd",
     "adam",  "adamw",   "lamb",  "rmsprop",   "cosine", "linear",   "constant", "ddp",      "fsdp",
     "fsdp2", "hsdp",    "full",  "selective", "steps",  "epoch",    "eager",    "inductor", "train"});

bool has_only(std::string_view text, std::string_view letters) {
  return text.find_first_not_of(letters) == std::string_view::npos;
}

bool is_digest(std::string_view text) {
  return text.size() == digest_digits + 1 && text.front() == '#' &&
         has_only(text.substr(1), "0123456789abcdef");
}

/// A longer one may be a PIN or an account's number.
bool is_short_number(std::string_view text) {
  constexpr std::size_t most_digits = 5;
  if (!parse_number(text)) return false;
  std::string digits(text.substr(0, text.find_first_of("eE")));
  std::erase_if(digits, [](char letter) { return letter < '0' || letter > '9'; });
  return digits.find_last_not_of('0') - digits.find_first_not_of('0') < most_digits;
}

bool is_harmless_value(std::string_view text) {
  const Names items = split(text, ',');
  return is_digest(text) || std::ranges::count(harmless_words, lower(text)) > 0 ||
         (items.size() <= 8 && std::ranges::all_of(items, is_short_number));
}

/// Short words in lower case, as in `optimizer.beta2`. A random text hardly ever looks so.
bool is_setting_name(std::string name) {
  constexpr std::size_t longest_word = 15;
  std::ranges::replace_if(name, [](char letter) { return letter == '.' || letter == '-'; }, '_');
  const Names words = split(name, '_');
  return !words.empty() && std::ranges::all_of(words, [](std::string_view word) {
    const std::size_t letters = std::min(word.find_first_not_of("abcdefghijklmnopqrstuvwxyz"), word.size());
    return letters <= longest_word && word.size() - letters <= 2 &&
           has_only(word.substr(letters), "0123456789");
  });
}

bool is_flag(std::string_view word) {
  constexpr std::size_t longest_short_flag = 3;
  return word.starts_with('-') &&
         (word.size() == 2 || ((word.starts_with("--") || word.size() <= longest_short_flag) &&
                               is_setting_name(std::string(word))));
}

/// The length of the "--lr=" or "optimizer.lr=" that begins the word, or 0. Base64 ends in "=" too.
std::size_t assigned_name_length(std::string_view word) {
  const std::size_t equals = word.find('=');
  if (equals == std::string_view::npos || has_only(word.substr(equals), "=")) return 0;
  return is_setting_name(std::string(word.substr(0, equals))) ? equals + 1 : 0;
}

std::string harmless_value(std::string_view text) {
  return is_harmless_value(text) ? std::string(text) : digest_of(text);
}

bool is_address(std::string_view text) { return text.find(":/") != std::string_view::npos; }

}  // namespace

std::string digest_of(std::string_view text) {
  const boost::uuids::name_generator_sha1 hash(boost::uuids::uuid{});
  return "#" + boost::uuids::to_string(hash(text.data(), text.size())).substr(0, digest_digits);
}

std::string without_secrets(std::string_view command_line) {
  Names kept;
  // Words in a row share one digest, or those of a passphrase could be guessed one by one.
  std::string name;
  Names hidden;
  const auto end_hidden = [&] {
    if (!hidden.empty()) kept.push_back(name + digest_of(join(hidden, " ")));
    hidden.clear();
  };
  for (const std::string& word : split(command_line, ' ')) {
    if (word.empty()) continue;
    const std::size_t named = assigned_name_length(word);
    // What follows a hidden word may be the rest of the same argument, unless it begins another setting.
    if (named > 0 || is_flag(word)) end_hidden();
    if (hidden.empty() && (is_flag(word) || is_harmless_value(word.substr(named)))) {
      kept.push_back(word);
      continue;
    }
    if (hidden.empty()) name = word.substr(0, named);
    hidden.push_back(word.substr(named));
  }
  end_hidden();
  return join(kept, " ");
}

Json value_without_secrets(const Json& value) {
  if (value.is_null() || value.is_boolean() || value.is_number_float()) return value;
  if (value.is_primitive())
    return is_harmless_value(as_text(value)) ? value : Json(digest_of(as_text(value)));
  Json kept = value;
  for (Json& part : kept) part = value_without_secrets(part);
  return kept;
}

std::string error_without_secrets(std::string_view error) {
  std::string text(error);
  // The value may hold quotes itself. After it comes at most a suggestion, which is ours.
  const std::size_t open = text.find(" '");
  const std::size_t close = text.rfind('\'', text.rfind("; did you mean '"));
  if (open != std::string::npos && !text.substr(0, open).ends_with("key")) {
    const std::size_t length =
        close != std::string::npos && close > open + 1 ? close - open - 2 : text.size();
    text.replace(open + 2, length, harmless_value(text.substr(open + 2, length)));
  }
  Names words = split(text, ' ');
  for (std::string& word : words) {
    if (is_address(word)) word = digest_of(word);
  }
  return join(words, " ");
}

void remove_secrets(Json& event) {
  if (member(member(event, "config"), "script.arguments").is_string()) {
    Json& arguments = event["config"]["script.arguments"];
    arguments = without_secrets(as_text(arguments));
  }
  if (const std::string error = text_at(event, "error"); error.starts_with("the script raised "))
    event["error"] = error.substr(0, error.find(": "));
}

void remove_secrets_from_case(Json& record) {
  const bool config_loaded = member(record, "settings").contains("task");
  bool has_address = false;
  if (member(record, "settings").is_object()) {
    for (const auto& [key, value] : record["settings"].items()) {
      const bool is_label = key == "tags" || key == "name" || key == "model";
      has_address = has_address || is_address(as_text(value));
      if (is_address(as_text(value)) || (!is_label && !config_loaded)) value = value_without_secrets(value);
    }
  }
  for (const char* repeated : {"model", "backend"}) {
    if (is_digest(text_at(member(record, "settings"), repeated)))
      record[repeated] = record["settings"][repeated];
  }
  if (member(record, "error").is_string() && (has_address || !config_loaded))
    record["error"] = error_without_secrets(text_at(record, "error"));
}

}  // namespace lockstep
