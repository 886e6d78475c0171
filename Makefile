MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0
PREFIX ?= $(HOME)/.local

# LLAMA=PREFIX builds against your own llama.cpp, until LLAMA= undoes that.
ifneq ($(origin LLAMA),undefined)
LLAMA_ARGS := -DREPRISE_LLAMA="$(abspath $(LLAMA))"
endif

# Nothing is activated: each recipe finds its tools through PATH.
BUILD_ENV := PATH="$(CURDIR)/.env/build/bin:$$PATH"
CHECK_ENV := PATH="$(CURDIR)/.env/check/bin:$$PATH"

.PHONY: build install serve fleet test performance lint format clean configure

build: configure
	$(BUILD_ENV) cmake --build --preset default --target reprise

install: configure
	$(BUILD_ENV) cmake --build --preset default --target reprise reprise_shared
	scripts/install "$(PREFIX)"

serve: build
	build/reprise serve $(MODEL) $(ARGS)

fleet: build .env/fleet/.ready
	scripts/fleet $(MODEL) $(ARGS)

test: configure .env/check/.ready .env/fleet/.ready .env/outside/.ready
	$(BUILD_ENV) cmake --build --preset default
	$(BUILD_ENV) ctest --preset default
	$(CHECK_ENV) pytest

performance: configure .env/check/.ready .env/fleet/.ready .env/outside/.ready
	$(BUILD_ENV) cmake --build --preset default
	$(CHECK_ENV) python tests/tools/performance.py "$(PEER)" $(ARGS)

lint: configure .env/check/.ready
	$(CHECK_ENV) scripts/lint

format: .env/build/.sources .env/check/.ready
	$(CHECK_ENV) scripts/lint --fix

clean:
	rm -rf build

ifeq ($(shell uname),Linux)
configure: .env/cuda/.ready
endif
configure: .env/build/.ready
	@$(BUILD_ENV) cmake --preset default --log-level=WARNING $(LLAMA_ARGS) $(CMAKE_ARGS)

.env/build/.sources: environment.yml sources.txt
	@scripts/setup $< "$(CURDIR)/$(@D)"
	@$(BUILD_ENV) scripts/fetch-sources $(@D)
	@touch $@

.env/build/.ready: .env/build/.sources scripts/build-llama cmake/link-cuda.cmake
	@$(BUILD_ENV) scripts/build-llama $(@D)/src/llama.cpp "$(CURDIR)/$(@D)"
	@touch $@

.env/cuda/.ready: src/engine/cuda/environment.yml
	@scripts/setup $< "$(CURDIR)/$(@D)"
	@touch $@

.env/check/.ready: tests/environment.yml
	@scripts/setup $< "$(CURDIR)/$(@D)"
	@touch $@

.env/fleet/.ready: deploy/environment.yml
	@scripts/setup $< "$(CURDIR)/$(@D)"
	@touch $@

# Real coding agents, and a package that has real models' chat templates.
.env/outside/.ready: tests/package.json .env/check/.ready
	@rm -rf $(@D) && mkdir $(@D) && cp $< $(@D)
	$(CHECK_ENV) npm install --prefix $(@D) --silent --no-audit --no-fund
	$(CHECK_ENV) pip install --quiet --no-deps --target $(@D)/python trl==1.20.0
	@touch $@
