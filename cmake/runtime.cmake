# A compiler from outside the system has a newer C++ runtime than the system's. The programs look for libraries in
# `runtime` beside themselves, which holds a copy of it, both here and where they are installed.
set(drover_runtime_dir ${PROJECT_BINARY_DIR}/runtime)
file(MAKE_DIRECTORY ${drover_runtime_dir})

block()
  set(copies)
  foreach(name libstdc++.so.6 libgcc_s.so.1)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name}
      OUTPUT_VARIABLE library OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(IS_ABSOLUTE "${library}")
      file(REAL_PATH ${library} library)
      if(NOT library MATCHES "^(/usr)?/lib")
        add_custom_command(OUTPUT ${drover_runtime_dir}/${name} DEPENDS ${library}
          COMMAND ${CMAKE_STRIP} --strip-debug -o ${drover_runtime_dir}/${name} ${library} VERBATIM)
        list(APPEND copies ${drover_runtime_dir}/${name})
      endif()
    endif()
  endforeach()
  add_custom_target(drover_runtime DEPENDS ${copies})
endblock()

function(drover_use_runtime program)
  add_dependencies(${program} drover_runtime)
  # An rpath that CMake is to rewrite ends in an empty entry, which means the current folder.
  set_target_properties(${program} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET ${program} APPEND PROPERTY INSTALL_RPATH $ORIGIN/runtime)
  # Unlike DT_RUNPATH, DT_RPATH also holds for the libraries' own needs.
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
endfunction()
