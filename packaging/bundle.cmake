# Installs the libraries that `program` needs into `runtime`, and their Debian packages' terms into `licences`.
# glibc stays the system's, since it belongs to its loader.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${program} RESOLVED_DEPENDENCIES_VAR libraries
  CONFLICTING_DEPENDENCIES_PREFIX twice
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|resolv|rt)\\.so")

# The program's own C++ runtime comes before the one that a library would find.
foreach(name IN LISTS twice_FILENAMES)
  list(GET twice_${name} 0 first)
  list(APPEND libraries ${first})
endforeach()

foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  if(NOT EXISTS ${runtime}/${name})
    file(REAL_PATH ${library} file)
    file(INSTALL ${file} DESTINATION ${runtime} RENAME ${name})
  endif()
  list(APPEND patterns "/usr/lib/*/${name}" "/lib/*/${name}")
endforeach()

execute_process(COMMAND dpkg-query --search ${patterns} OUTPUT_VARIABLE owners ERROR_QUIET)
string(REGEX MATCHALL "[^\n:]+:[^\n]*" owners "${owners}")
list(TRANSFORM owners REPLACE ":.*" "")
foreach(package IN LISTS owners)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(INSTALL /usr/share/doc/${package}/copyright DESTINATION ${licences} RENAME ${package})
  endif()
endforeach()
