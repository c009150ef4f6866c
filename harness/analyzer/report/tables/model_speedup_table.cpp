#include "analyzer/report/tables.hpp"

#include "analyzer/report/columns.hpp"

namespace lockstep {

std::string platform_text(const ModelSpeedup& speedup) {
  return speedup.kernels ? fmt::format("{} ({} kernels)", speedup.platform, *speedup.kernels)
                         : speedup.platform;
}

std::string_view name_of(SpeedupScope scope) {
  return scope == SpeedupScope::compute_only ? "compute only" : "end to end";
}

Table model_speedup_table(const std::vector<ModelSpeedup>& speedups) {
  return Columns<ModelSpeedup>()
      .add({"model"}, &ModelSpeedup::model)
      .add({"platform"}, platform_text)
      .add({"scope"}, [](const ModelSpeedup& row) { return name_of(row.scope); })
      .add({"cases"}, &ModelSpeedup::cases)
      .add({"mean", Unit::ratio}, &ModelSpeedup::mean)
      .add({"least", Unit::ratio}, &ModelSpeedup::least)
      .add({"greatest", Unit::ratio}, &ModelSpeedup::greatest)
      .table_of(speedups);
}

}  // namespace lockstep
