#pragma once

#include <string>
#include <vector>

#include "core/files.hpp"
#include "core/json.hpp"

namespace lockstep {

std::string host_name();

/// Equal for processes that share processors: the kernel's boot id.
std::string machine_id();

/// Equal for processes that share a loopback interface and a host name.
std::string host_id();

/// The id of a process's parent, or 0 if that cannot be read.
int parent_of(int process);

/// The processors that the calling thread may run on.
std::vector<int> allowed_cpus();

/// How many hardware threads share a core here.
int threads_per_core();

/// The tightest cgroup limit on this process, in processors.
std::optional<double> cpu_quota(const fs::path& root = "/");

double resident_memory_bytes();
double peak_memory_bytes();
std::optional<double> load_average();

/// Shows whether other processes used this one's processors; see record/disturbance.hpp.
class ProcessorUse {
 public:
  ProcessorUse();

  /// The field `processors` of a "train" event.
  Json since_start() const;

 private:
  double own_s_;
  double busy_s_;
};

/// Versions, processor, affinity, load and the allow-listed variables.
Json host_environment();

/// Whether a person watches standard error, also through a launcher that forwards it.
bool stderr_is_terminal();

}  // namespace lockstep
