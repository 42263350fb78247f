# What `cmake --install` installs, and the packages that `cpack` makes of it. kernels/cuda adds the component "cuda".
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
set(generated ${PROJECT_BINARY_DIR}/app)

install(TARGETS asrtrain_installed)
install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/asrtrain)
install(FILES ${generated}/asrtrain.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${generated}/asrtrain.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME asrtrain)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
# The manual links to ../configs.
file(CREATE_LINK ../../asrtrain/configs ${PROJECT_BINARY_DIR}/configs-link SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/configs-link TYPE DOC RENAME configs)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The asrtrain authors" CACHE STRING "The maintainer that the packages name")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

# The tarball holds everything. The CUDA module gets a .deb of its own, which names none of NVIDIA's libraries, as they
# come under many package names and often from no package at all.
set(CPACK_DEB_COMPONENT_INSTALL ON)
get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS) # or CPack ignores a lone component, and its dependencies
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME asrtrain)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
string(REGEX MATCH "^[0-9]+" avformat_major ${AVFORMAT_VERSION})
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS libavformat${avformat_major}) # loaded at run time, so not found by the above
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS "ca-certificates, mpi-default-bin")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SUGGESTS asrtrain-cuda)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION
    "asrtrain takes a NeMo config, manifests and checkpoint, trains, and writes a\n.nemo that NeMo loads.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "asrtrain (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_DESCRIPTION
    "The CUDA back end. It needs NVIDIA's driver and the cuBLAS that it was built\nwith. It uses cuDNN if that is there, and NCCL for several GPUs.")
include(CPack)
