#pragma once

#include <cstddef>
#include <functional>

namespace lockstep {

/// Calls `work` with each number below `count`, on up to four threads. If some calls throw, so does this, as
/// the first of them did.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace lockstep
