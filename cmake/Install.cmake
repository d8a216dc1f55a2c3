# The shared library, and what `cmake --install` installs. Every path in it is relative, so the result can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(milrun_shared SHARED $<TARGET_OBJECTS:milrun>)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(milrun_shared PROPERTIES OUTPUT_NAME milrun EXPORT_NAME milrun LINKER_LANGUAGE CXX
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
target_include_directories(milrun_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(milrun_shared INTERFACE cxx_std_20)
target_link_libraries(milrun_shared PRIVATE ${core_dependencies})
# The pool's threads run the library's code until the process ends, so dlclose must not unmap it.
target_link_options(milrun_shared PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)

# The tarball has the other libraries in lib/milrun. Unlike a RUNPATH, an RPATH also serves their own dependencies.
file(RELATIVE_PATH bindir_to_libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(milrun_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bindir_to_libdir}/milrun)
set_target_properties(milrun_shared PROPERTIES INSTALL_RPATH $ORIGIN/milrun)
foreach(target IN ITEMS milrun_cli milrun_shared)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME milrun)
install(TARGETS milrun_cli)
install(TARGETS milrun_shared EXPORT milrun INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/milrun TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs TYPE DOC)
install(FILES examples/generate.cpp examples/predict.c examples/predict.cpp DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(CODE "include([[${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake]])
              milrun_install_notices([[${CMAKE_INSTALL_DOCDIR}/licenses]] ${header_packages})")

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/milrun)
install(EXPORT milrun NAMESPACE milrun:: FILE milrun-config.cmake DESTINATION ${config_folder})
write_basic_package_version_file(milrun-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/milrun-config-version.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH pc_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/milrun.pc.in milrun.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/milrun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(CODE "include([[${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake]])
              milrun_find_libraries(libraries packages [[$<TARGET_FILE:milrun_cli>]] [[$<TARGET_FILE:milrun_shared>]])
              milrun_install_libraries([[${CMAKE_INSTALL_LIBDIR}/milrun]] \${libraries})
              milrun_install_notices([[${CMAKE_INSTALL_DOCDIR}/licenses/bundled]] \${packages})"
        COMPONENT libraries EXCLUDE_FROM_ALL)
