# What is installed: the program, its files for shells and systemd, and the folders from base/ to
# runtime/ as the shared library reprise::reprise. The prefix must have the libraries that they use,
# but for libllama.
include(CMakePackageConfigHelpers)

add_library(reprise_shared SHARED)
foreach(folder base cache model engine runtime)
  target_sources(reprise_shared PRIVATE $<TARGET_OBJECTS:reprise_${folder}>)
  install(DIRECTORY src/${folder} DESTINATION include/reprise
          FILES_MATCHING PATTERN "*.h" PATTERN "*-inl.h" EXCLUDE)
endforeach()
target_link_libraries(reprise_shared PRIVATE reprise_runtime
                      PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_compile_features(reprise_shared INTERFACE cxx_std_20)
set_target_properties(reprise_shared PROPERTIES OUTPUT_NAME reprise EXPORT_NAME reprise
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# To make room for the installed search path, CMake would pad the built one with empty entries, and
# each of those means the working folder. So it is told that the two are the same.
set_target_properties(reprise reprise_shared PROPERTIES
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS reprise DESTINATION bin)
install(TARGETS reprise_shared EXPORT reprise DESTINATION lib INCLUDES DESTINATION include/reprise)
if(APPLE)
  set_target_properties(reprise reprise_shared PROPERTIES INSTALL_RPATH @loader_path/../lib)
else()
  # The whole path is replaced, since the compiler adds the checkout's environment to it.
  string(JOIN : installed_rpath ${own_llama_folder} "$ORIGIN/../lib")
  foreach(file bin/$<TARGET_FILE_NAME:reprise> lib/$<TARGET_FILE_NAME:reprise_shared>)
    install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${file}\"
                       NEW_RPATH [[${installed_rpath}]])")
  endforeach()
endif()

# Our build of libllama comes along, with ggml's plug-ins. A user's own stays where it is.
install(FILES ${llama_headers} DESTINATION include)
if(NOT REPRISE_LLAMA)
  file(GLOB llama_libraries ${llama_folder}/libllama.* ${llama_folder}/libmtmd.*
       ${llama_folder}/libggml*)
  install(PROGRAMS ${llama_libraries} DESTINATION lib)
endif()

configure_file(cmake/reprise-config.cmake reprise-config.cmake @ONLY)
install(EXPORT reprise FILE targets.cmake NAMESPACE reprise:: DESTINATION lib/cmake/reprise)
write_basic_package_version_file(reprise-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/reprise-config.cmake
              ${PROJECT_BINARY_DIR}/reprise-config-version.cmake DESTINATION lib/cmake/reprise)

install(FILES deploy/completions/reprise.bash RENAME reprise
        DESTINATION share/bash-completion/completions)
install(FILES deploy/completions/reprise.zsh RENAME _reprise DESTINATION share/zsh/site-functions)
install(FILES deploy/completions/reprise.fish DESTINATION share/fish/vendor_completions.d)
install(FILES deploy/reprise.service DESTINATION share/reprise)
