add_library(lockstep_options INTERFACE)
target_include_directories(lockstep_options INTERFACE "${PROJECT_SOURCE_DIR}/harness" "${PROJECT_SOURCE_DIR}")
target_compile_options(lockstep_options INTERFACE
  -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-reference> # GCC guesses, and is wrong about every member(json, "key").
  "-ffile-prefix-map=${PROJECT_SOURCE_DIR}/="
  $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
if(LOCKSTEP_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(lockstep_options INTERFACE ${sanitizers} -D_GLIBCXX_ASSERTIONS -O0) # Optimised, they take three times as long to compile.
  target_link_options(lockstep_options INTERFACE ${sanitizers})
endif()

# lockstep_folder(NAME [PROGRAM] [IN folder] [USES targets...] [WITHOUT files...] [APART files...])
# One target from a folder's .cpp files. APART names those that must not share a unit with the rest.
function(lockstep_folder name)
  cmake_parse_arguments(arg "PROGRAM" "IN" "USES;WITHOUT;APART" ${ARGN})
  if(NOT arg_IN)
    set(arg_IN "${name}")
  endif()
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "${arg_IN}/*.cpp")
  list(REMOVE_ITEM sources "" ${arg_WITHOUT})
  if(arg_PROGRAM)
    add_executable(${name} ${sources})
  else()
    add_library(${name} STATIC ${sources})
  endif()
  target_link_libraries(${name} PUBLIC lockstep_options ${arg_USES})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(arg_APART)
    set_source_files_properties(${arg_APART} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()
