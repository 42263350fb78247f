# Language levels, warnings and instrumentation, for every target.
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Asserts stay on: they guard against our own bugs and none is in an inner loop.
set(CMAKE_C_FLAGS_RELEASE -O2)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_C_STANDARD 17)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF) # so that the level is on the command line, where clang-tidy reads it
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wvla;-Wno-missing-field-initializers;-fopenmp-simd>"
    "$<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes;-Wstrict-prototypes>")
# clang warns where it declines a pragma to unroll or vectorise, as it does under sanitizers. The results are the same.
add_compile_options($<$<COMPILE_LANG_AND_ID:C,Clang>:-Wno-pass-failed>)
if(ASRTRAIN_WERROR)
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()
if(ASRTRAIN_SANITIZE)
    add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${ASRTRAIN_SANITIZE};-fno-sanitize-recover=all;-O1;-g1>")
    add_link_options("$<$<LINK_LANGUAGE:C,CXX>:-fsanitize=${ASRTRAIN_SANITIZE}>")
endif()
if(ASRTRAIN_SANITIZE MATCHES address AND NOT ASRTRAIN_FUZZ)
    # These take half of the build's time, and a bad pointer that is followed is caught without them.
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fno-sanitize=null,pointer-overflow,object-size,vptr>)
endif()
if(ASRTRAIN_COVERAGE)
    # The emulated card builds the .cu sources as C++, so they are counted too. Threads race on the counters, and
    # without -fno-ivopts GCC may use one as a loop's own index, which makes a kernel's result wrong.
    add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:--coverage;-O1;-fno-ivopts>")
    add_link_options(--coverage)
endif()
if(ASRTRAIN_FUZZ)
    if(NOT CMAKE_C_COMPILER_ID MATCHES Clang OR NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
        message(FATAL_ERROR "ASRTRAIN_FUZZ needs clang: configure a new folder with CC=clang CXX=clang++")
    endif()
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=fuzzer-no-link>)
    add_link_options($<$<LINK_LANGUAGE:C,CXX>:-fsanitize=fuzzer-no-link>)
endif()

# A static library asr_<name> of the sources that match the patterns, in the calling folder and below.
function(add_folder_library name)
    cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_SOURCES})
    add_library(asr_${name} STATIC ${sources})
    target_link_libraries(asr_${name} PUBLIC ${ARG_LINKS})
endfunction()
