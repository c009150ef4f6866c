#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include "core/error.hpp"
#include "core/files.hpp"

namespace lockstep {

/// A folder that goes when the test ends.
class Scratch {
 public:
  Scratch() { make_folder(folder_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  fs::path operator/(const std::string& name) const { return folder_ / name; }

  fs::path write(const std::string& name, std::string_view bytes) const {
    write_file(folder_ / name, bytes);
    return folder_ / name;
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("lockstep-test-" + std::to_string(getpid()));
};

inline auto refused_with(const std::string& part) {
  return testing::ThrowsMessage<InputError>(testing::HasSubstr(part));
}

}  // namespace lockstep
