#include "trainer/launch/host.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "core/version.hpp"
#include "record/variables.hpp"
#include "trainer/launch/launcher.hpp"

namespace lockstep {
namespace {

std::string first_line(const fs::path& path) { return std::string(trim(read_start(path, 256))); }

/// The value in a file of "key: value" or "key=value" lines.
std::string field_in(const fs::path& path, std::string_view key, char separator) {
  for (const std::string& line : split(read_start(path, 16'384), '\n')) {
    const std::size_t at = line.find(separator);
    if (at == std::string::npos || trim(line.substr(0, at)) != key) continue;
    std::string value(trim(line.substr(at + 1)));
    std::erase(value, '"');
    return value;
  }
  return {};
}

std::string link_target(const fs::path& link) {
  std::error_code ignored;
  return fs::read_symlink(link, ignored);
}

utsname system_names() {
  utsname names{};
  uname(&names);
  return names;
}

/// "0-3,8".
std::string cpu_ranges(const std::vector<int>& cpus) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(cpus[first])
                                   : fmt::format("{}-{}", cpus[first], cpus[last]));
  }
  return join(ranges, ",");
}

std::optional<double> quota_in(const fs::path& group) {
  std::vector<std::string> parts = split(first_line(group / "cpu.max"), ' ');
  if (parts.size() != 2)
    parts = {first_line(group / "cpu.cfs_quota_us"), first_line(group / "cpu.cfs_period_us")};
  const double quota = parse_number(parts[0]).value_or(0);
  const double period = parse_number(parts[1]).value_or(0);
  return quota > 0 && period > 0 ? std::optional<double>(quota / period) : std::nullopt;
}

/// Of the processors that this thread may run on: in programs, in the kernel, and taken by the hypervisor.
/// Interrupts are left out, since the job's own traffic causes them.
double busy_seconds() {
  const std::vector<int> cpus = allowed_cpus();
  double ticks = 0;
  for (const std::string& line : split(read_start("/proc/stat", limits::mebibyte), '\n')) {
    if (!line.starts_with("cpu")) break;
    const std::vector<std::string> fields = split(line, ' ');
    if (!std::ranges::binary_search(cpus, parse_integer(fields[0].substr(3)).value_or(-1))) continue;
    for (const std::size_t user_nice_system_or_steal : {1, 2, 3, 8}) {
      if (user_nice_system_or_steal < fields.size())
        ticks += parse_number(fields[user_nice_system_or_steal]).value_or(0);
    }
  }
  return ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

std::size_t cores_among(const std::vector<int>& cpus) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string siblings =
        first_line(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return cores.size();
}

double own_status_bytes(const char* field) {
  const std::string text = field_in("/proc/self/status", field, ':');
  return 1024 * parse_number(text.substr(0, text.find(' '))).value_or(0);
}

}  // namespace

std::string host_name() { return system_names().nodename; }

std::string machine_id() {
  const std::string boot = first_line("/proc/sys/kernel/random/boot_id");
  return boot.empty() ? host_name() : boot;
}

std::string host_id() { return machine_id() + link_target("/proc/self/ns/net") + host_name(); }

int parent_of(int process) {
  return static_cast<int>(
      parse_integer(field_in(fmt::format("/proc/{}/status", process), "PPid", ':')).value_or(0));
}

std::vector<int> allowed_cpus() {
  std::array<cpu_set_t, 8> sets{};
  if (sched_getaffinity(0, sizeof sets, sets.data()) != 0) return {0};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < static_cast<int>(sizeof sets) * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof sets, sets.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int threads_per_core() {
  const auto count = [](const char* key) {
    return parse_integer(field_in("/proc/cpuinfo", key, ':')).value_or(1);
  };
  return static_cast<int>(
      std::max<std::int64_t>(1, count("siblings") / std::max<std::int64_t>(1, count("cpu cores"))));
}

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  for (const std::string& line : split(read_start(root / "proc/self/cgroup", 16'384), '\n')) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = split(fields[1], ',');
    if (!controllers.empty() && std::ranges::find(controllers, "cpu") == controllers.end()) continue;
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      const std::optional<double> quota = quota_in(root / "sys/fs/cgroup" / fields[1] / group);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (group.empty()) break;
    }
  }
  return tightest;
}

double resident_memory_bytes() { return own_status_bytes("VmRSS"); }

// Unlike getrusage, this does not count the launcher's pages from before exec.
double peak_memory_bytes() { return own_status_bytes("VmHWM"); }

std::optional<double> load_average() {
  double load = 0;
  return getloadavg(&load, 1) == 1 ? std::optional<double>(load) : std::nullopt;
}

ProcessorUse::ProcessorUse() : own_s_(cpu_seconds()), busy_s_(busy_seconds()) {}

Json ProcessorUse::since_start() const {
  const std::vector<int> cpus = allowed_cpus();
  return {{"id", fmt::format("{:08x}", crc32_of(cpus, crc32_of(machine_id())))},
          {"cores", cores_among(cpus)},
          {"own_s", cpu_seconds() - own_s_},
          {"busy_s", busy_seconds() - busy_s_}};
}

Json host_environment() {
  Json variables = Json::object();
  const auto add = [&](const char* name) {
    if (const auto value = process_variable(name)) variables[name] = *value;
  };
  std::ranges::for_each(other_recorded_variables, add);
  std::ranges::for_each(tuning_variables, add);
  const utsname names = system_names();
  const std::string cpu = field_in("/proc/cpuinfo", "model name", ':');
  return {{"lockstep", version()},
          {"commit", commit()},
          {"compiler", __VERSION__},
          {"build", is_debug_build() ? "debug" : "release"},
          {"os", field_in("/etc/os-release", "PRETTY_NAME", '=')},
          {"kernel", names.release},
          {"cpu", cpu.empty() ? names.machine : cpu},
          {"cpus", sysconf(_SC_NPROCESSORS_ONLN)},
          {"affinity", cpu_ranges(allowed_cpus())},
          {"cpu_quota", or_null(cpu_quota())},
          {"memory_bytes", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)},
          {"load", or_null(load_average())},
          {"variables", variables}};
}

bool stderr_is_terminal() {
  if (process_variable("TERM").value_or("dumb") == "dumb") return false;
  if (!process_variable("OMPI_COMM_WORLD_RANK") && !process_variable("PMI_RANK"))
    return isatty(STDERR_FILENO) != 0;
  const std::string launcher_stderr = link_target(fmt::format("/proc/{}/fd/2", getppid()));
  return launcher_stderr.starts_with("/dev/pts/") || launcher_stderr.starts_with("/dev/tty");
}

}  // namespace lockstep
