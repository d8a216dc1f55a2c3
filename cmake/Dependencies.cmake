# Finds the libraries, and names every missing one at once.
set(missing_packages)

macro(milrun_find name debian_package)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

# For a library that is only headers and has no CMake package.
macro(milrun_find_headers name header debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  if(${name}_INCLUDE_DIR)
    add_library(${name} INTERFACE IMPORTED)
    target_include_directories(${name} INTERFACE ${${name}_INCLUDE_DIR})
  else()
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
milrun_find(fmt libfmt-dev)
milrun_find(hwy libhwy-dev)
milrun_find(nlohmann_json nlohmann-json3-dev)
milrun_find(CLI11 libcli11-dev)
milrun_find(ZLIB zlib1g-dev)
milrun_find(PNG libpng-dev)
milrun_find(JPEG libjpeg-dev)
milrun_find_headers(protozero protozero/pbf_reader.hpp libprotozero-dev)

if(MILRUN_BUILD_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  if(NOT Python_FOUND)
    list(APPEND missing_packages python3-dev)
  endif()
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "milrun cannot be built without some libraries that are missing. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install ${missing_packages}")
endif()
