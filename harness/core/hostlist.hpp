// Slurm's lists of hosts, such as "gpu[001-004,007],login1".

#pragma once

#include "core/names.hpp"

namespace lockstep {

/// Orders "case2" before "case10".
struct NaturalOrder {
  bool operator()(const std::string& one, const std::string& other) const;
};

/// Sorts the hosts, and joins those that differ only in their last number.
std::string compress_hostlist(const Names& hosts);

/// Throws an InputError that names the `place` if the list is malformed, or has more hosts than a job can.
Names expand_hostlist(std::string_view list, std::string_view place);

/// The hosts of a file with a list on each line, each once. It may be a hostfile of MPI, with `slots=8` or
/// `:8` after a name, or be in the form of /etc/hosts.
Names hosts_in_file(std::string_view text, std::string_view place);

/// "gpu1" for "gpu1.example.org". An IP address stays whole.
std::string without_domain(const std::string& host);

}  // namespace lockstep
