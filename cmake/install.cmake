include(CMakePackageConfigHelpers)

set(layers messages codex fleet io launch history worktrees actors supervisors engine)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/drover)

set_target_properties(drover_engine PROPERTIES EXPORT_NAME drover)
foreach(layer IN LISTS layers)
  install(TARGETS drover_${layer} EXPORT drover)
  install(DIRECTORY src/drover/${layer} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/drover
    FILES_MATCHING PATTERN *.hpp)
endforeach()
install(FILES src/drover/engine.hpp src/drover/actors.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/drover)
install(TARGETS drover drover-scripted-codex)

install(EXPORT drover NAMESPACE drover:: FILE targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(drover-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/drover-config.cmake cmake/dependencies.cmake
  ${PROJECT_BINARY_DIR}/drover-config-version.cmake DESTINATION ${package_dir})
