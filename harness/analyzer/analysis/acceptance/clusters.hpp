// Sorts runs into the clusters that each get a verdict.

#pragma once

#include "core/files.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Whether the run is one test of one operation, whose every communicator spans the same two hosts.
bool is_pair_test(const Run& run);

/// Whether the run is a launch of ours that tests links or workers.
bool is_acceptance_run(const Run& run);

/// An acceptance run is a cluster by itself, and collective tests are one with those of their folder. Folders
/// that only divide one cluster's pairs between them count as one. A plain sweep of collectives is a cluster
/// only if there is no other.
std::vector<RunList> clusters_among(const RunList& runs);

/// The deepest folder that holds all the runs.
fs::path common_folder(const RunList& runs);

/// In natural order. It includes hosts that took part, but whose records are missing.
Names hosts_of_cluster(const RunList& runs);

/// The names of a run's hosts, by rank. A rank whose host is unknown has its number for one, as in "rank 3".
Names hosts_by_rank(const Run& run);

}  // namespace lockstep
