#include "record/archive.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/version.hpp"
#include "record/journal_claim.hpp"

namespace lockstep {
namespace {

constexpr std::size_t member_rows = 65'536;

std::string summary_member(int rank) { return fmt::format("workers/{}/worker.json", rank); }

std::string column_member(int rank, const std::string& table, const Column& column, std::size_t piece) {
  return fmt::format("workers/{}/{}/{}.{}.{}", rank, table, column.name, piece, column.extension());
}

/// Regroups a journal's small chunks into members of member_rows values.
class ColumnPacker {
 public:
  ColumnPacker(ZipWriter& zip, int rank) : zip_(zip), rank_(rank) {}

  void add(const Chunk& chunk) {
    for (std::size_t index = 0; index < chunk.columns.size(); ++index) {
      const Column& column = chunk.columns[index];
      const auto [entry, is_new] = pending_.try_emplace({chunk.table, column.name}, Pending{column});
      Pending& pending = entry->second;
      for (std::size_t row = 0; is_new && row < rows_[chunk.table]; ++row) column.encode(NAN, pending.bytes);
      pending.bytes += chunk.bytes[index];
      while (pending.bytes.size() >= member_rows * column.width()) write(chunk.table, pending);
    }
    rows_[chunk.table] += chunk.rows;
  }

  void finish() {
    for (auto& [key, pending] : pending_) {
      if (!pending.bytes.empty()) write(key.first, pending);
    }
  }

 private:
  struct Pending {
    Column column;
    std::string bytes = {};
    std::size_t piece = 0;
  };

  void write(const std::string& table, Pending& pending) {
    const std::string_view bytes =
        std::string_view(pending.bytes).substr(0, member_rows * pending.column.width());
    zip_.add_binary(column_member(rank_, table, pending.column, pending.piece++), bytes);
    pending.bytes.erase(0, bytes.size());
  }

  ZipWriter& zip_;
  int rank_;
  std::map<std::pair<std::string, std::string>, Pending> pending_;
  std::map<std::string, std::size_t> rows_;
};

bool is_wanted(const Names& wanted, const Column& column) {
  return std::ranges::find(wanted, column.name) != wanted.end();
}

Records archive_records(const Members& members, const Json& declared, int rank, const std::string& table,
                        const Names& wanted) {
  if (declared.is_null()) return {};
  const std::string place = members.place(summary_member(rank));
  const double rows = number_at(declared, "rows").value_or(-1);
  if (rows < 0 || rows > limits::table_rows) {
    throw InputError("{}: a table must have 0 to {} rows", place, limits::table_rows);
  }
  Records records{.rows = static_cast<std::size_t>(rows)};
  for (const Column& column : columns_from_json(member(declared, "columns"), place)) {
    if (!is_wanted(wanted, column)) continue;
    std::vector<double>& values = records.columns[column.name];
    for (std::size_t piece = 0; piece * member_rows < records.rows; ++piece) {
      column.decode(members.read(column_member(rank, table, column, piece), member_rows * column.width()),
                    values);
    }
    if (values.size() != records.rows)
      throw InputError("{}: column '{}' has the wrong length", place, column.name);
  }
  return records;
}

class ArchiveTables : public TableStore, public std::enable_shared_from_this<ArchiveTables> {
 public:
  explicit ArchiveTables(fs::path path) : path_(std::move(path)) {}

  /// False if the rank is there already.
  bool add(const WorkerSummary& worker) { return declared_.emplace(worker.rank(), worker.tables()).second; }

  Records read(int rank, const std::string& table, const Names& columns) const override {
    // Hundreds of runs may be loaded at once, so only the one read last is kept open, once for each thread.
    static std::mutex mutex;
    static std::vector<std::pair<std::weak_ptr<const ArchiveTables>, Members>> idle;
    std::unique_lock lock(mutex);
    std::erase_if(idle, [this](const auto& each) { return each.first.lock().get() != this; });
    std::optional<Members> open;
    if (!idle.empty()) {
      open = std::move(idle.back().second);
      idle.pop_back();
    }
    lock.unlock();
    if (!open) open.emplace(path_);
    Records records = archive_records(*open, member(declared_.at(rank), table), rank, table, columns);
    lock.lock();
    idle.emplace_back(weak_from_this(), std::move(*open));
    return records;
  }

 private:
  fs::path path_;
  std::map<int, Json> declared_;
};

class JournalTables : public TableStore {
 public:
  explicit JournalTables(std::map<int, fs::path> journals) : journals_(std::move(journals)) {}

  Records read(int rank, const std::string& table, const Names& columns) const override {
    return journal_records(journals_.at(rank), table, columns);
  }

