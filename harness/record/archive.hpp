#pragma once

#include "record/mlbench_writer.hpp"
#include "record/summary.hpp"
#include "record/zip.hpp"

namespace lockstep {

constexpr const char* manifest_name = "lockstep.json";
constexpr const char* checkpoint_manifest_name = "checkpoint.json";

/// Packs journals into an archive one at a time, so that memory does not grow with the worker count.
class ArchiveWriter {
 public:
  explicit ArchiveWriter(const fs::path& path) : path_(path), zip_(path) {}

  void add_worker(const fs::path& journal, int rank);

  /// The run that the workers added so far make up. It has their trials, but not their steps.
  Run run() const;

  /// Adds the manifest and, to a complete run, MLBench's members.
  void commit();

 private:
  fs::path path_;
  ZipWriter zip_;
  MlbenchWriter mlbench_;
  std::vector<WorkerSummary> workers_;
  std::map<int, Records> trials_;
};

/// `layout` is what the user says of a script's mesh; see find_mesh.hpp.
Run read_archive(const Members& members, const std::optional<Mesh>& layout = {});

/// The run in the journals of one launch.
Run read_journals(const std::string& path, const std::vector<fs::path>& journals,
                  const std::optional<Mesh>& layout = {});

/// Some columns of a table in one journal.
Records journal_records(const fs::path& journal, const std::string& table, const Names& columns);

}  // namespace lockstep
