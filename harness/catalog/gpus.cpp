#include "catalog/gpus.hpp"

#include <map>

namespace lockstep {

const GpuSpec* find_gpu_spec(std::string_view name) {
  static const auto by_name = [] {
    const Json file = Json::parse(
#include "gpus.json.inc"
    );
    std::map<std::string, GpuSpec, std::less<>> specs;
    for (const Json& gpu : file.at("gpus")) {
      for (const Json& each : gpu.at("names"))
        specs[as_text(each)] = {gpu.at("tflops"), gpu.at("memory_gb_per_s"),
                                number_at(gpu, "nvlink_gb_per_s"), member(gpu, "power_capped") == true};
    }
    return specs;
  }();
  // Older drivers leave the maker out.
  if (constexpr std::string_view maker = "NVIDIA "; name.starts_with(maker)) name.remove_prefix(maker.size());
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : &found->second;
}

}  // namespace lockstep
