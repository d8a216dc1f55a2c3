# Used while installing: finds the libraries that the tarball and the wheels carry, and their notices.
cmake_policy(VERSION 3.25)

function(_milrun_in_prefix variable)
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  cmake_path(ABSOLUTE_PATH ${variable} BASE_DIRECTORY ${prefix})
  return(PROPAGATE ${variable})
endfunction()

# The shared libraries that some binaries load, other than those of the C and C++ runtimes, and their Debian packages.
function(milrun_find_libraries libraries_variable packages_variable)
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${ARGN} RESOLVED_DEPENDENCIES_VAR found
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|resolv|rt|gcc_s|stdc\\+\\+)\\.so")
  set(owners)
  foreach(library IN LISTS found)
    # dpkg knows a file by only one of its two paths, /lib and /usr/lib.
    file(REAL_PATH ${library} file)
    string(REGEX REPLACE "^/usr" "" short_path ${file})
    execute_process(COMMAND dpkg-query --search ${file} ${short_path} OUTPUT_VARIABLE owner ERROR_QUIET)
    if(NOT owner MATCHES "^([a-z0-9.+-]+):")
      message(FATAL_ERROR "${library} is from no Debian package, so its licence is unknown and it is not bundled")
    endif()
    list(APPEND owners ${CMAKE_MATCH_1})
  endforeach()
  list(REMOVE_DUPLICATES owners)
  set(${libraries_variable} ${found} PARENT_SCOPE)
  set(${packages_variable} ${owners} PARENT_SCOPE)
endfunction()

function(milrun_install_libraries folder)
  _milrun_in_prefix(folder)
  foreach(library IN LISTS ARGN)
    file(REAL_PATH ${library} file)
    cmake_path(GET library FILENAME name)
    file(INSTALL ${file} DESTINATION ${folder} RENAME ${name} MESSAGE_NEVER)
  endforeach()
endfunction()

# Each package's copyright file, the licences that those refer to, and a list of the source packages.
function(milrun_install_notices folder)
  _milrun_in_prefix(folder)
  set(sources)
  foreach(package IN LISTS ARGN)
    execute_process(COMMAND dpkg-query --show [[--showformat=${source:Package}=${source:Version};]] ${package}
                    OUTPUT_VARIABLE source ERROR_QUIET)
    if(source STREQUAL "")
      continue()  # This is no Debian system, or the headers are from elsewhere.
    endif()
    list(APPEND sources ${source})
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    file(INSTALL ${notice} DESTINATION ${folder}/${package} RENAME copyright MESSAGE_NEVER)
  endforeach()
  if(NOT sources)
    return()
  endif()
  file(GLOB licences /usr/share/common-licenses/*)
  list(FILTER licences INCLUDE REGEX "[0-9]$|BSD$|Artistic$")
  file(INSTALL ${licences} DESTINATION ${folder}/common-licenses MESSAGE_NEVER)

  list(REMOVE_DUPLICATES sources)
  list(SORT sources)
  list(JOIN sources "\n" sources)
  file(WRITE $ENV{DESTDIR}${folder}/sources.txt
       "milrun holds code from these Debian source packages. `apt-get source NAME=VERSION` fetches one.\n\n${sources}\n")
endfunction()
