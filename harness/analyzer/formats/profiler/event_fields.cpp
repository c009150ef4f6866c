#include "analyzer/formats/profiler/event_fields.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep::profiler {
namespace {

using Element = std::optional<simdjson::dom::element>;

template <class Value>
std::optional<Value> value_of(const Element& element) {
  Value value{};
  return element && element->get(value) == simdjson::SUCCESS ? std::optional(value) : std::nullopt;
}

std::string_view text_of(const Element& element) { return value_of<std::string_view>(element).value_or(""); }

std::optional<double> number_of(const Element& element) {
  const std::optional<double> number = value_of<double>(element);
  return number || !element ? number : parse_number(text_of(element));
}

std::optional<std::int64_t> integer_of(const Element& element) {
  const std::optional<std::int64_t> number = value_of<std::int64_t>(element);
  return number || !element ? number : parse_integer(text_of(element));
}

Element argument(const EventFields& event, std::string_view key) {
  simdjson::dom::element value;
  return event.arguments && event.arguments->at_key(key).get(value) == simdjson::SUCCESS ? Element(value)
                                                                                         : std::nullopt;
}

Element item(const Element& list, std::size_t index) {
  simdjson::dom::element value;
  return list && list->at(index).get(value) == simdjson::SUCCESS ? Element(value) : std::nullopt;
}

std::optional<double> sound_count(std::optional<double> count) {
  constexpr double most_elements = 1e15;
  return count >= 0 && count <= most_elements ? count : std::nullopt;
}

/// Of a shape such as [8, 4], or of a list of shapes.
std::optional<double> elements_in(const Element& shape, bool may_be_list = true) {
  const std::optional<simdjson::dom::array> sizes = value_of<simdjson::dom::array>(shape);
  if (!sizes) return std::nullopt;
  const bool is_list = may_be_list && value_of<simdjson::dom::array>(item(shape, 0));
  double count = is_list ? 0 : 1;
  for (const simdjson::dom::element size : *sizes) {
    const std::optional<double> part = is_list ? elements_in(size, false) : value_of<double>(size);
    if (!part) return std::nullopt;
    count = is_list ? count + *part : count * *part;
  }
  return sound_count(count);
}

void add_shapes(const EventFields& event, HostEvent kind, CollectiveFacts& facts) {
  const Element shapes =
      argument(event, "Input Dims") ? argument(event, "Input Dims") : argument(event, "Input dims");
  const Element types = argument(event, "Input type");
  // Only for a single tensor is the type known, and an empty shape sure to mean one element.
  facts.bytes_per_element = element_bytes(text_of(item(types, 0)));
  if (!facts.bytes_per_element) return;
  if (kind == HostEvent::collective_call) {
    // The calls that take single tensors take the output and then the input.
    if (!element_bytes(text_of(item(types, 1)))) return;
    facts.output_elements = elements_in(item(shapes, 0));
    facts.input_elements = elements_in(item(shapes, 1));
    return;
  }
  // A coalesced collective has several.
  for (std::size_t at = 0; at < limits::schema_items && element_bytes(text_of(item(types, at))); ++at) {
    if (const std::optional<double> count = elements_in(item(shapes, at)))
      facts.input_elements = facts.input_elements.value_or(0) + *count;
  }
}

}  // namespace

EventFields::EventFields(simdjson::dom::object event) {
  for (const auto [key, value] : event) {
    if (key == "ph") {
      type = text_of(value);
      if (type != "X") return;
    } else if (key == "cat") {
      category = text_of(value);
    } else if (key == "name") {
      name = text_of(value);
    } else if (key == "ts") {
      start = number_of(value);
    } else if (key == "dur") {
      duration = number_of(value);
    } else if (key == "pid") {
      process = integer_of(value).value_or(0);
      process_name = text_of(value);
    } else if (key == "tid") {
      const std::optional<std::int64_t> number = integer_of(value);
      thread = number ? static_cast<std::uint64_t>(*number) : std::hash<std::string_view>()(text_of(value));
    } else if (key == "args") {
      arguments = value_of<simdjson::dom::object>(value);
    }
  }
}

