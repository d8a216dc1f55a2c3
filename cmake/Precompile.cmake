# Parsing the standard library's headers takes longer than compiling most of the project's files. So with Clang they are
# precompiled once for the product and once for the tests, and all targets share those two.
option(MILRUN_PRECOMPILE "Precompile common headers, with Clang" ON)

# Makes the target `name`, which precompiles the common headers and any further ones.
function(milrun_add_precompiled_headers name)
  # The fuzzer's targets differ in their sanitizer flags, so they cannot share one.
  if(NOT MILRUN_PRECOMPILE OR MILRUN_FUZZ OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "HEADERS;LIBRARIES;OPTIONS")
  set(headers algorithm array atomic charconv chrono cmath condition_variable cstring deque filesystem fstream functional
              map memory mutex numeric optional random ranges set span sstream string thread unordered_map unordered_set
              variant vector fmt/format.h fmt/ranges.h ${given_HEADERS})
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    list(APPEND headers immintrin.h)
  endif()
  list(TRANSFORM headers REPLACE "(.+)" "<\\1>")
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE fmt::fmt Threads::Threads ${given_LIBRARIES})
  target_compile_options(${name} PRIVATE ${given_OPTIONS})
  target_precompile_headers(${name} PRIVATE ${headers})

  # Clang refuses a precompiled header once a system header has changed. Ninja does not notice the change, since the
  # files of a package keep their old dates. So installing any package makes CMake run again, and remove what is stale.
  if(EXISTS /var/lib/dpkg/status)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS /var/lib/dpkg/status)
  endif()
  set(compiled ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}.dir/cmake_pch.hxx.pch)
  if(EXISTS ${compiled})
    # Without -cc1, the driver would read the file as C, and crash.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -cc1 -verify-pch -std=c++20 -x c++ ${compiled} RESULT_VARIABLE status
                    OUTPUT_QUIET ERROR_QUIET)
    if(status EQUAL 1)
      file(REMOVE ${compiled})
    endif()
  endif()
endfunction()

function(milrun_use_precompiled_headers target name)
  if(TARGET ${name})
    target_precompile_headers(${target} REUSE_FROM ${name})
    # Its users need the flags that it was compiled with, but CMake would give a program -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
endfunction()
