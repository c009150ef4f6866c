#include "analyzer/formats/profiler/events.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "analyzer/formats/profiler/event_fields.hpp"
#include "analyzer/formats/profiler/event_stream.hpp"
#include "analyzer/formats/profiler/trace_limits.hpp"
#include "core/checksum.hpp"
#include "core/text.hpp"

namespace lockstep::profiler {
namespace {

/// Lets a map with strings for keys be searched without making one.
struct NameHash : std::hash<std::string_view> {
  using is_transparent = void;
};

Period spanning(std::optional<Period> one, Period other) {
  return one ? Period{std::min(one->start, other.start), std::max(one->end, other.end)} : other;
}

class EventCollector {
 public:
  explicit EventCollector(std::string place) : place_(std::move(place)) {}

  void add(const EventFields& event) {
    if (event.type != "X") return;
    if (event.category != category_text_) {
      category_text_ = event.category;
      category_ = category_named(event.category);
    }
    // The profiler of releases before 1.8 wrote no categories.
    const Category category = event.process_name == "CPU functions" ? Category::host : category_;
    if (category == Category::ignored) return;
    const std::optional<Period> time = time_of(event, category);
    if (!time) {
      ++events_.badly_timed;
      return;
    }
    events_.extent = events_.count++ == 0 ? *time : spanning(events_.extent, *time);
    if (category != Category::kernel && category != Category::memory)
      host_extent_ = spanning(host_extent_, *time);
    if (category == Category::python) ++events_.python_calls;
    if (category == Category::host) add_host_event(event, *time);
    if (category == Category::runtime) add_runtime_call(event, *time);
    if (category == Category::kernel || category == Category::memory) add_gpu_event(event, *time, category);
  }

  TraceEvents finish(Json members) && {
    events_.members = std::move(members);
    events_.work.finish();
    const auto outer_first = [](const auto& event) { return std::pair(event.time.start, -event.time.end); };
    for (auto& [id, thread] : events_.threads) std::ranges::stable_sort(thread.markers, {}, outer_first);
    std::ranges::stable_sort(events_.collectives, {}, outer_first);
    if (!std::ranges::is_sorted(events_.launches, {}, &Launch::correlation))
      std::ranges::sort(events_.launches, {}, &Launch::correlation);
    remove_gpu_events(impossible_gpu_events(events_, host_extent_));
    if (!events_.gpu.empty())
      std::ranges::copy(launches_without_kernel(events_), std::back_inserter(events_.lost_kernels));
    std::ranges::sort(events_.lost_kernels);
    return std::move(events_);
  }

 private:
  /// `places` are in order.
  void remove_gpu_events(const std::vector<std::size_t>& places) {
    if (places.empty()) return;
    events_.badly_timed += places.size();
    std::deque<GpuEvent> kept;
    std::set<std::pair<std::int64_t, double>> removed;
    std::optional<Period> extent = host_extent_;
    for (KernelTotals& totals : events_.kernels) totals.calls = totals.seconds = 0;
    for (std::size_t at = 0; at < events_.gpu.size(); ++at) {
      const GpuEvent& event = events_.gpu[at];
      if (std::ranges::binary_search(places, at)) {
        removed.emplace(event.correlation, event.time.start);
        if (!events_.launch_time(event.correlation)) events_.lost_kernels.push_back(event.time.start);
        continue;
      }
      extent = spanning(extent, kept.emplace_back(event).time);
      if (event.work == GpuWork::memory) continue;
      events_.kernels[kernel_of_event_[at]].calls += 1;
      events_.kernels[kernel_of_event_[at]].seconds += event.time.length() / 1e6;
    }
    events_.gpu = std::move(kept);
    events_.extent = extent.value_or(events_.extent);
    std::erase_if(events_.kernels, [](const KernelTotals& totals) { return totals.calls == 0; });
    std::erase_if(events_.communication_kernels, [&](const CommunicationKernel& kernel) {
      return removed.contains({kernel.correlation, kernel.time.start});
    });
  }

