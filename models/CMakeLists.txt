lockstep_folder(avx2_kernels IN kernels/avx2 AS models/kernels/avx2)
set_target_properties(avx2_kernels PROPERTIES DISABLE_PRECOMPILE_HEADERS ON) # It has other flags.
# Without contraction the kernels would not use FMA.
target_compile_options(avx2_kernels PRIVATE -O3 -ffp-contract=fast)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(avx2_kernels PRIVATE -mavx2 -mfma)
endif()

# row_kernels(NAME LANES flags...): one build of the transformer's kernels, whose table is rows::with_NAME.
function(row_kernels name lanes)
  set(target ${name}_row_kernels)
  lockstep_folder(${target} IN kernels/rows AS models/kernels/rows)
  set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  target_compile_definitions(${target} PRIVATE ROW_NAMESPACE=${name}_build ROW_LANES=${lanes} ROW_KERNELS=with_${name})
  target_compile_options(${target} PRIVATE -O3 -ffp-contract=fast -fno-math-errno)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(${target} PRIVATE -mavx2 -mfma ${ARGN})
  endif()
endfunction()
row_kernels(avx2 8)
row_kernels(avx512 16 -mavx512f -mavx512dq -mavx512vl)

lockstep_folder(kernels AS models/kernels LIBTORCH USES avx2_kernels avx2_row_kernels avx512_row_kernels WITHOUT avx2/ rows/)
lockstep_folder(models IN . AS models LIBTORCH USES record kernels WITHOUT kernels/)
