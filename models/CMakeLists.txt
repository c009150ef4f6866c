lockstep_folder(avx2_kernels IN kernels/avx2)
# Without contraction the kernels would not use FMA.
target_compile_options(avx2_kernels PRIVATE -O3 -ffp-contract=fast)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(avx2_kernels PRIVATE -mavx2 -mfma)
endif()
lockstep_folder(kernels USES avx2_kernels libtorch)
lockstep_folder(models IN . USES core kernels)
