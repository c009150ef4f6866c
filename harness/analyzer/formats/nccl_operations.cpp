// Tells which operation a test of nccl-tests timed. Only its newer versions print that.

#include <algorithm>
#include <array>
#include <cmath>

#include "analyzer/formats/nccl_output.hpp"
#include "core/text.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

/// How an operation's rows look. A trait without a value differs between versions.
struct NcclOperation {
  std::string_view name;
  std::optional<bool> reduces;  ///< Whether `redop` names a reduction.
  bool has_root;
  bool counts_one_part;  ///< Whether `count` is one rank's part of the array, rather than the whole.
  bool checks_in_place;
};

/// A name that is part of another comes after that one.
constexpr std::array<NcclOperation, 10> nccl_operations = {{
    {"all_reduce", true, false, false, true},
    {"reduce_scatter", true, false, true, true},
    {"all_gather", false, false, true, true},
    {"all_to_all", false, false, true, false},
    {"sendrecv", std::nullopt, false, false, false},
    {"hypercube", std::nullopt, false, true, true},
    {"broadcast", false, true, false, true},
    {"reduce", true, true, false, true},
    {"gather", false, true, true, true},
    {"scatter", false, true, true, true},
}};

std::string letters_and_digits(std::string_view text) {
  std::string kept = lower(text);
  std::erase_if(kept, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return kept;
}

/// `./build/alltoall_perf_mpi` gives `all_to_all`. A program that we do not know keeps its own name.
std::string op_of_program(std::string_view program) {
  program.remove_prefix(program.find_last_of("/\\") + 1);
  program = program.substr(0, program.find("_perf"));
  for (const NcclOperation& operation : nccl_operations) {
    if (letters_and_digits(operation.name) == letters_and_digits(program)) return std::string(operation.name);
  }
  return std::string(program);
}

Names ops_named_in(std::string_view text) {
  std::string letters = letters_and_digits(text);
  Names named;
  for (const NcclOperation& operation : nccl_operations) {
    const std::string word = letters_and_digits(operation.name);
    if (letters.find(word) != std::string::npos) named.emplace_back(operation.name);
    for (std::size_t at = letters.find(word); at != std::string::npos; at = letters.find(word, at))
      letters.replace(at, word.size(), word.size(), ' ');
  }
  return named;
}

bool has_columns_of(const NcclOperation& operation, const NcclRow& row, int ranks) {
  const bool reduces = row.redop && !row.redop->empty() && *row.redop != "none";
  // Old versions of gather and scatter print a blank `redop` and no root, as all-to-all does.
  const bool may_hide_root = row.redop == "" && operation.counts_one_part;
  if (operation.reduces.value_or(reduces) != reduces) return false;
  if (operation.has_root != row.has_root && !(operation.has_root && may_hide_root)) return false;
  if (row.checked_in_place.value_or(operation.checks_in_place) != operation.checks_in_place) return false;
  const int element_bytes = nccl_data_type(row.type).second;
  return element_bytes == 0 ||
         row.bytes == row.count * element_bytes * (operation.counts_one_part ? ranks : 1);
}

/// Most rows decide, so that one garbled row does not hide the operation.
Names ops_that_fit(const NcclOutput& test, int ranks, bool by_bandwidth) {
  const auto mostly = [&](const auto& holds) {
    const auto doubts = std::ranges::count_if(test.rows, [&](const NcclRow& row) { return !holds(row); });
    return 10 * doubts <= std::ssize(test.rows);
  };
  // The hypercube's algbw counts only the bytes that a rank receives. In old versions, so do all-gather's and
  // reduce-scatter's.
  const bool usual_algbw = mostly([](const NcclRow& row) { return bandwidth_agrees(row, row.algbw, 1); });
  Names fitting;
  for (const NcclOperation& operation : nccl_operations) {
    const bool is_hypercube = operation.name == "hypercube";
    if (usual_algbw ? is_hypercube : by_bandwidth && !is_hypercube && !test.has_old_columns) continue;
    const double factor = bus_factor(operation.name, ranks);
    if (mostly([&](const NcclRow& row) {
          return has_columns_of(operation, row, ranks) &&
                 (!by_bandwidth || bandwidth_agrees(row, row.busbw, factor));
        }))
      fitting.emplace_back(operation.name);
  }
  return fitting;
}

}  // namespace

