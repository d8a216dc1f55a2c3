execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind. Run:\n  ${Python_EXECUTABLE} -m pip install nanobind")
endif()

file(GLOB module_sources CONFIGURE_DEPENDS src/*.cpp)
# With a libstdc++ of its own, it must not share nanobind's handlers of exceptions with other extensions.
nanobind_add_module(milrun_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN milrun ${module_sources})
# nanobind's own library compiles in half the time as one unit.
get_target_property(nanobind_library milrun_python LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_target_properties(milrun_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY milrun)
target_link_libraries(milrun_python PRIVATE milrun_tasks)
# Other extensions in the process may hold other versions of the same libraries.
target_link_options(milrun_python PRIVATE LINKER:--exclude-libs,ALL)
milrun_join_sources(milrun_python)
milrun_link_own_libstdcxx(milrun_python)

if(SKBUILD)
  install(TARGETS milrun_python LIBRARY DESTINATION milrun COMPONENT python)
  install(PROGRAMS $<TARGET_FILE:milrun_cli> DESTINATION _milrun/bin COMPONENT python)
  # The notices of what a wheel holds. One that is made from a finished build goes on to auditwheel, which bundles the
  # shared libraries.
  install(CODE "include([[${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake]])
                if($<BOOL:${MILRUN_PREBUILT}>)
                  milrun_find_libraries(libraries packages [[$<TARGET_FILE:milrun_cli>]] [[$<TARGET_FILE:milrun_python>]])
                endif()
                milrun_install_notices([[${SKBUILD_METADATA_DIR}/licenses]] ${header_packages} \${packages})"
          COMPONENT python)
  file(GLOB nanobind_notice ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_notice} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/nanobind COMPONENT python)
else()
  # Links to the sources make this folder of the build a whole package, to put on PYTHONPATH.
  file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} milrun/*.py _milrun/*.py)
  foreach(file IN LISTS package_files)
    cmake_path(GET file PARENT_PATH folder)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
  endforeach()
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/_milrun/bin)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/milrun ${CMAKE_CURRENT_BINARY_DIR}/_milrun/bin/milrun SYMBOLIC)
endif()
