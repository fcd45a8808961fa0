# What `cmake --install` and CPack deliver. docs/guide/installing.md describes it.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(cmake/pkg_config.cmake)

set(flare_package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/flare")

get_property(flare_layers DIRECTORY flare PROPERTY BUILDSYSTEM_TARGETS)

# Each optional library has a file of its own, so that only its users need its dependency.
set(flare_suggested_packages "")
foreach(component IN LISTS flare_components)
  if(TARGET flare_${component})
    list(REMOVE_ITEM flare_layers flare_${component})
    list(APPEND flare_suggested_packages ${flare_${component}_package})
    set_target_properties(flare_${component} PROPERTIES EXPORT_NAME ${component})
    install(TARGETS flare_${component} EXPORT flare-${component}-targets)
    install(EXPORT flare-${component}-targets NAMESPACE flare::
            DESTINATION "${flare_package_folder}")
    flare_install_pkg_config(flare-${component} flare-component.pc.in flare_${component})
  endif()
endforeach()

list(REVERSE flare_layers)
flare_compile_flags(compile_flags)  # For its template.
flare_install_pkg_config(flare flare.pc.in ${flare_layers})

set_target_properties(flare_init PROPERTIES EXPORT_NAME flare)
install(TARGETS ${flare_layers} protoc-gen-flare EXPORT flare-targets
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}"
                             "${CMAKE_INSTALL_INCLUDEDIR}/flare/base/internal/libc"
                             "${CMAKE_INSTALL_INCLUDEDIR}/flare/imports")
# The programs must find dependencies that lie outside the system's folders.
set_target_properties(protoc-gen-flare PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(FLARE_BUILD_PROGRAMS)
  set_target_properties(press PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS press)
endif()

# With the internal headers: public ones and generated code include some of them.
install(DIRECTORY flare TYPE INCLUDE FILES_MATCHING PATTERN *.h PATTERN *.proto)
install(DIRECTORY "${PROJECT_BINARY_DIR}/generated/flare" TYPE INCLUDE
        FILES_MATCHING PATTERN *.pb.h)

configure_package_config_file(cmake/flare-config.cmake.in package/flare-config.cmake
                              INSTALL_DESTINATION "${flare_package_folder}"
                              PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(package/flare-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT flare-targets NAMESPACE flare:: DESTINATION "${flare_package_folder}")
install(FILES "${PROJECT_BINARY_DIR}/package/flare-config.cmake"
              "${PROJECT_BINARY_DIR}/package/flare-config-version.cmake"
              cmake/flare_add_proto.cmake thirdparty/dependencies.cmake
        DESTINATION "${flare_package_folder}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_NAME flare-rpc-dev)  # Debian's "flare" is a game.
  set(CPACK_PACKAGE_CONTACT "The flare authors" CACHE STRING "The maintainer of the .deb")
  set(CPACK_PACKAGE_DESCRIPTION "Headers, static libraries, the protoc plugin and the load tool.")
  set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  list(JOIN flare_library_packages ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
  list(JOIN flare_suggested_packages ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
  include(CPack)
endif()
