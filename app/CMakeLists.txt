add_folder_library(app SOURCES *.c LINKS asr_model asr_data asr_metrics asr_distributed PkgConfig::CURL PkgConfig::JANSSON
    PkgConfig::NETTLE)
# The tests link this library, and have their own main.
get_target_property(sources asr_app SOURCES)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
set_target_properties(asr_app PROPERTIES SOURCES "${sources}")

target_compile_definitions(asr_app PUBLIC ASRTRAIN_VERSION="${PROJECT_VERSION}")

# The program is linked twice. To make room for a second run path, CMake would pad the first with an empty entry, and
# the loader would then take libraries from the working folder, which may be a downloaded data set.
foreach(program asrtrain asrtrain_installed)
    add_executable(${program} main.c)
    target_link_libraries(${program} PRIVATE asr_app)
    set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON) # the CUDA module calls back into the program
endforeach()
add_dependencies(asrtrain asrtrain_installed) # so that an installation is never the older one
# That module lies beside the program in the build folder, and in a folder of its own once installed.
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(asrtrain PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH $ORIGIN)
set_target_properties(asrtrain_installed PROPERTIES
    OUTPUT_NAME asrtrain BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/${to_libraries}/asrtrain)

# The same holds for the configs that are found by name.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/configs ${PROJECT_BINARY_DIR}/installed-configs SYMBOLIC)
file(RELATIVE_PATH to_data ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR})
set_property(SOURCE config/choice.c PROPERTY COMPILE_DEFINITIONS CONFIGS_FROM_PROGRAM="${to_data}/asrtrain/configs")
set_property(SOURCE help/version.c PROPERTY COMPILE_DEFINITIONS
    COMPILER="${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}" SENTENCEPIECE_VERSION="${SENTENCEPIECE_VERSION}")

# The program writes its own man page and completion script, for cmake/Install.cmake.
add_custom_command(TARGET asrtrain POST_BUILD
    COMMAND asrtrain help --man > asrtrain.1
    COMMAND gzip -9nf asrtrain.1
    COMMAND asrtrain help --completion > asrtrain.bash
    BYPRODUCTS asrtrain.1.gz asrtrain.bash
    VERBATIM)
