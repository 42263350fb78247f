add_folder_library(model SOURCES *.c
    LINKS asr_formats asr_kernels OpenMP::OpenMP_C PkgConfig::DEFLATE PkgConfig::ICU PkgConfig::JANSSON)
