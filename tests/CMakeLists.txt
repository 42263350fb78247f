# tests/<folder>/test_*.c is one cmocka program each, linked to that folder's library. tests/cli/test_*.py run the
# built program as a user would.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
find_program(PYTEST NAMES pytest-3 pytest REQUIRED)

add_folder_library(test_support SOURCES support/*.c LINKS asr_base PkgConfig::CMOCKA PkgConfig::JANSSON)
target_compile_definitions(asr_test_support PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

foreach(folder base kernels distributed tokenizer formats metrics data model app)
    file(GLOB programs CONFIGURE_DEPENDS ${folder}/test_*.c)
    foreach(program ${programs})
        cmake_path(GET program STEM stem)
        string(REPLACE test_ ${folder}_ name ${stem})
        add_executable(${name} ${program})
        target_link_libraries(${name} PRIVATE asr_${folder} asr_test_support $<$<STREQUAL:${folder},tokenizer>:asr_metrics>)
        set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON) # for the CUDA module
        add_test(NAME ${name} COMMAND ${name})
        set_property(TEST ${name} PROPERTY ENVIRONMENT HF_HUB_OFFLINE=1) # no test may reach the real hub
        if(folder MATCHES "kernels|distributed" AND TARGET asr_cuda_sources) # see kernels/devices.h
            set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
                ASRTRAIN_CUDA_MODULE=$<TARGET_FILE:asrtrain_cuda_emulated> ASRTRAIN_EMULATION_ORDER=shuffle)
        endif()
    endforeach()
endforeach()

file(GLOB scripts CONFIGURE_DEPENDS cli/test_*.py)
foreach(script ${scripts})
    cmake_path(GET script STEM stem)
    string(REPLACE test_ cli_ name ${stem})
    add_test(NAME ${name} COMMAND ${PYTEST} ${script})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT ASRTRAIN=$<TARGET_FILE:asrtrain>)
endforeach()

# These start hundreds of tiny runs, in each of which oneDNN would spend a third of the time generating its sgemm. The
# other modules, the parity tests and selftest keep the GEMMs that this CPU gets by default.
foreach(name configs delivery families frame_cache hub inputs outputs ranks resume transfer validation_sets)
    set_property(TEST cli_${name} APPEND PROPERTY ENVIRONMENT ASRTRAIN_GEMM=own)
endforeach()

# Every CPU kernel against the reference, with the best instruction set at hand and with each lesser one.
add_test(NAME selftest_cpu COMMAND asrtrain selftest --accelerator cpu)
function(add_lesser_selftest set)
    add_test(NAME selftest_cpu_${set} COMMAND asrtrain selftest --accelerator cpu ${ARGN})
    set_tests_properties(selftest_cpu_${set} PROPERTIES ENVIRONMENT ASRTRAIN_CPU=${set})
endfunction()
add_lesser_selftest(portable)
file(STRINGS /proc/cpuinfo has_avx512 REGEX "^flags.* avx512vl" LIMIT_COUNT 1)
if(has_avx512) # otherwise these would all repeat selftest_cpu
    add_lesser_selftest(avx2)
    # These two differ from each other and from AMX in bf16 and int8, and kernels_int8 tries every level.
    add_lesser_selftest(avx512 --only bf16)
    add_lesser_selftest(avx512f --only bf16)
endif()
# Which GEMMs go to oneDNN by default depends on the CPU.
add_test(NAME selftest_cpu_onednn COMMAND asrtrain selftest --accelerator cpu --only linear/f32)
set_tests_properties(selftest_cpu_onednn PROPERTIES ENVIRONMENT ASRTRAIN_GEMM=onednn)

add_test(NAME formats COMMAND ${PYTEST} ${CMAKE_CURRENT_SOURCE_DIR}/formats/test_formats.py)
set_tests_properties(formats PROPERTIES ENVIRONMENT ASRTRAIN=$<TARGET_FILE:asrtrain>)

add_subdirectory(faults)
add_subdirectory(fuzz)

if(TARGET asr_cuda_sources)
    add_subdirectory(emulation)
endif()
