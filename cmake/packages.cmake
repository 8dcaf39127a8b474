# For `cpack`: a .deb that depends on Debian's libraries, and a tarball that brings them along.
install(CODE "
  set(program \"$<TARGET_FILE:drover>\")
  set(runtime \"\${CMAKE_INSTALL_PREFIX}/${program_dir}/runtime\")
  set(licences \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_DOCDIR}/licences\")
  include(\"${PROJECT_SOURCE_DIR}/packaging/bundle.cmake\")" COMPONENT bundle EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/packaging/cpack.cmake)
set(CPACK_PACKAGE_FILE_NAME drover-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Drover project" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "Drover runs OpenAI Codex agents, from one session to thousands, as a command
line, a server and an ACP agent. `drover install` adds Codex itself.")
set(CPACK_STRIP_FILES ON)
set(CPACK_ARCHIVE_COMPRESSION_LEVEL 3)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS git)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bubblewrap, npm, podman")
include(CPack)
