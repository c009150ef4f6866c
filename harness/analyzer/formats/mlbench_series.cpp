#include "analyzer/formats/mlbench_series.hpp"

#include <cmath>

#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// "0.045", "True", or "tensor(5.7644, device='cuda:0')".
std::optional<double> mlbench_number(std::string_view text) {
  if (text.starts_with("tensor(")) {
    text.remove_prefix(
        text.find_first_not_of('[', 7) == std::string_view::npos ? 7 : text.find_first_not_of('[', 7));
    text = text.substr(0, text.find_first_of(",)]"));
  }
  if (const std::optional<double> number = parse_number(trim(text))) return number;
  const std::string word = lower(text);
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  return word == "nan" || word == "inf" || word == "-inf" ? std::optional<double>(NAN) : std::nullopt;
}

/// Keeps each entry's value and builds no tree, since an archive has thousands of entries.
class ValueCollector : public nlohmann::json_sax<nlohmann::json> {
 public:
  std::vector<double> values;
  std::string problem;

  bool null() override { return take(std::nullopt); }
  bool boolean(bool value) override { return take(value ? 1 : 0); }
  bool number_integer(number_integer_t value) override { return take(static_cast<double>(value)); }
  bool number_unsigned(number_unsigned_t value) override { return take(static_cast<double>(value)); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return take(value); }
  bool string(string_t& text) override { return take(wanted_ ? mlbench_number(text) : std::nullopt); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool start_object(std::size_t /*size*/) override { return depth_ == 0 ? refuse("is not a list") : enter(); }
  bool end_array() override { return --depth_ >= 0; }
  bool end_object() override {
    return --depth_ != 1 || values.size() == ++entries_ ||
           refuse(fmt::format("entry {} has no value", entries_));
  }
  bool key(string_t& name) override {
    wanted_ = depth_ == 2 && name.size() == 5 && lower(name) == "value";
    return true;
  }
  bool parse_error(std::size_t at, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return refuse(fmt::format("is not valid JSON at byte {}", at));
  }

 private:
  bool enter() { return take(std::nullopt) && (++depth_ <= limits::nesting || refuse("nests too deeply")); }
  bool take(std::optional<double> value) {
    if (!std::exchange(wanted_, false)) return true;
    values.push_back(value.value_or(0));
    return value || refuse(fmt::format("the value of entry {} is not a number", values.size()));
  }
  bool refuse(std::string why) {
    problem = std::move(why);
    return false;
  }

  int depth_ = 0;
  std::size_t entries_ = 0;
  bool wanted_ = false;
};

}  // namespace

MlbenchSeries::MlbenchSeries(Members members) : members_(std::move(members)) {
  constexpr std::string_view prefix = "result_";
  constexpr std::string_view suffix = ".json";
  for (const std::string& name : members_.names()) {
    const std::size_t at = name.rfind(" @ ");
    if (!name.starts_with(prefix) || !name.ends_with(suffix) || at == std::string::npos || at < prefix.size())
      continue;
    const auto rank = parse_integer(name.substr(at + 3, name.size() - suffix.size() - at - 3));
    if (!rank || *rank < 0 || *rank >= limits::workers) continue;
    names_[name.substr(prefix.size(), at - prefix.size())][static_cast<int>(*rank)] = name;
    ranks_ = std::max(ranks_, static_cast<int>(*rank) + 1);
  }
}

Names MlbenchSeries::metrics() const {
  Names all;
  for (const auto& [metric, ranks] : names_) all.push_back(metric);
  return all;
}

std::vector<double> MlbenchSeries::values(const std::string& metric, int rank) const {
  if (!has(metric, rank)) return {};
  const std::string& name = names_.at(metric).at(rank);
  const std::string bytes = members_.read(name);
  ValueCollector collector;
  if (!nlohmann::json::sax_parse(bytes.starts_with("[\n") ? bytes : decode_text(bytes, members_.place(name)),
                                 &collector)) {
    throw InputError("{}: {}", members_.place(name), collector.problem);
  }
  return std::move(collector.values);
}

std::vector<double> MlbenchSeries::mean_over_ranks(const std::string& metric) const {
  if (!names_.contains(metric)) return {};
  const std::map<int, std::string>& ranks = names_.at(metric);
  std::vector<double> means;
  for (const auto& [rank, name] : ranks) {
    const std::vector<double> own = values(metric, rank);
    means.resize(rank == ranks.begin()->first ? own.size() : std::min(means.size(), own.size()));
    for (std::size_t at = 0; at < means.size(); ++at)
      means[at] += own[at] / static_cast<double>(ranks.size());
  }
  return means;
}

}  // namespace lockstep
