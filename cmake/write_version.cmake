# Run at every build. The output changes, and so recompiles, only when the commit does.
set(COMMIT "")
if(EXISTS "${SOURCE}/.git")
  execute_process(
    COMMAND git describe --always --dirty --abbrev=12 --exclude=*
    WORKING_DIRECTORY "${SOURCE}"
    OUTPUT_VARIABLE COMMIT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(COMMIT MATCHES "-dirty$") # Two builds with different edits are different builds.
  execute_process(
    COMMAND git diff HEAD -- "harness/*.?pp" "models/*.?pp"
    WORKING_DIRECTORY "${SOURCE}"
    OUTPUT_VARIABLE edits ERROR_QUIET)
  string(SHA1 edits "${edits}")
  string(SUBSTRING "${edits}" 0 6 edits)
  string(APPEND COMMIT "-${edits}")
endif()
if(COMMIT STREQUAL "")
  set(COMMIT unknown)
endif()
configure_file("${SOURCE}/harness/core/version.cpp.in" "${OUTPUT}" @ONLY)
