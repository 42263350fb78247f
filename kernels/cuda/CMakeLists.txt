# The CUDA back end is a module that the program loads at run time, so that the program starts on any machine.
# tests/emulation builds the same sources for the CPU.
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    message(STATUS "No CUDA toolkit, 12 or newer, was found: building for the CPU only")
    return()
endif()

# What every build of the module shares. It takes the symbols of base/ from the program.
file(GLOB sources CONFIGURE_DEPENDS *.c *.cu */*.cu runtime/*.c gemm/*.c)
add_library(asr_cuda_sources INTERFACE)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(MPI_C_FOUND AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    set(ASRTRAIN_HAS_NCCL ON CACHE INTERNAL "")
    target_compile_definitions(asr_cuda_sources INTERFACE HAVE_NCCL)
    target_include_directories(asr_cuda_sources SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
else()
    message(STATUS "NCCL or MPI was not found: building for one GPU only")
    set(ASRTRAIN_HAS_NCCL OFF CACHE INTERNAL "")
    list(FILTER sources EXCLUDE REGEX "/nccl\\.c$")
endif()
target_sources(asr_cuda_sources INTERFACE ${sources})
target_include_directories(asr_cuda_sources SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(asr_cuda_sources INTERFACE ${CMAKE_DL_LIBS})

# cuDNN speeds up one convolution, which is a GEMM without it. Only version 9 on has this header.
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES cudnn_graph libcudnn_graph.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
    add_library(asr_cudnn INTERFACE)
    target_sources(asr_cudnn INTERFACE subsample/with_cudnn.c)
    target_include_directories(asr_cudnn SYSTEM INTERFACE ${CUDNN_INCLUDE_DIR})
    target_link_libraries(asr_cuda_sources INTERFACE asr_cudnn)
else()
    message(STATUS "cuDNN 9 was not found: subsampling will be slower on a GPU")
    target_sources(asr_cuda_sources INTERFACE subsample/without_cudnn.c)
endif()

# Sanitizers and coverage see nothing of what runs on a card.
if(ASRTRAIN_SANITIZE OR ASRTRAIN_COVERAGE)
    return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler")
enable_language(CUDA)

add_library(asrtrain_cuda MODULE)
target_link_libraries(asrtrain_cuda PRIVATE asr_cuda_sources CUDA::cublasLt)
target_compile_options(asrtrain_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills>)
if(ASRTRAIN_WERROR)
    target_compile_options(asrtrain_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xptxas=-Werror>")
endif()
set_target_properties(asrtrain_cuda PROPERTIES
    CUDA_STANDARD 17
    BUILD_WITH_INSTALL_RPATH ON # or CMake pads the run path: see app/CMakeLists.txt
    C_VISIBILITY_PRESET hidden
    CUDA_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    EXPORT_COMPILE_COMMANDS OFF) # clang-tidy reads these sources through the emulated build
# CMake leaves the toolkit's own folder out of a run path, and the system's loader may not know it. cuDNN and NCCL
# are not linked, but loaded from there when a run needs them.
foreach(library ${CUDA_cudart_LIBRARY} ${CUDA_cublasLt_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
    cmake_path(GET library PARENT_PATH folder)
    if(folder)
        target_link_options(asrtrain_cuda PRIVATE LINKER:-rpath,${folder})
    endif()
endforeach()
install(TARGETS asrtrain_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/asrtrain COMPONENT cuda)
