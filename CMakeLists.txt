cmake_minimum_required(VERSION 3.25)

# The kernels are tuned and timed with Clang, so it is the default where it is installed.
if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX} AND NOT CMAKE_TOOLCHAIN_FILE)
  find_program(MILRUN_CLANG clang++-19)
  if(MILRUN_CLANG)
    set(CMAKE_CXX_COMPILER ${MILRUN_CLANG})
  endif()
endif()

project(milrun VERSION 0.1.0 DESCRIPTION "Runs Core ML models on Linux" LANGUAGES CXX)

option(MILRUN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MILRUN_BUILD_PYTHON "Build the Python package" OFF)
option(MILRUN_INSTALL "Build the shared library, and add the rules that install and package it" ${PROJECT_IS_TOP_LEVEL})
option(MILRUN_WERROR "Treat warnings as errors" OFF)
option(MILRUN_FUZZ "Build the fuzzer, with Clang and the sanitizers that make fuzz turns on" OFF)
set(MILRUN_PREBUILT "" CACHE PATH "A finished build whose library and command the Python package takes as they are")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The same words are read as floats and as integers, hence no strict aliasing.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-math-errno -fno-strict-aliasing
                    $<$<BOOL:${MILRUN_WERROR}>:-Werror>)

include(cmake/Dependencies.cmake)
include(cmake/Precompile.cmake)
include(cmake/Spirv.cmake)
include(cmake/Unity.cmake)

# A conda environment may put an older libstdc++ ahead of the system's, so what a wheel holds has a private copy.
# The sanitizers need the shared one.
function(milrun_link_own_libstdcxx target)
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,libstdc++.a LINKER:--wrap=arc4random)
    target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/arc4random.cpp)
  endif()
endfunction()

if(MILRUN_PREBUILT)
  include(${MILRUN_PREBUILT}/milrun-targets.cmake)
  add_subdirectory(python)
  return()
endif()

set(library_folders core kernels classical ir formats ops passes importers exporters backends runtime diagnose c_api)
list(TRANSFORM library_folders REPLACE "(.+)" "src/\\1/*.cpp" OUTPUT_VARIABLE library_patterns)
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS ${library_patterns})
add_library(milrun STATIC ${library_sources})
add_library(milrun::milrun ALIAS milrun)
target_include_directories(milrun PUBLIC include)
target_compile_features(milrun PUBLIC cxx_std_20)

# What code inside the project needs in order to include headers from src/.
add_library(milrun_internal INTERFACE)
target_include_directories(milrun_internal INTERFACE src)
target_link_libraries(milrun_internal INTERFACE fmt::fmt hwy::hwy Threads::Threads)
target_compile_definitions(milrun_internal INTERFACE MILRUN_VERSION="${PROJECT_VERSION}")
set(core_dependencies milrun_internal nlohmann_json::nlohmann_json protozero vulkan_headers ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_link_libraries(milrun PRIVATE ${core_dependencies})
milrun_embed_spirv(milrun)

# Audio, images, tokenizers and the network stay out of the core library.
file(GLOB_RECURSE task_sources CONFIGURE_DEPENDS src/tasks/*.cpp)
add_library(milrun_tasks STATIC ${task_sources})
target_link_libraries(milrun_tasks PUBLIC milrun milrun_internal
                                   PRIVATE PkgConfig::sndfile PkgConfig::soxr PkgConfig::kissfft PkgConfig::pcre2
                                           PkgConfig::utf8proc PkgConfig::curl PkgConfig::crypto PkgConfig::mpg123 ZLIB::ZLIB
                                           GIF::GIF JPEG::JPEG PNG::PNG PkgConfig::lcms PkgConfig::webp heif stb tiff
                                           ${CMAKE_DL_LIBS})
# stb_image has functions that go unused, and looks a damaged file's colours up in a palette that it has not filled.
set_source_files_properties(src/tasks/image/decode_bmp.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-Wno-unused-function;-ftrivial-auto-var-init=zero")
# stb_truetype has unused functions too.
set_source_files_properties(src/tasks/image/lettering.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -Wno-unused-function
                            COMPILE_DEFINITIONS "MILRUN_FONT=\"${MILRUN_FONT}\"")

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS src/server/*.cpp)
add_library(milrun_server STATIC ${server_sources})
target_link_libraries(milrun_server PUBLIC milrun_tasks PRIVATE beast PkgConfig::crypto ZLIB::ZLIB)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
# The readers of lists stand apart, so that they can be fuzzed.
file(GLOB list_sources CONFIGURE_DEPENDS src/cli/lists/*.cpp)
list(REMOVE_ITEM cli_sources ${list_sources})
add_library(milrun_lists STATIC ${list_sources})
target_link_libraries(milrun_lists PUBLIC milrun_tasks)
add_executable(milrun_cli ${cli_sources})
set_target_properties(milrun_cli PROPERTIES OUTPUT_NAME milrun)
target_link_libraries(milrun_cli PRIVATE milrun_lists milrun_server CLI11::CLI11)
milrun_link_own_libstdcxx(milrun_cli)

milrun_add_precompiled_headers(milrun_headers)
foreach(target IN ITEMS milrun milrun_tasks milrun_server milrun_lists milrun_cli)
  milrun_use_precompiled_headers(${target} milrun_headers)
  milrun_join_sources(${target})
endforeach()
export(TARGETS milrun milrun_internal milrun_tasks milrun_cli FILE milrun-targets.cmake)

if(MILRUN_INSTALL)
  include(cmake/Install.cmake)
  include(cmake/Packages.cmake)
endif()

if(MILRUN_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(MILRUN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(milrun_limits bench/limits.cpp)
  target_link_libraries(milrun_limits PRIVATE milrun milrun_internal)
endif()
