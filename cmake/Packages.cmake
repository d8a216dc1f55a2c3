# `cpack` makes a .deb, which depends on the system's libraries, and a tarball, which brings its own.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The milrun project")
set(CPACK_PACKAGE_DESCRIPTION "A command, and a library with C and C++ APIs, that run Core ML's ML Programs on a CPU or a GPU.")
set(CPACK_PACKAGE_FILE_NAME milrun-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# These are loaded at run time, so dpkg-shlibdeps does not see them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libheif1, libtiff6")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
# A recommendation of the Vulkan loader would bring Mesa and LLVM to machines that have no GPU.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ffmpeg, libvulkan1")
include(CPack)
