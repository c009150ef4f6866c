// Takes the place of mpi.cpp and mpi_session.cpp in a build without MPI, such as the wheel.

#include "core/error.hpp"
#include "trainer/comm/backend.hpp"
#include "trainer/comm/mpi_session.hpp"

namespace lockstep {
namespace {

[[noreturn]] void refuse_mpi() {
  throw InputError(
      "backend: mpi is not in this build of Lockstep, which was made without MPI; use backend gloo or nccl, "
      "or build from source with scripts/build");
}

}  // namespace

std::string mpi_family() { return "none"; }
std::string mpi_version() { return "none"; }
void check_mpi_launcher(const Launch& /*launch*/) { refuse_mpi(); }
void start_mpi(const Launch& /*launch*/, const std::string& /*interface*/) { refuse_mpi(); }
void finish_mpi() {}
std::string mpi_broadcast(std::string /*text*/) { refuse_mpi(); }  // NOLINT(*-unnecessary-value-param)
bool mpi_is_compiled() { return false; }

std::unique_ptr<Backend> make_mpi(Session& /*session*/, Device& /*device*/) { refuse_mpi(); }

}  // namespace lockstep