  std::optional<Period> time_of(const EventFields& event, Category category) const {
    if (!event.start || !event.duration || *event.duration < 0 ||
        std::abs(*event.start) + *event.duration > limits::trace_time_us)
      return std::nullopt;
    // CUPTI gives a start of 0 to what it failed to time, which would stretch the trace over decades.
    constexpr double far_from_zero_us = 1e11;
    if (*event.start == 0 && category != Category::host && events_.extent.start > far_from_zero_us)
      return std::nullopt;
    return Period{*event.start, *event.start + *event.duration};
  }

  /// Counts what is held in memory, in units of a small event.
  void keep(std::size_t units = 1) {
    kept_ += units;
    if (kept_ > limits::trace_kept_events) {
      throw InputError("{}: has more than {} kernels, launches and outermost operators; profile fewer steps",
                       place_, limits::trace_kept_events);
    }
  }

  void add_host_event(const EventFields& event, Period time) {
    events_.work.add_operator(event);
    const HostEvent kind = host_event_named(event.name);
    if (kind == HostEvent::other) return;
    if (kind >= HostEvent::collective_call && kind <= HostEvent::collective_wait) {
      keep(units_of_collective);
      events_.collectives.push_back(
          {time, kind, only_launches(event.name), facts_of(event, kind), event.thread});
      return;
    }
    const auto [entry, is_new] = events_.threads.try_emplace(event.thread, HostThread{event.process});
    if (is_new) keep(units_of_collective);
    HostThread& thread = entry->second;
    if (event.name.starts_with("FSDP::") || event.name.starts_with("FullySharded")) events_.is_sharded = true;
    if (event.name == "DistributedDataParallel.forward") events_.is_replicated = true;
    if (kind == HostEvent::work) {
      if (!thread.work.empty() && time.start >= thread.work.back().start &&
          time.end <= thread.work.back().end)
        return;
      keep();
      thread.work.push_back(time);
      return;
    }
    keep();
    Marker& marker = thread.markers.emplace_back(Marker{time, kind});
    const std::string_view after_hash = event.name.substr(event.name.find('#') + 1);
    if (kind == HostEvent::backward) marker.number = event.integer_argument("Sequence number").value_or(-1);
    if (kind == HostEvent::optimizer && events_.optimizer.empty() && event.name.starts_with("Optimizer."))
      events_.optimizer = after_hash.substr(0, std::min(after_hash.find('.'), limits::trace_name_bytes));
    if (kind != HostEvent::step) return;
    constexpr std::int64_t greatest_step = 1'000'000'000'000;
    marker.number = parse_integer(after_hash).value_or(-1);
    if (marker.number < 0 || marker.number > greatest_step) thread.markers.pop_back();
  }

  void add_runtime_call(const EventFields& event, Period time) {
    keep();
    if (const std::optional<std::int64_t> correlation = event.integer_argument("correlation"))
      events_.launches.push_back({*correlation, time.start, starts_kernel(event.name)});
    // A launch takes some microseconds, unless the queue is full and it has to wait for a place.
    constexpr double held_launch_us = 200;
    if (may_wait_for_gpu(event.name) ||
        (time.length() > held_launch_us && event.name.find("LaunchKernel") != std::string_view::npos))
      events_.waits_for_gpu.push_back(time);
  }

