set(version_source "${CMAKE_CURRENT_BINARY_DIR}/version.cpp")
add_custom_target(write_version
  COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DOUTPUT=${version_source}"
          "-DVERSION=${PROJECT_VERSION}" "-DMPI=$<IF:$<BOOL:${LOCKSTEP_MPI}>,true,false>"
          -P "${PROJECT_SOURCE_DIR}/cmake/write_version.cmake"
  BYPRODUCTS "${version_source}" COMMENT "Reading the commit")
add_library(version STATIC "${version_source}")
add_dependencies(version write_version)

# The layers, from the bottom up. A layer can include only what its USES lead to; see docs/architecture.md.
lockstep_folder(core USES version formatting nlohmann_json::nlohmann_json cxxopts::cxxopts Threads::Threads ZLIB::ZLIB
  ${ICONV_LIBRARY})
lockstep_folder(catalog USES core)
foreach(name gpus.json image_models.json large_models.json)
  file(READ catalog/${name} data)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT [[R"json(@data@)json"]] @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS catalog/${name})
endforeach()
target_include_directories(catalog PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/embedded")
lockstep_folder(record USES catalog LibArchive::LibArchive PkgConfig::libzip)
target_link_libraries(record PRIVATE boost_math)

lockstep_folder(formats IN analyzer/formats USES record simdjson::simdjson)
lockstep_folder(simulator IN analyzer/simulator USES record)
target_link_libraries(simulator PRIVATE Eigen3::Eigen)
lockstep_folder(analysis IN analyzer/analysis USES simulator)
lockstep_folder(report IN analyzer/report USES analysis)
lockstep_folder(commands IN analyzer/commands USES report formats)
target_link_libraries(analysis PRIVATE boost_math)
target_link_libraries(report PRIVATE boost_math)
include("${PROJECT_SOURCE_DIR}/cmake/assets.cmake")
add_executable(analyzer analyzer/main.cpp)
target_link_libraries(analyzer PRIVATE commands)
install(TARGETS analyzer)

lockstep_folder(config IN trainer/config USES record PkgConfig::yaml)
lockstep_folder(launch IN trainer/launch USES config ${CMAKE_DL_LIBS})
lockstep_folder(data IN trainer/data USES config LibArchive::LibArchive PkgConfig::images)

lockstep_folder(recorder USES launch WITHOUT main.cpp)
add_executable(lockstep-journal recorder/main.cpp)
target_link_libraries(lockstep-journal PRIVATE recorder)
install(TARGETS lockstep-journal)

if(NOT LOCKSTEP_TRAINER)
  return()
endif()

lockstep_folder(device IN trainer/device LIBTORCH USES launch WITHOUT cuda/ no_cuda.cpp)
lockstep_folder(comm IN trainer/comm LIBTORCH USES device WITHOUT nccl.cpp no_nccl.cpp mpi.cpp mpi_session.cpp no_mpi.cpp)
target_include_directories(comm SYSTEM PRIVATE trainer/comm/gloo_headers)
if(LOCKSTEP_MPI)
  target_sources(comm PRIVATE trainer/comm/mpi.cpp trainer/comm/mpi_session.cpp)
  target_link_libraries(comm PRIVATE MPI::MPI_C)
  target_compile_definitions(comm PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
else()
  target_sources(comm PRIVATE trainer/comm/no_mpi.cpp)
endif()
if(LOCKSTEP_CUDA)
  include("${PROJECT_SOURCE_DIR}/cmake/cuda.cmake")
else()
  target_sources(device PRIVATE trainer/device/no_cuda.cpp)
  target_sources(comm PRIVATE trainer/comm/no_nccl.cpp)
  # As objects of their own, these two give way to the tests' stand-in accelerator, which defines the same names.
  set_source_files_properties(trainer/device/no_cuda.cpp trainer/comm/no_nccl.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
lockstep_folder(workloads IN trainer/workloads LIBTORCH USES device data models)
lockstep_folder(strategies IN trainer/strategies LIBTORCH USES comm models)
lockstep_folder(tasks IN trainer/tasks LIBTORCH USES workloads strategies)
lockstep_folder(job IN trainer/job LIBTORCH USES tasks)

# Only the program's own files see the report layer, for --list and for the summary at the end of a run.
add_executable(harness trainer/main.cpp trainer/listing.cpp)
target_link_libraries(harness PRIVATE job report)
set_target_properties(harness PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY})

lockstep_folder(sweep USES formats launch WITHOUT sweep_main.cpp ab_main.cpp)
add_executable(lockstep-sweep sweep/sweep_main.cpp)
add_executable(lockstep-ab sweep/ab_main.cpp)
target_link_libraries(lockstep-sweep PRIVATE sweep)
target_link_libraries(lockstep-ab PRIVATE sweep report)
install(TARGETS harness lockstep-sweep lockstep-ab)
add_custom_target(programs DEPENDS harness analyzer lockstep-sweep lockstep-ab lockstep-journal)