std::optional<std::int64_t> EventFields::integer_argument(std::string_view key) const {
  return integer_of(argument(*this, key));
}

CollectiveFacts EventFields::collective_facts(HostEvent kind) const {
  constexpr std::size_t longest_group_name = 128;
  const bool names_itself = kind == HostEvent::collective_call || kind == HostEvent::collective_work;
  const std::string_view what = names_itself ? name : text_of(argument(*this, "Collective name"));
  CollectiveFacts facts{.op = collective_named(what),
                        .is_barrier = what.find("barrier") != std::string_view::npos,
                        .group_name = std::string(
                            text_of(argument(*this, "Process Group Name")).substr(0, longest_group_name))};
  if (const auto size = integer_argument("Group size"); size > 0 && size <= limits::workers)
    facts.group_size = static_cast<int>(*size);
  const bool sends = what.ends_with("send");
  if (sends || what.ends_with("recv") || what.ends_with("recv_")) {
    const auto as_rank = [](std::optional<std::int64_t> rank) {
      return rank >= 0 && rank < limits::workers ? std::optional(static_cast<int>(rank.value_or(0)))
                                                 : std::nullopt;
    };
    facts.direction = sends ? CollectiveFacts::Direction::send : CollectiveFacts::Direction::receive;
    facts.peer = as_rank(integer_argument(sends ? "Dst Rank" : "Src Rank"));
    if (kind == HostEvent::collective_call)
      facts.peer_in_group = as_rank(integer_of(item(argument(*this, "Concrete Inputs"), 2)));
  }
  if (argument(*this, "In msg nelems")) {
    facts.input_elements = sound_count(number_of(argument(*this, "In msg nelems")));
    facts.output_elements = sound_count(number_of(argument(*this, "Out msg nelems")));
    facts.bytes_per_element = element_bytes(text_of(argument(*this, "dtype")));
  } else if (names_itself) {
    add_shapes(*this, kind, facts);
  }
  return facts;
}

std::vector<std::int64_t> EventFields::input_shape(std::size_t input) const {
  constexpr std::size_t most_dimensions = 8;
  const Element sizes = item(argument(*this, "Input Dims"), input);
  std::vector<std::int64_t> shape;
  for (std::int64_t size = 0; shape.size() < most_dimensions; shape.push_back(size)) {
    const Element each = item(sizes, shape.size());
    if (!each || each->get(size) != simdjson::SUCCESS) break;
  }
  return shape;
}

std::optional<double> EventFields::input_bytes(std::size_t input) const {
  const std::optional<double> elements = elements_in(item(argument(*this, "Input Dims"), input));
  const std::optional<double> each = element_bytes(text_of(item(argument(*this, "Input type"), input)));
  return elements && each ? std::optional(*elements * *each) : std::nullopt;
}

std::vector<int> EventFields::group_ranks() const {
  const std::int64_t size = integer_argument("Group size").value_or(0);
  if (size < 1 || size > limits::workers) return {};
  const auto is_rank = [](std::optional<std::int64_t> rank) { return rank >= 0 && rank < limits::workers; };
  std::vector<int> ranks;
  // A long list is shortened, as in "[0, 1, 2, ..., 127]".
  if (const std::string_view list = text_of(argument(*this, "Process Group Ranks")); list.size() > 2) {
    for (const std::string& word : split(list.substr(1, list.size() - 2), ',')) {
      if (const auto rank = parse_integer(word); is_rank(rank)) ranks.push_back(static_cast<int>(*rank));
    }
    if (std::ssize(ranks) == size) return ranks;
  }
  ranks.clear();
  const std::optional<std::int64_t> first = integer_argument("Global rank start");
  const std::optional<std::int64_t> stride = integer_argument("Global rank stride");
  if (!is_rank(first) || !is_rank(stride) || stride == 0 || !is_rank(*first + (size - 1) * *stride))
    return {};
  for (std::int64_t at = 0; at < size; ++at) ranks.push_back(static_cast<int>(*first + at * *stride));
  return ranks;
}

}  // namespace lockstep::profiler