  void add_gpu_event(const EventFields& event, Period time, Category category) {
    keep();
    const std::int64_t correlation = event.integer_argument("correlation").value_or(-1);
    if (!events_.device) events_.device = event.integer_argument("device").value_or(event.process);
    GpuWork work = GpuWork::memory;
    kernel_of_event_.emplace_back();
    if (category == Category::kernel) {
      KernelTotals& totals = totals_of(event.name);
      kernel_of_event_.back() = static_cast<std::uint32_t>(&totals - events_.kernels.data());
      if (totals.calls == 0 && !totals.communicates) events_.work.add_kernel(totals.name);
      totals.calls += 1;
      totals.seconds += *event.duration / 1e6;
      work = totals.communicates ? GpuWork::communication : GpuWork::compute;
    }
    constexpr std::uint64_t streams_of_a_device = 1 << 20;
    const auto stream = static_cast<std::uint64_t>(event.process) * streams_of_a_device + event.thread;
    events_.gpu.push_back({time, correlation, static_cast<std::uint32_t>(stream), work});
    if (work != GpuWork::communication) return;
    keep(units_of_collective);
    events_.communication_kernels.push_back(
        {time, correlation, collective_named(event.name), facts_of(event, HostEvent::collective_note)});
  }

  KernelTotals& totals_of(std::string_view name) {
    std::string shortened;
    if (name.size() > limits::trace_name_bytes)
      name = shortened =
          fmt::format("{}... {:08x}", name.substr(0, limits::trace_name_bytes), crc32_of(name));
    if (const auto known = kernel_places_.find(name); known != kernel_places_.end())
      return events_.kernels[known->second];
    if (events_.kernels.size() == limits::trace_kernel_names)
      throw InputError("{}: names more than {} different kernels", place_, limits::trace_kernel_names);
    kernel_places_.emplace(name, events_.kernels.size());
    return events_.kernels.emplace_back(KernelTotals{std::string(name), is_communication_kernel(name)});
  }

  CollectiveFacts facts_of(const EventFields& event, HostEvent kind) {
    CollectiveFacts facts = event.collective_facts(kind);
    if (facts.group_name.empty()) return facts;
    std::vector<int>& ranks = events_.group_ranks[facts.group_name];
    if (events_.group_ranks.size() > limits::schema_items)
      throw InputError("{}: names more than {} process groups", place_, limits::schema_items);
    if (ranks.empty()) ranks = event.group_ranks();
    return facts;
  }

  static constexpr std::size_t units_of_collective = 5;

  std::string place_;
  TraceEvents events_;
  std::size_t kept_ = 0;
  std::optional<Period> host_extent_;
  std::deque<std::uint32_t> kernel_of_event_;  ///< For each GPU event, its place among the kernels.
  std::unordered_map<std::string, std::size_t, NameHash, std::equal_to<>> kernel_places_;
  std::string category_text_;  ///< The last event's, which the next one most often shares.
  Category category_ = Category::ignored;
};

}  // namespace

void CollectiveFacts::complete_from(const CollectiveFacts& other) {
  if (!op) op = other.op;
  is_barrier = is_barrier || other.is_barrier;
  if (!input_elements) input_elements = other.input_elements;
  if (!output_elements) output_elements = other.output_elements;
  if (!bytes_per_element) bytes_per_element = other.bytes_per_element;
  if (!group_size) group_size = other.group_size;
  if (group_name.empty()) group_name = other.group_name;
  if (direction == Direction::none) direction = other.direction;
  if (!peer) peer = other.peer;
  if (!peer_in_group) peer_in_group = other.peer_in_group;
}

std::optional<double> TraceEvents::launch_time(std::int64_t correlation) const {
  const auto found = std::ranges::lower_bound(launches, correlation, {}, &Launch::correlation);
  return found != launches.end() && found->correlation == correlation ? std::optional(found->time)
                                                                      : std::nullopt;
}

std::optional<TraceEvents> read_trace_events(const fs::path& path) {
  if (!looks_like_profiler_trace(path)) return std::nullopt;
  EventCollector collector(path);
  std::optional<Json> members =
      stream_events(path, [&](simdjson::dom::object event) { collector.add(EventFields(event)); });
  if (!members) return std::nullopt;
  TraceEvents events = std::move(collector).finish(std::move(*members));
  if (events.count == 0) {
    throw InputError(
        "{}: the trace has no timed operator, annotation or kernel; check that the profiler's schedule "
        "reaches its active steps",
        path.string());
  }
  return events;
}

}  // namespace lockstep::profiler
