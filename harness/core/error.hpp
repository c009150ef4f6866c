#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace lockstep {

namespace exit_status {
constexpr int done = 0;
constexpr int failed = 1;
constexpr int bad_input = 2;
constexpr int gate_failed = 3;
constexpr int gate_undecided = 4;
constexpr int signal_base = 128;
}  // namespace exit_status

/// A failure that ends the program. Its message names the cause, the place and the remedy.
class Error : public std::runtime_error {
 public:
  Error(int status, const std::string& message) : std::runtime_error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

/// The user gave something that cannot work.
class InputError : public Error {
 public:
  template <class... Args>
  explicit InputError(fmt::format_string<Args...> text, Args&&... args)
      : Error(exit_status::bad_input, fmt::format(text, std::forward<Args>(args)...)) {}
};

/// The input was sound, but the work failed.
class RunError : public Error {
 public:
  template <class... Args>
  explicit RunError(fmt::format_string<Args...> text, Args&&... args)
      : Error(exit_status::failed, fmt::format(text, std::forward<Args>(args)...)) {}
};

inline int status_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? ours->status() : exit_status::failed;
}

}  // namespace lockstep
