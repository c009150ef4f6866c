#include "trainer/job/gather.hpp"

#include <unistd.h>

#include <set>

#include "catalog/backends.hpp"
#include "core/text.hpp"
#include "record/archive.hpp"
#include "record/summary.hpp"
#include "trainer/comm/transfer.hpp"
#include "trainer/launch/host.hpp"

namespace lockstep {
namespace {

Json journals_under(const fs::path& folder) {
  Json found = Json::array();
  if (!fs::is_directory(folder)) return found;
  for (const auto& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (entry.path().extension() != ".lsj" || is_litter(entry.path())) continue;
    try {
      const WorkerSummary worker(summarize_journal(entry.path()), entry.path());
      found.push_back({{"path", entry.path().lexically_relative(folder)},
                       {"bytes", entry.file_size()},
                       {"rank", worker.rank()},
                       {"run_id", worker.run_id()}});
    } catch (const InputError& problem) {
      fmt::print(stderr, "harness: warning: skipped {}\n", problem.what());
    }
  }
  return found;
}

/// Beside the journals' folder, or in a numbered folder if that name is taken.
fs::path free_archive_name(const fs::path& journals) {
  const fs::path name = fs::path(journals.filename()).replace_extension(".zip");
  fs::path archive = journals.parent_path() / name;
  for (int repeat = 2; fs::exists(archive); ++repeat)
    archive = journals.parent_path() / std::to_string(repeat) / name;
  return archive;
}

}  // namespace

std::optional<Run> gather_archive(Session& session, Communicator& host,
                                  const std::vector<JournalCopy>& journals, const fs::path& archive) {
  const std::string turn = session.unique_prefix();
  if (session.rank() != 0) {
    for (const JournalCopy& journal : journals) {
      if (journal.holder != session.rank()) continue;
      session.await(turn + std::to_string(journal.rank));
      send_file(host, 0, journal.path);
    }
    return std::nullopt;
  }
  make_folder(archive.parent_path());
  ArchiveWriter writer(archive);
  const fs::path incoming =
      archive.parent_path() / fmt::format(".{}.{}.partial", archive.filename().string(), getpid());
  for (const JournalCopy& journal : journals) {
    if (journal.holder != 0) {
      session.announce(turn + std::to_string(journal.rank));
      receive_file(host, journal.holder, incoming);
    }
    const fs::path& file = journal.holder == 0 ? journal.path : incoming;
    writer.add_worker(file, journal.rank);
    fs::remove(incoming);
  }
  Run run = writer.run();
  writer.commit();
  return run;
}

void collect_journals(Session& session, const fs::path& folder) {
  Json own;
  session.agree([&] { own = journals_under(folder); });
  // Of several copies of a journal, as on a shared file system, the first of the longest counts.
  std::map<std::string, std::map<int, std::pair<double, JournalCopy>>> runs;
  int holder = 0;
  for (const Json& list : session.all_gather(own)) {
    for (const Json& found : list) {
      const JournalCopy copy{found["rank"], holder, folder / text_at(found, "path")};
      auto& best = runs[text_at(found, "run_id")][copy.rank];
      if (found["bytes"] > best.first) best = {found["bytes"], copy};
    }
    ++holder;
  }
  if (runs.empty())
    throw AgreedError(exit_status::bad_input,
                      fmt::format("no host has journals under {}; a run that ended well leaves only its zip",
                                  folder.string()));

  std::set<Json> hosts;
  for (const Json& id : session.all_gather(host_id())) hosts.insert(id);
  session.choose_interface("", hosts.size() == 1);
  Device cpu;
  Communicator host(make_backend(usual_cpu_backend, session, cpu), cpu, session.rank(), session.size(),
                    &session.watchdog());
  for (const auto& [run_id, ranks] : runs) {
    std::vector<JournalCopy> journals;
    for (const auto& [rank, best] : ranks) journals.push_back(best.second);
    if (const auto run =
            gather_archive(session, host, journals, free_archive_name(journals.front().path.parent_path()))) {
      fmt::print("{}: {} of {}, {}\n", run->path, run->ranks.size(), count_of(run->workers, "rank"),
                 name_of(run->status));
    }
  }
  session.barrier();
}

}  // namespace lockstep
