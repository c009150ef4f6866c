# Under pip, builds against the PyTorch that the Python being installed into has, with CUDA if that has it.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(LOCKSTEP_PYTHON "${Python_EXECUTABLE}" CACHE FILEPATH "" FORCE)
if(NOT LOCKSTEP_TRAINER)
  return()
endif()

# An installer hides the user's packages from the build. pip does it with variables, which -E ignores, and
# uv with an environment of its own.
foreach(python "${Python_EXECUTABLE}" "${Python_EXECUTABLE};-E" "$ENV{VIRTUAL_ENV}/bin/python;-E" "python3;-E")
  execute_process(COMMAND ${python} "${PROJECT_SOURCE_DIR}/harness/python/lockstep_bench/pytorch.py"
                  OUTPUT_VARIABLE pytorch RESULT_VARIABLE not_found ERROR_QUIET)
  if(NOT not_found)
    break()
  endif()
endforeach()
if(not_found)
  find_library(TORCH_CPU_LIBRARY torch_cpu) # A LibTorch on CMAKE_PREFIX_PATH will do as well.
  if(NOT TORCH_CPU_LIBRARY)
    message(WARNING "There is no PyTorch, so this builds the analyzer and the recorder, and not the harness.")
    set(LOCKSTEP_TRAINER OFF)
  endif()
  return()
endif()

string(JSON pytorch_folder GET "${pytorch}" folder)
string(JSON pytorch_build GET "${pytorch}" build)
string(JSON pytorch_cuda GET "${pytorch}" build cuda)
message(STATUS "Building against the PyTorch in ${pytorch_folder}")
set(TORCH_CPU_LIBRARY "${pytorch_folder}/lib/libtorch_cpu.so")
set(TORCH_INCLUDE "${pytorch_folder}/include")
if(pytorch_cuda)
  option(LOCKSTEP_CUDA "" ON)
endif()
file(WRITE "${PROJECT_BINARY_DIR}/pytorch.json" "${pytorch_build}\n")
install(FILES "${PROJECT_BINARY_DIR}/pytorch.json" DESTINATION .)
