#include "catalog/gpus.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/text.hpp"

namespace lockstep {
namespace {

GpuSpec spec_of(const Json& entry, Names names, const std::string& place) {
  const auto figure = [&](const Json& object, const std::string& key) {
    const std::optional<double> value = number_at(object, key);
    if (object.contains(key) && !(value >= 0.01 && value <= 1e6))
      throw InputError("{}: {} is not a number from 0.01 to 1,000,000", place, printable(key));
    return value;
  };
  const auto count = [&](const char* key) -> std::optional<int> {
    const std::optional<double> value = figure(entry, key);
    if (value && *value != std::floor(*value)) throw InputError("{}: {} is not a whole number", place, key);
    return value ? std::optional(static_cast<int>(*value)) : std::nullopt;
  };
  const auto needed = [&](const char* key) {
    if (const std::optional<double> value = figure(entry, key)) return *value;
    throw InputError("{}: has no {}", place, key);
  };
  GpuSpec gpu{std::move(names), member(entry, "tflops")};
  if (!gpu.tflops.is_object() || gpu.tflops.empty())
    throw InputError(R"({}: needs its dense peaks, such as "tflops": {{"bf16": 989}})", place);
  for (const auto& each : gpu.tflops.items()) figure(gpu.tflops, each.key());
  gpu.memory_gib = needed("memory_gib");
  gpu.memory_gb_per_s = needed("memory_gb_per_s");
  gpu.nvlink_gb_per_s = figure(entry, "nvlink_gb_per_s");
  gpu.power_capped = member(entry, "power_capped") == true;
  gpu.gpus_per_host = count("gpus_per_host").value_or(gpu.gpus_per_host);
  gpu.nvlink_domain = count("nvlink_domain");
  gpu.network_gbps = figure(entry, "network_gbps").value_or(gpu.network_gbps);
  return gpu;
}

struct GpuTable {
  std::vector<GpuSpec> gpus;
  std::map<std::string, std::size_t, std::less<>> by_cuda_name;
};

const GpuTable& gpu_table() {
  static const GpuTable table = [] {
    const Json file = Json::parse(
#include "gpus.json.inc"
    );
    GpuTable read;
    for (const Json& gpu : file.at("gpus")) {
      Names names = gpu.value("short_names", Names());
      for (const Json& each : gpu.at("names"))
        read.by_cuda_name[names.emplace_back(as_text(each))] = read.gpus.size();
      read.gpus.push_back(spec_of(gpu, names, "gpus.json"));
    }
    return read;
  }();
  return table;
}

}  // namespace

bool GpuSpec::is_called(std::string_view given) const {
  const std::string bare = bare_name(given);
  return std::ranges::any_of(names, [&](const std::string& own) {
    return bare == bare_name(own) || bare == "nvidia" + bare_name(own);
  });
}

const GpuSpec* find_gpu_spec(std::string_view name) {
  // Older drivers leave the maker out.
  if (constexpr std::string_view maker = "NVIDIA "; name.starts_with(maker)) name.remove_prefix(maker.size());
  const auto found = gpu_table().by_cuda_name.find(name);
  return found == gpu_table().by_cuda_name.end() ? nullptr : &gpu_table().gpus[found->second];
}

const GpuSpec* gpu_called(std::string_view name) {
  const auto found =
      std::ranges::find_if(gpu_table().gpus, [&](const GpuSpec& gpu) { return gpu.is_called(name); });
  return found == gpu_table().gpus.end() ? nullptr : &*found;
}

std::string unknown_gpu(std::string_view name) {
  Names known;
  for (const GpuSpec& gpu : gpu_table().gpus) known.push_back(gpu.name());
  return fmt::format("unknown GPU '{}'. Describe it in a file and give --gpu FILE.json, or name one of {}",
                     printable(name.substr(0, 80)), join(known));
}

const GpuSpec& gpu_with_most_memory() {
  return *std::ranges::max_element(gpu_table().gpus, {}, &GpuSpec::memory_gib);
}

GpuSpec read_gpu(const std::string& file) {
  if (!lower(file).ends_with(".json")) throw InputError("{}", unknown_gpu(file));
  const Json entry = read_json(file);
  if (!entry.is_object()) throw InputError("{}: is not a JSON object", file);
  const Names keys = {"name",         "tflops",        "memory_gib",    "memory_gb_per_s", "nvlink_gb_per_s",
                      "power_capped", "gpus_per_host", "nvlink_domain", "network_gbps",    "source"};
  for (const auto& each : entry.items()) {
    if (std::ranges::count(keys, each.key()) == 0)
      throw InputError("{}: {}", file, unknown_name("key", each.key(), keys));
  }
  const std::string name = printable(text_at(entry, "name"));
  return spec_of(entry, {name.empty() ? std::filesystem::path(file).stem().string() : name}, file);
}

}  // namespace lockstep
