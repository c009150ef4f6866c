#include "core/hostlist.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::size_t most_host_digits = 9;

bool is_host_number(std::string_view text) {
  return !text.empty() && text.size() <= most_host_digits &&
         text.find_first_not_of(decimal_digits) == std::string_view::npos;
}

bool is_ip_address(const std::string& host) {
  return host.find_first_not_of("0123456789.") == std::string::npos;
}

/// "010" after "009".
std::string next_host_number(const std::string& number) {
  return fmt::format("{:0{}}", std::stoll(number) + 1, number.size());
}

/// "001-004,007"
std::string number_ranges(Names numbers) {
  std::ranges::stable_sort(numbers, {}, &std::string::size);
  Names ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == next_host_number(numbers[last])) ++last;
    ranges.push_back(first == last ? numbers[first] : numbers[first] + "-" + numbers[last]);
  }
  return join(ranges, ",");
}

void check_host_count(std::size_t count, std::string_view place) {
  if (std::cmp_greater(count, limits::workers))
    throw InputError("{}: lists more than {} hosts", place, limits::workers);
}

/// Each of `starts` with each number of a bracket's content after it.
Names with_numbers(const Names& starts, std::string_view ranges, std::string_view place) {
  Names longer;
  for (const std::string& start : starts) {
    for (const std::string& range : split(ranges, ',')) {
      const Names ends = split(range, '-');
      if (ends.empty() || ends.size() > 2 || !std::ranges::all_of(ends, is_host_number) ||
          std::stoll(ends.front()) > std::stoll(ends.back()))
        throw InputError("{}: '{}' is no range of numbers, such as 01-16", place, printable(range));
      for (std::string number = ends.front(); std::stoll(number) <= std::stoll(ends.back());
           number = next_host_number(number)) {
        longer.push_back(start + number);
        check_host_count(longer.size(), place);
      }
    }
  }
  return longer;
}

bool is_any_address(const std::string& word) {
  return is_ip_address(word) || std::ranges::count(word, ':') > 1;
}

/// The loopback and multicast lines that every /etc/hosts begins with.
bool is_address_of_no_host(const std::string& address) {
  return address.starts_with("127.") || address == "::1" || address.starts_with("fe00:") ||
         address.starts_with("ff0");
}

}  // namespace

bool NaturalOrder::operator()(const std::string& one, const std::string& other) const {
  return strverscmp(one.c_str(), other.c_str()) < 0;
}

std::string compress_hostlist(const Names& hosts) {
  std::map<std::string, Names, NaturalOrder> numbers_by_prefix;
  for (const std::string& host : std::set(hosts.begin(), hosts.end())) {
    const std::size_t start = host.find_last_not_of(decimal_digits) + 1;
    const bool is_numbered = is_host_number(host.substr(start));
    numbers_by_prefix[is_numbered ? host.substr(0, start) : host].push_back(is_numbered ? host.substr(start)
                                                                                        : "");
  }
  Names parts;
  for (auto& [prefix, numbers] : numbers_by_prefix) {
    if (std::erase(numbers, "") > 0) parts.push_back(prefix);
    if (numbers.size() == 1) parts.push_back(prefix + numbers.front());
    if (numbers.size() > 1) parts.push_back(fmt::format("{}[{}]", prefix, number_ranges(numbers)));
  }
  return join(parts, ",");
}

Names expand_hostlist(std::string_view list, std::string_view place) {
  Names hosts;
  Names unfinished = {""};
  for (bool more = true; more;) {
    const std::size_t mark = list.find_first_of("[],");
    for (std::string& host : unfinished) host += list.substr(0, mark);
    more = mark != std::string_view::npos;
    if (!more || list[mark] == ',') {
      std::ranges::move(std::exchange(unfinished, {""}), std::back_inserter(hosts));
      check_host_count(hosts.size(), place);
      list.remove_prefix(more ? mark + 1 : 0);
      continue;
    }
    const std::size_t end = list.find(']', mark);
    if (end == std::string_view::npos || end <= mark + 1)
      throw InputError("{}: has a bracket without its partner, or with nothing in it", place);
    unfinished = with_numbers(unfinished, list.substr(mark + 1, end - mark - 1), place);
    list.remove_prefix(end + 1);
  }
  std::erase(hosts, "");
  return hosts;
}

Names hosts_in_file(std::string_view text, std::string_view place) {
  std::set<std::string, NaturalOrder> hosts;
  int number = 0;
  for (std::string line : split(text, '\n')) {
    const std::string line_place = fmt::format("{}:{}", place, ++number);
    std::ranges::replace(line, '\t', ' ');
    Names words = split(line.substr(0, line.find('#')), ' ');
    std::erase_if(words, [](const std::string& word) {
      return word.empty() || word.find('=') != std::string::npos || is_host_number(word);
    });
    if (words.size() > 1 && is_any_address(words[0]) && !is_any_address(words[1])) {
      if (is_address_of_no_host(words[0])) continue;
      words = {words[1]};
    }
    for (const std::string& word : words) {
      if (word == "NODELIST" || word == "HOSTNAMES")
        throw InputError("{}: this is a table of sinfo's; give the names alone, from `sinfo -h -o %N`",
                         line_place);
      for (const std::string& host : expand_hostlist(word.substr(word.find('@') + 1), line_place))
        hosts.insert(host.substr(0, host.find(':')));
      check_host_count(hosts.size(), place);
    }
  }
  return {hosts.begin(), hosts.end()};
}

std::string without_domain(const std::string& host) {
  return is_ip_address(host) ? host : host.substr(0, host.find('.'));
}

}  // namespace lockstep
