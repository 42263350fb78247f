# The CPU back end. Its kernels are written once and compiled for each instruction set; device.c picks one at run time.
set(common device.c heads/lattice.c parallel.c)
file(GLOB_RECURSE per_level CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM per_level ${common})

target_sources(asr_kernels PRIVATE ${common})
target_link_libraries(asr_kernels PRIVATE OpenMP::OpenMP_C Threads::Threads ${DNNL_LIBRARY} m)

# The tile keeps only the checks of its addresses. The others put its sums in memory, and make a model five times slower.
if(ASRTRAIN_SANITIZE AND NOT ASRTRAIN_FUZZ)
    set_source_files_properties(gemm/tile.c PROPERTIES
        COMPILE_OPTIONS "-O2;-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope")
endif()

function(add_cpu_level level)
    add_library(asr_cpu_${level} OBJECT ${per_level})
    target_compile_definitions(asr_cpu_${level} PRIVATE LEVEL="${level}")
    target_compile_options(asr_cpu_${level} PRIVATE -ffp-contract=fast -fno-math-errno -Wno-psabi ${ARGN})
    target_sources(asr_kernels PRIVATE $<TARGET_OBJECTS:asr_cpu_${level}>)
endfunction()

add_cpu_level(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    add_cpu_level(avx2 -mfma -mavx2)
    add_cpu_level(avx512f ${avx512})
    add_cpu_level(avx512 ${avx512} -mavx512bf16)
    # Editors and clang-tidy need to see each source only once.
    set_target_properties(asr_cpu_portable asr_cpu_avx2 asr_cpu_avx512f PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
