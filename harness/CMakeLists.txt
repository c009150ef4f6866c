set(version_source "${CMAKE_CURRENT_BINARY_DIR}/version.cpp")
add_custom_target(write_version
  COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DOUTPUT=${version_source}"
          "-DVERSION=${PROJECT_VERSION}" -P "${PROJECT_SOURCE_DIR}/cmake/write_version.cmake"
  BYPRODUCTS "${version_source}" COMMENT "Reading the commit")
add_library(version STATIC "${version_source}")
add_dependencies(version write_version)

lockstep_folder(core USES version fmt::fmt nlohmann_json::nlohmann_json cxxopts::cxxopts Threads::Threads)
lockstep_folder(config USES core PkgConfig::yaml)
lockstep_folder(archive USES core LibArchive::LibArchive PkgConfig::libzip ZLIB::ZLIB)
lockstep_folder(formats USES archive)
lockstep_folder(analysis USES archive)
target_include_directories(analysis SYSTEM PRIVATE "${BOOST_MATH_INCLUDE}")
lockstep_folder(timing USES core)
lockstep_folder(launch USES config)
lockstep_folder(data USES config LibArchive::LibArchive PkgConfig::images ZLIB::ZLIB)

if(NOT LOCKSTEP_TRAINER)
  return()
endif()

lockstep_folder(device USES timing launch libtorch WITHOUT device/no_cuda.cpp)
lockstep_folder(comm USES device MPI::MPI_C WITHOUT comm/no_nccl.cpp)
target_include_directories(comm SYSTEM PRIVATE comm/gloo_headers)
target_compile_definitions(comm PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
lockstep_folder(aggregate USES comm)
lockstep_folder(train USES aggregate archive data models)
lockstep_folder(job USES train)
add_executable(harness main.cpp)
target_link_libraries(harness PRIVATE job)
install(TARGETS harness)

if(LOCKSTEP_CUDA)
  include("${PROJECT_SOURCE_DIR}/cmake/cuda.cmake")
else()
  target_sources(device PRIVATE device/no_cuda.cpp)
  target_sources(comm PRIVATE comm/no_nccl.cpp)
endif()
