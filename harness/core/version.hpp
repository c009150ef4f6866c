#pragma once

namespace lockstep {

const char* version();

/// The commit that was built, with "-dirty" after it for an edited tree; "unknown" outside git.
const char* commit();

/// False for the wheel, which leaves MPI out.
bool built_with_mpi();

/// Whether this build has optimisation off or assertions on.
constexpr bool is_debug_build() {
#if defined(NDEBUG) && defined(__OPTIMIZE__)
  return false;
#else
  return true;
#endif
}

}  // namespace lockstep
