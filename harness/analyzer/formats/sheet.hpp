#pragma once

#include <string>
#include <string_view>
#include <vector>
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/names.hpp"
#include "record/run.hpp"

namespace lockstep {

/// A CSV or TSV file as spreadsheets save it: any common encoding and separator, titles above the
/// header, blank rows, quoted cells and decimal commas. Column names match whatever their case and spacing.
class Sheet {
 public:
  /// The header is the first row that has every one of `required`.
  Sheet(std::string_view bytes, const Names& required, std::string place);

  std::size_t rows() const { return rows_.size(); }
  bool has(std::string_view column) const;

  /// The other columns' headings, as the file spells them.
  Names columns_beside(const Names& known) const;

  std::string_view text(std::size_t row, std::string_view column) const;

  /// Nothing for an empty cell, or one that says "nan" or "n/a".
  std::optional<double> maybe(std::size_t row, std::string_view column) const;
  double number(std::size_t row, std::string_view column) const;

  /// The file and the row's line, to begin a message.
  std::string place(std::size_t row) const { return fmt::format("{}:{}", place_, rows_[row].line); }

  /// An error that gives the cell's line, column and text.
  InputError error(std::size_t row, std::string_view column, std::string_view problem) const;

  struct Row {
    std::size_t line = 0;
    std::vector<std::string> cells;
  };

 private:
  void note_decimal_marks();

  std::string place_;
  Names headings_;
  Names columns_;  ///< Their bare names.
  std::vector<Row> rows_;
  bool decimal_commas_ = false;
  bool decimal_points_ = false;
};

/// Whether the start of a file has a header with all these columns.
bool has_header(std::string_view bytes, const Names& required);

// A step table is a CSV file with `workers`, `hosts`, `batch_size` and `step_s`, and perhaps `sync_s`.

/// The cells that a step table shares with a list of cases, checked. An empty one gives nothing.
int workers_in_row(const Sheet& sheet, std::size_t row);
std::optional<int> hosts_in_row(const Sheet& sheet, std::size_t row);
std::optional<double> positive_in_row(const Sheet& sheet, std::size_t row, std::string_view column);
std::string variant_in_row(const Sheet& sheet, std::size_t row);
std::string sharding_in_row(const Sheet& sheet, std::size_t row);

/// The columns that neither those functions nor the caller reads.
Names unread_columns(const Sheet& sheet, Names also_read);

Names sharding_modes();

/// Whether the rows give transformers and their layouts, in the job_columns(). They do if they have a shape,
/// or a model together with a GPU or a degree of model parallelism.
bool gives_jobs(const Sheet& sheet);
bool gives_degrees(const Sheet& sheet);

/// The job_columns(), and those that say where a job ran and how it went.
Names columns_of_job_tables();

/// A run with Setup::job, and with what was measured, if anything. `model` and `defaults` fill in what the
/// row leaves out.
Run job_in_row(const Sheet& sheet, std::size_t row, const fs::path& path, const NamedShape* model = nullptr,
               const Json& defaults = Json::object());

}  // namespace lockstep
