include(CMakePackageConfigHelpers)

set(layers messages codex fleet io launch history worktrees actors supervisors engine)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/drover)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set_target_properties(drover_engine PROPERTIES EXPORT_NAME drover)
foreach(layer IN LISTS layers)
  install(TARGETS drover_${layer} EXPORT drover)
  install(DIRECTORY src/drover/${layer} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/drover
    FILES_MATCHING PATTERN *.hpp)
endforeach()
install(FILES src/drover/engine.hpp src/drover/actors.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/drover)

install(EXPORT drover NAMESPACE drover:: FILE targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(drover-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/drover-config.cmake cmake/dependencies.cmake
  ${PROJECT_BINARY_DIR}/drover-config-version.cmake DESTINATION ${package_dir})

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
set(program_dir ${CMAKE_INSTALL_LIBEXECDIR}/drover)
install(TARGETS drover drover-scripted-codex DESTINATION ${program_dir})
install(DIRECTORY ${drover_runtime_dir} DESTINATION ${program_dir})
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBEXECDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE way)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
foreach(program drover drover-scripted-codex)
  file(CREATE_LINK ${way}/drover/${program} ${PROJECT_BINARY_DIR}/links/${program} SYMBOLIC)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/links/ TYPE BIN)

# Installs what `drover ARGN` prints as `file`, below the data folder.
function(drover_install_output file)
  cmake_path(GET file FILENAME name)
  cmake_path(GET file PARENT_PATH folder)
  set(output ${PROJECT_BINARY_DIR}/printed/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/printed)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:drover>\" ${ARGN} OUTPUT_FILE \"${output}\"
    COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${output} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder})
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  drover_install_output(man/man1/drover.1 manual)
  drover_install_output(bash-completion/completions/drover completions bash)
  drover_install_output(zsh/vendor-completions/_drover completions zsh)
  drover_install_output(fish/vendor_completions.d/drover.fish completions fish)
endif()

install(FILES packaging/drover.service DESTINATION lib/systemd/system)
install(FILES packaging/sysusers.conf DESTINATION lib/sysusers.d RENAME drover.conf)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
