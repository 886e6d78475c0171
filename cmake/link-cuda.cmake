# scripts/build-llama adds this to llama.cpp's project. clang links the CUDA plug-in as it does the
# others, since nvcc's GCC would add its own folder to the search path.
cmake_language(DEFER CALL set_target_properties ggml-cuda PROPERTIES LINKER_LANGUAGE CXX)
