#include "analyzer/formats/dead_logs.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::array test_failures = {"Test NCCL failure", "Test CUDA failure", "Test HIP failure",
                                      "Test timeout", "Test failure"};

/// Broad, since an error that is missed lets a cluster pass. What is known to be harmless is listed below.
constexpr std::array launcher_errors = {
    // Slurm and PBS.
    "srun: error", "slurmstepd: error", "CANCELLED", "job killed", "has been revoked", "Force Terminated",
    // Open MPI, and MPICH's Hydra.
    "run noticed that", "run detected that", "was unable to", "has lost communication",
    "daemon has unexpectedly failed", "not enough slots available", "MPI_ABORT was invoked",
    "An error occurred in MPI_", "time limit for job execution", "BAD TERMINATION",
    // NCCL and UCX.
    "Got completion", "WARN Cuda failure", "retry count exceeded",
    // ssh, and the shell.
    "ssh: ", "ssh exited with", "Permission denied (publickey", "Host key verification failed",
    "closed by remote host", "_exchange_identification", "send disconnect", "error while loading shared",
    "command not found", "Segmentation fault"};

/// Jobs that go on to run well print these too.
constexpr std::array harmless_notices = {
    // Open MPI.
    "find any relevant network interfaces", "find a usable compression library",
    "attributes of your terminal",
    // Slurm.
    "TMPDIR", "going to /tmp instead",
    // The loader, and login scripts.
    "no version information available", "bashrc: line", "profile: line", "/etc/profile.d/",
    "module: command not found"};

bool has_any_of(std::string_view text, std::span<const char* const> signs) {
  return std::ranges::any_of(signs,
                             [&](const char* sign) { return text.find(sign) != std::string_view::npos; });
}

}  // namespace

bool is_test_failure(std::string_view line) { return has_any_of(line, test_failures); }

std::string dead_test_error(std::string_view line) {
  if (!is_test_failure(line) && (!has_any_of(line, launcher_errors) || has_any_of(line, harmless_notices)))
    return "";
  const std::string_view text = trim(line).substr(0, 200);
  const std::size_t equals = text.find('=');
  return equals == std::string_view::npos ? std::string(text) : fmt::format("{}=...", text.substr(0, equals));
}

bool hints_at_trouble(std::string_view text) {
  constexpr std::array words = {"error",      "fail",      "fatal",   "abort",     "warn",   "killed",
                                "terminated", "closed",    "refused", "denied",    "unable", "cannot",
                                "could not",  "not found", "no such", "timed out", "timeout"};
  return has_any_of(lower(std::string(text)), words);
}

}  // namespace lockstep
