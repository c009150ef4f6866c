#include "recorder/shared_folder.hpp"

#include <algorithm>
#include <ranges>

#include "core/error.hpp"
#include "record/archive.hpp"

namespace lockstep {

SharedFolder::SharedFolder(Layout layout, std::string run_id, int rank, int workers)
    : layout_(std::move(layout)), run_id_(std::move(run_id)), rank_(rank), workers_(workers) {
  for (layout_.repeat = 1; !join();) ++layout_.repeat;
}

/// The folder appears with the run's id already in it, so ranks that race all end in the same one.
bool SharedFolder::join() const {
  make_folder(layout_.folder());
  const std::string owner = "run-" + run_id_;
  const auto has_result = [this] {
    return fs::exists(layout_.archive()) || fs::exists(layout_.checkpoint());
  };
  if (!fs::exists(layout_.journals()) && !has_result()) {
    const fs::path made = layout_.folder() / fmt::format(".{}.{}", owner, rank_);
    write_file(made / ("." + owner), "");
    std::error_code problem;
    fs::rename(made, layout_.journals(), problem);
    if (problem) fs::remove_all(made);
    if (problem && !fs::exists(layout_.journals()) && !has_result())
      throw RunError("cannot make {}: {}", layout_.journals().string(), problem.message());
  }
  return fs::exists(hidden(owner)) && !fs::exists(journal());
}

std::string SharedFolder::finish() const {
  const auto finished = [this](int rank) { return hidden(fmt::format("finished-{}", rank)); };
  const auto is_here = [this](int rank) { return fs::exists(layout_.journal(rank, run_id_)); };
  write_file(finished(rank_), "");
  const auto ranks = std::views::iota(0, workers_);
  if (std::ranges::all_of(ranks, [&](int rank) { return fs::exists(finished(rank)); })) {
    std::error_code taken;
    return fs::create_directory(hidden("packing"), taken) ? pack() : "";
  }
  if (rank_ > 0 || std::ranges::all_of(ranks, is_here) || fs::exists(layout_.archive())) return "";
  return fmt::format(
      "{} lacks some ranks' journals. If the hosts do not share that folder, start harness --collect {} on "
      "each "
      "of them under your launcher, or copy their journals into it",
      layout_.journals().string(), layout_.output.string());
}

void SharedFolder::remove_if_unused() const {
  std::error_code ignored;
  const auto ranks = std::views::iota(0, workers_);
  if (std::ranges::any_of(ranks, [&](int rank) { return fs::exists(layout_.journal(rank, run_id_)); }))
    return;
  fs::remove_all(layout_.journals(), ignored);
  fs::remove(layout_.folder(), ignored);
}

std::string SharedFolder::pack() const {
  // Another launch may have packed its run here between this one's looks at the folder.
  Layout target = layout_;
  while (fs::exists(target.archive())) ++target.repeat;
  make_folder(target.folder());
  ArchiveWriter writer(target.archive());
  for (int rank = 0; rank < workers_; ++rank) writer.add_worker(layout_.journal(rank, run_id_), rank);
  writer.commit();
  std::error_code ignored;
  fs::remove_all(layout_.journals(), ignored);
  return "wrote " + target.archive().string();
}

}  // namespace lockstep
