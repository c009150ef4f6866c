#pragma once

#include <string>

#include "record/layout.hpp"

namespace lockstep {

/// The folder of journals that the ranks of one recorded run share. The ranks never wait for each other here:
/// the first to come makes it, and the last to finish packs it.
class SharedFolder {
 public:
  /// Takes the repeat that another rank of this run has taken, or else the first that is free.
  SharedFolder(Layout layout, std::string run_id, int rank, int workers);

  fs::path journal() const { return layout_.journal(rank_, run_id_); }

  /// Call it once this rank's journal is closed. Gives a sentence for the user, or nothing if another rank
  /// will.
  std::string finish() const;

  /// For when no rank will write here any more.
  void remove_if_unused() const;

 private:
  bool join() const;
  fs::path hidden(const std::string& name) const { return layout_.journals() / ("." + name); }
  std::string pack() const;

  Layout layout_;
  std::string run_id_;
  int rank_;
  int workers_;
};

}  // namespace lockstep
