# What runs beside reprise in a fleet. `make fleet` and `make test` install it in .env/fleet.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - valkey-server=9
  - python=3.12
  - pip
  - pip:
      - sglang-router==0.3.2
