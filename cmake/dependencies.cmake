find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
find_package(LibArchive REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(cxxopts 3.1 REQUIRED)
find_package(simdjson REQUIRED) # 3.0 or later. Its package would take a version here to mean that minor release alone.
find_package(Eigen3 REQUIRED NO_MODULE) # 3.4 or later. Its package would take a version here to mean that major release alone.
find_program(ESBUILD esbuild REQUIRED)
find_path(BOOST_MATH_INCLUDE boost/math/distributions/students_t.hpp REQUIRED)
add_library(boost_math INTERFACE) # Linked last, since its folder may also hold an fmt other than PyTorch's.
target_include_directories(boost_math SYSTEM INTERFACE "${BOOST_MATH_INCLUDE}")
find_library(ICONV_LIBRARY iconv) # glibc has iconv itself, but conda's header is that of GNU's separate library.
if(NOT ICONV_LIBRARY)
  set(ICONV_LIBRARY "")
endif()
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)
if(LOCKSTEP_TRAINER OR LOCKSTEP_TESTS)
  pkg_check_modules(images REQUIRED IMPORTED_TARGET libjpeg libpng libtiff-4>=4.5 libwebp libwebpdemux)
  find_package(GIF 5 REQUIRED) # giflib ships no pkg-config file.
  target_link_libraries(PkgConfig::images INTERFACE GIF::GIF)
endif()

add_library(formatting INTERFACE)
if(NOT LOCKSTEP_TRAINER)
  target_link_libraries(formatting INTERFACE fmt::fmt)
  return()
endif()

if(LOCKSTEP_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 REQUIRED COMPONENTS C)
endif()

# LibTorch's own CMake package demands a CUDA compiler for any CUDA build of it. Lockstep has no
# kernels to compile, so it finds the libraries itself, in a conda prefix, a wheel or the zip.
find_library(TORCH_CPU_LIBRARY torch_cpu)
if(NOT TORCH_CPU_LIBRARY)
  message(FATAL_ERROR "LibTorch was not found. Put its folder on CMAKE_PREFIX_PATH, or build the analyzer and the "
                      "recorder alone with LOCKSTEP_TRAINER=OFF. See docs/installing.md.")
endif()
get_filename_component(torch_folder "${TORCH_CPU_LIBRARY}" DIRECTORY)
find_library(TORCH_C10_LIBRARY c10 PATHS "${torch_folder}" NO_DEFAULT_PATH REQUIRED)
find_path(TORCH_INCLUDE ATen/ATen.h HINTS "${torch_folder}/../include" REQUIRED)

# at::parallel_for is inline, and without OpenMP it quietly runs on one thread.
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE "${TORCH_INCLUDE}" "${TORCH_INCLUDE}/torch/csrc/api/include")
target_compile_options(libtorch INTERFACE "-ffile-prefix-map=${TORCH_INCLUDE}/=") # Its inline assertions name their file.
target_compile_definitions(libtorch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(libtorch INTERFACE "${TORCH_CPU_LIBRARY}" "${TORCH_C10_LIBRARY}" OpenMP::OpenMP_CXX)
# The loader finds LibTorch's own dependencies when the program starts, and resolves every symbol then, not in mid-run.
target_link_options(libtorch INTERFACE "LINKER:--allow-shlib-undefined" "LINKER:-z,now")

# PyTorch's wheel and zip have a fmt of their own among their headers, and a program can use only one.
get_target_property(fmt_include fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
if(EXISTS "${TORCH_INCLUDE}/fmt/format.h" AND NOT TORCH_INCLUDE IN_LIST fmt_include)
  file(COPY "${TORCH_INCLUDE}/fmt" DESTINATION "${PROJECT_BINARY_DIR}/torch-fmt")
  target_include_directories(formatting SYSTEM INTERFACE "${PROJECT_BINARY_DIR}/torch-fmt")
  target_compile_definitions(formatting INTERFACE FMT_HEADER_ONLY)
else()
  target_link_libraries(formatting INTERFACE fmt::fmt)
endif()