bool bandwidth_agrees(const NcclRow& row, const PrintedNumber& bandwidth, double factor) {
  constexpr double slack = 1e-4;
  if (!row.time_us || row.time_us->value <= row.time_us->rounding) return true;
  const auto at = [&](double time_us) { return factor * row.bytes / 1e3 / time_us; };
  return bandwidth.value + bandwidth.rounding >=
             (1 - slack) * at(row.time_us->value + row.time_us->rounding) &&
         bandwidth.value - bandwidth.rounding <= (1 + slack) * at(row.time_us->value - row.time_us->rounding);
}

std::pair<std::string, int> nccl_data_type(std::string_view name) {
  struct Type {
    std::string_view theirs;
    std::string_view ours;
    int bytes;
  };
  constexpr auto types = std::to_array<Type>({{"float", "fp32", 4},
                                              {"double", "fp64", 8},
                                              {"half", "fp16", 2},
                                              {"bfloat16", "bf16", 2},
                                              {"f8e4m3", "f8e4m3", 1},
                                              {"f8e5m2", "f8e5m2", 1},
                                              {"int8", "int8", 1},
                                              {"uint8", "uint8", 1},
                                              {"int32", "int32", 4},
                                              {"uint32", "uint32", 4},
                                              {"int64", "int64", 8},
                                              {"uint64", "uint64", 8}});
  for (const Type& type : types) {
    if (type.theirs == name) return {std::string(type.ours), type.bytes};
  }
  return {std::string(name), 0};
}

Names possible_nccl_ops(const NcclOutput& test, int ranks, const std::string& file_name,
                        const std::string& given_op) {
  // A program that was renamed, say to `a.out`, tells no more than an old version does.
  if (test.program.find("_perf") != std::string::npos) return {op_of_program(test.program)};
  Names possible = ops_that_fit(test, ranks, /*by_bandwidth=*/true);
  if (possible.empty()) possible = ops_that_fit(test, ranks, /*by_bandwidth=*/false);
  if (possible.empty()) possible = names_of(nccl_operations);
  for (const std::string& hint : {test.program, join(test.commands, "0"), file_name, given_op}) {
    const Names named = ops_named_in(hint);
    if (named.size() == 1 && std::ranges::count(possible, named.front()) > 0) return named;
  }
  return possible;
}

int implied_nccl_ranks(const NcclOutput& test) {
  if (test.rows.empty()) return 0;
  const NcclRow& row =
      *std::ranges::max_element(test.rows, {}, [](const NcclRow& each) { return each.algbw.value; });
  const auto as_ranks = [](double count) {
    return count > 1.5 && count <= limits::workers ? static_cast<int>(std::lround(count)) : 0;
  };
  const int parts = as_ranks(row.bytes / (row.count * nccl_data_type(row.type).second));
  if (parts > 0) return ops_that_fit(test, parts, /*by_bandwidth=*/true).empty() ? 0 : parts;
  // An all-reduce's busbw is 2(n-1)/n times its algbw, which tells n while that is small.
  const int ranks = as_ranks(2 / (2 - row.busbw.value / row.algbw.value));
  const auto agrees = [&](int count) {
    return bandwidth_agrees(row, row.busbw, bus_factor("all_reduce", count));
  };
  const bool is_clear = ranks > 0 && !agrees(ranks - 1) && !agrees(ranks + 1) &&
                        ops_that_fit(test, ranks, /*by_bandwidth=*/true) == Names{"all_reduce"};
  return is_clear ? ranks : 0;
}

std::string checked_nccl_op(const std::string& given) {
  return given.empty() ? ""
                       : std::string(find_named(nccl_operations, op_of_program(given), "operation").name);
}

}  // namespace lockstep
