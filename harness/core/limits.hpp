#pragma once

#include <cstddef>
#include <cstdint>

/// Bounds on input, far above real use. docs/input.md lists them.
namespace lockstep::limits {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t yaml_bytes = mebibyte;
constexpr std::size_t yaml_nodes = 100'000;
constexpr std::size_t json_bytes = 64 * mebibyte;
constexpr std::size_t json_values = 4'000'000;
constexpr std::size_t json_keys = 10'000;
constexpr std::size_t sheet_bytes = 256 * mebibyte;
constexpr std::size_t sheet_cells = 12'000'000;
constexpr std::size_t sheet_columns = 1000;
constexpr std::size_t step_table_rows = 100'000;
constexpr std::size_t layout_rows = 5'000;  ///< Of a step table that gives its models' shapes.
constexpr std::size_t planned_layouts = 200'000;
constexpr std::size_t journal_frame_bytes = 64 * mebibyte;
constexpr std::size_t schema_items = 1000;  ///< Phases, metrics or groups that one rank declares.
constexpr std::size_t table_rows = 50'000'000;
constexpr std::size_t dataset_file_bytes = 512 * mebibyte;
constexpr int image_side = 1024;
constexpr std::int64_t image_file_pixels = 178'956'970;  ///< Where Pillow refuses too.
constexpr int micro_batches = 1024;                      ///< In a step of the harness.
constexpr int nesting = 64;
constexpr int workers = 65'536;

}  // namespace lockstep::limits
