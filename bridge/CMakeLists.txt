find_program(CARGO cargo REQUIRED)

set(archive ${CMAKE_CURRENT_BINARY_DIR}/release/libreprise_bridge.a)
add_custom_command(
  OUTPUT ${archive}
  # Build scripts link with our compiler, so the machine needs no `cc` of its own.
  COMMAND ${CMAKE_COMMAND} -E env "CARGO_ENCODED_RUSTFLAGS=-Clinker=${CMAKE_CXX_COMPILER}"
          ${CARGO} build --release --quiet --target-dir ${CMAKE_CURRENT_BINARY_DIR}
  COMMAND ${CMAKE_COMMAND} -E touch ${archive}
  DEPENDS Cargo.toml src/cl100k.rs src/grammar.rs src/lib.rs src/picture.rs src/python.rs
          src/template.rs src/tojson.rs
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Building the Rust bridge"
  VERBATIM)
add_custom_target(reprise_bridge_archive DEPENDS ${archive})

add_library(reprise_bridge INTERFACE)
add_dependencies(reprise_bridge reprise_bridge_archive)
target_include_directories(reprise_bridge INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(reprise_bridge INTERFACE ${archive} Threads::Threads ${CMAKE_DL_LIBS})
