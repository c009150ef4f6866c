#include "listing.hpp"

#include "core/text.hpp"
#include "models/language/transformer.hpp"
#include "models/model.hpp"
#include "record/methods.hpp"
#include "trainer/comm/backend.hpp"
#include "trainer/config/keys.hpp"
#include "trainer/config/load.hpp"
#include "trainer/device/device.hpp"

namespace lockstep {
namespace {

Table list_models() {
  Table table{{{"name"},
               {"family"},
               {"parameters", Unit::count},
               {"forward_flops", Unit::count},
               {"sequence_length", Unit::count}}};
  for (const ModelEntry& entry : model_table()) {
    const Model model = make_model(entry.name, {});
    table.add({{"name", entry.name},
               {"family", entry.family},
               {"parameters", model.parameter_count()},
               {"forward_flops", forward_flops(model, {})}});
  }
  for (const auto& [name, shape, fits_data] : language_model_table()) {
    table.add({{"name", name},
               {"family", shape.family},
               {"parameters", make_transformer({shape}).parameter_count()},
               {"forward_flops", shape.forward_flops(shape.positions)},
               {"sequence_length", shape.positions}});
  }
  return table;
}

Table list_backends() {
  Table table{{{"name"}, {"compiled"}}};
  for (const BackendInfo& entry : backend_table)
    table.add({{"name", entry.name}, {"compiled", is_compiled(entry)}});
  return table;
}

/// A GPU that is present but cannot be used has a row too, with the reason.
Table list_devices() {
  Table table{{{"name"}, {"usable"}, {"uuid"}, {"problem"}, {"memory_bytes"}}};
  table.add({{"name", "cpu"}, {"usable", true}});
  const GpuInventory gpus = probe_gpus();
  for (std::size_t index = 0; index < gpus.uuids.size(); ++index)
    table.add({{"name", fmt::format("cuda:{}", index)},
               {"usable", true},
               {"uuid", gpus.uuids[index]},
               {"memory_bytes", static_cast<std::int64_t>(gpus.memory_bytes.at(index))}});
  if (gpus.present && gpus.uuids.empty())
    table.add({{"name", "cuda"}, {"usable", false}, {"problem", gpus.problem}});
  return table;
}

Table list_aggregations() {
  Table table{{{"name"}, {"lossy"}, {"overlaps"}}};
  for (const MethodInfo& entry : method_table())
    table.add({{"name", entry.name},
               {"lossy", entry.lossy},
               {"overlaps", entry.overlap != MethodInfo::Overlap::never}});
  return table;
}

/// A shipped config's first line says what it is for.
Table list_configs() {
  Table table{{{"name"}, {"description"}}};
  for (const std::string& name : shipped_names("configs")) {
    const std::string start = read_start(find_shipped(name, "configs"), 200);
    table.add({{"name", name},
               {"description",
                start.starts_with('#') ? trim(std::string_view(start).substr(1, start.find('\n'))) : ""}});
  }
  return table;
}

Table list_keys() {
  Table table{{row_label("name"), essential("default"), essential("choices"), essential("meaning")}};
  Config defaults;
  for (const Key& key : keys_of(defaults)) {
    const Json value = key.value();
    const bool is_set = !value.empty() && !as_text(value).empty();
    table.add({{"name", key.name},
               {"default", !is_set             ? Json()
                           : value.is_string() ? value
                                               : Json(dump_json(value))},
               {"choices", or_null(join(key.rule.choices))},
               {"meaning", key.meaning}});
  }
  return table;
}

}  // namespace

Table listing(const std::string& kind) {
  struct Kind {
    std::string_view name;
    Table (*list)();
  };
  constexpr std::array<Kind, 6> kinds = {{{"models", list_models},
                                          {"backends", list_backends},
                                          {"devices", list_devices},
                                          {"aggregations", list_aggregations},
                                          {"configs", list_configs},
                                          {"keys", list_keys}}};
  return find_named(kinds, kind, "list").list();
}

}  // namespace lockstep
