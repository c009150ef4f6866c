find_package(GTest REQUIRED)

add_library(fake_nvml MODULE support/fake_nvml.cpp)
lockstep_folder(unit-tests PROGRAM IN unit AS tests/unit USES formats report data launch GTest::gmock_main)
lockstep_headers(unit-tests support tests/support)
target_compile_definitions(unit-tests PRIVATE "FAKE_NVML=\"$<TARGET_FILE:fake_nvml>\""
                                              "FIXTURES=\"${CMAKE_CURRENT_SOURCE_DIR}/fixtures\"")
add_dependencies(unit-tests fake_nvml)
set(test_programs unit-tests)

if(LOCKSTEP_TRAINER)
  lockstep_folder(torch-tests PROGRAM IN torch AS tests/torch LIBTORCH USES tasks GTest::gmock_main)
  lockstep_headers(torch-tests support tests/support)

  # These two are for the sanitizers, and link no more than they test. A plain build makes them only on request.
  lockstep_folder(thread-tests PROGRAM IN threads AS tests/threads LIBTORCH USES comm GTest::gmock_main)
  lockstep_headers(thread-tests support tests/support)
  lockstep_folder(kernel-tests PROGRAM IN kernels AS tests/kernels LIBTORCH USES kernels GTest::gmock_main)
  if(LOCKSTEP_SANITIZE)
    target_sources(kernel-tests PRIVATE torch/kernels_test.cpp)
  endif()
  set_target_properties(thread-tests kernel-tests PROPERTIES EXCLUDE_FROM_ALL ${LOCKSTEP_UNITY})
  list(APPEND test_programs torch-tests thread-tests kernel-tests)

  # Only the wheel uses this file, in a unity build. The CUDA files, the other optional ones, always compile alone.
  if(LOCKSTEP_MPI AND NOT LOCKSTEP_UNITY)
    add_library(no_mpi OBJECT ../harness/trainer/comm/no_mpi.cpp)
    target_link_libraries(no_mpi PRIVATE comm)
  endif()

  add_executable(instrument-probe ../scripts/benchmarks/probes/instrument.cpp)
  add_executable(fma-probe ../scripts/benchmarks/probes/fma.cpp)
  target_link_libraries(instrument-probe PRIVATE record)
  target_link_libraries(fma-probe PRIVATE avx2_kernels)
  add_custom_target(probes DEPENDS instrument-probe fma-probe)
endif()

if(LOCKSTEP_TRAINER AND NOT LOCKSTEP_CUDA)
  # Its objects are named outright, so that the linker takes them in place of no_cuda.cpp and no_nccl.cpp.
  lockstep_folder(stand_in AS tests/stand_in LIBTORCH USES comm WITHOUT stand_in_test.cpp)
  target_compile_definitions(stand_in PRIVATE "FAKE_NVML=\"$<TARGET_FILE:fake_nvml>\"")
  add_dependencies(stand_in fake_nvml)
  add_executable(harness-stand-in $<TARGET_OBJECTS:harness> $<TARGET_OBJECTS:stand_in>)
  add_dependencies(harness-stand-in harness)
  target_link_libraries(harness-stand-in PRIVATE stand_in job report)
  add_executable(stand-in-tests stand_in/stand_in_test.cpp $<TARGET_OBJECTS:stand_in>)
  target_link_libraries(stand-in-tests PRIVATE stand_in GTest::gmock_main)
  list(APPEND test_programs stand_in stand-in-tests)
endif()

# Optimising the tests' own code would double their compile time and save nothing.
foreach(program IN LISTS test_programs)
  target_compile_options(${program} PRIVATE -O0)
endforeach()