 private:
  std::map<int, fs::path> journals_;
};

/// What an archive's writer keeps of its tables.
class TrialTables : public TableStore {
 public:
  explicit TrialTables(std::map<int, Records> trials) : trials_(std::move(trials)) {}

  Records read(int rank, const std::string& table, const Names& /*columns*/) const override {
    return table == "trials" && trials_.contains(rank) ? trials_.at(rank) : Records();
  }

 private:
  std::map<int, Records> trials_;
};

}  // namespace

void ArchiveWriter::add_worker(const fs::path& journal, int rank) {
  ColumnPacker packer(zip_, rank);
  Json summary = summarize_journal(journal, [&](const Chunk& chunk) { packer.add(chunk); });
  packer.finish();
  zip_.add_text(summary_member(rank), dump_json(summary));
  if (workers_.emplace_back(std::move(summary), journal).tables().contains("trials"))
    trials_[rank] = journal_records(journal, "trials", {"trial", "seconds"});
  mlbench_.sample_steps(rank, journal_records(journal, "steps", MlbenchWriter::step_columns()));
}

Run ArchiveWriter::run() const {
  return assemble_run(path_, workers_, std::make_shared<TrialTables>(trials_));
}

void ArchiveWriter::commit() {
  const Run whole = run();
  if (whole.complete()) mlbench_.write(whole, zip_);
  Json ranks = Json::array();
  Json warnings = Json::object();
  for (const Worker& worker : whole.ranks) ranks.push_back(worker.rank);
  for (const Warning& warning : whole.warnings) warnings[warning.name] = warning.text;
  zip_.add_text(manifest_name, dump_json({{"format_version", format_version},
                                          {"written_by", version()},
                                          {"status", name_of(whole.status)},
                                          {"workers", whole.workers},
                                          {"warnings", warnings},
                                          {"config", whole.recorded.config},
                                          {"ranks", ranks}},
                                         1));
  zip_.commit();
}

Run read_archive(const Members& members, const std::optional<Mesh>& layout) {
  const Json manifest = parse_json(members.read(manifest_name), members.place(manifest_name));
  check_format_version(number_at(manifest, "format_version").value_or(0), members.path().string());
  std::vector<WorkerSummary> workers;
  const auto tables = std::make_shared<ArchiveTables>(members.path());
  for (const Json& listed : member(manifest, "ranks")) {
    const auto rank =
        static_cast<int>(std::clamp<double>(as_number(listed).value_or(-1), -1, limits::workers));
    const std::string name = summary_member(rank);
    if (!members.has(name)) continue;  // The run is then marked as lacking ranks.
    WorkerSummary worker(parse_json(members.read(name), members.place(name)), members.place(name));
    if (worker.rank() != rank) throw InputError("{} holds another rank's records", members.place(name));
    if (tables->add(worker)) workers.push_back(std::move(worker));
  }
  return assemble_run(members.path(), workers, tables, layout);
}

Records journal_records(const fs::path& journal, const std::string& table, const Names& columns) {
  Records records;
  const auto add = [&](const Chunk& chunk) {
    if (chunk.table != table) return;
    for (std::size_t index = 0; index < chunk.columns.size(); ++index) {
      const Column& column = chunk.columns[index];
      if (!is_wanted(columns, column)) continue;
      std::vector<double>& values = records.columns[column.name];
      values.resize(records.rows, NAN);  // For a column that was declared after the first rows.
      column.decode(chunk.bytes[index], values);
    }
    records.rows += chunk.rows;
  };
  read_journal(journal, {.chunk = add});
  return records;
}

Run read_journals(const std::string& path, const std::vector<fs::path>& journals,
                  const std::optional<Mesh>& layout) {
  std::vector<WorkerSummary> workers;
  std::map<int, fs::path> files;
  std::string first_problem;
  for (const fs::path& journal : journals) {
    try {
      WorkerSummary worker(summarize_journal(journal), journal);
      if (files.emplace(worker.rank(), journal).second) workers.push_back(std::move(worker));
    } catch (const InputError& problem) {
      if (first_problem.empty()) first_problem = problem.what();
    }
  }
  if (workers.empty() && !first_problem.empty()) throw InputError("{}", first_problem);
  Run run = assemble_run(path, workers, std::make_shared<JournalTables>(std::move(files)), layout);
  if (std::ranges::any_of(journals, is_being_written)) mark_alive(run);
  if (!first_problem.empty()) run.warnings.push_back({Flaw::damaged_journal, first_problem});
  return run;
}

}  // namespace lockstep
