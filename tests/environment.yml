# What tests and lints reprise from outside. `make test` installs it in .env/check.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest=9
  - nodejs=22
  - jsonschema=4
  - llama.cpp=9222  # For llama-server as a peer and a provider, and llama-gguf-split.
  - pip
  - pillow
  - pytorch-cpu=2.13
  - torchvision
  - transformers=5.17

  - clang=21.1  # For the headers that clang-tidy needs.
  - clang-tools=21.1
  - mypy=1
  - ruff=0.16

  - pip:
      - anthropic==2.25.*
      - google-genai==3.*
      - langchain-openai==1.*
      - openai==3.76.*
      - playwright==1.*
      - prometheus-client==0.*
      - sentence-transformers==6.*
