# The everyday commands. CMake does the building; docs/development.md explains the folders.

JOBS    ?= $(shell nproc)
WERROR  ?= OFF
COMPILER ?= gcc
PYTHON  := /usr/bin/python3 -B
# End-to-end tests mostly wait, so more of them run at once than there are processors.
PYTEST  := $(PYTHON) -m pytest -q -p no:cacheprovider --dist loadgroup -n $(shell expr $(JOBS) + 2)
NEED    := scripts/install-packages
# The tests start the program thousands of times, and a position-independent one is relocated at each start.
CLANG   := -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug '-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -no-pie'
ASAN    := $(CLANG) -DCMAKE_C_FLAGS=-O1 -DWEIR_FUZZ=ON -DWEIR_SANITIZE=address,undefined

# $(call configure,FOLDER,OPTIONS) and $(call compile,FOLDER,TARGETS)
configure = cmake -S . -B $1 -G Ninja -DWEIR_WERROR=$(WERROR) $2 >/dev/null
compile = cmake --build $1 --parallel $(JOBS) --target $2

export UBSAN_OPTIONS ?= print_stacktrace=1
export TSAN_OPTIONS ?= halt_on_error=1 second_deadlock_stack=1

.PHONY: all run test test-unit test-e2e test-threads test-fuzz test-slow test-root test-newest sanitized \
        threaded fuzz npm-packages lint bench install package clean help
.NOTPARALLEL:
.SILENT:

all: ## build an optimised build/weir and the libraries
	$(NEED) build
	$(call configure,build)
	$(call compile,build,all)

run: all ## start the gateway in front of a demo API, or of UPSTREAM=URL (also LISTEN=, ADMIN=, TRAFFIC=0)
	$(NEED) run
	exec $(PYTHON) demo/main.py $(if $(UPSTREAM),--upstream '$(UPSTREAM)') $(if $(LISTEN),--listen '$(LISTEN)') \
	    $(if $(ADMIN),--admin '$(ADMIN)') $(if $(filter 0,$(TRAFFIC)),--no-traffic)

test: test-unit test-fuzz test-e2e test-threads ## run the usual tests, under sanitizers
	echo "Passed. The tests marked slow were left out: make test-slow and make test-root run them."

test-unit: sanitized
	ctest --test-dir build-sanitized --parallel $(JOBS) --output-on-failure --no-tests=error

# The same inputs on every run, so that the verdict does not depend on luck; make fuzz explores.
test-fuzz: sanitized
	scripts/fuzz build-sanitized repeatable

test-e2e: sanitized npm-packages
	WEIR=build-sanitized/weir $(PYTEST) tests/e2e

test-threads: threaded npm-packages
	ctest --test-dir build-threads --output-on-failure --no-tests=error -R '_threads$$'
	WEIR=build-threads/weir $(PYTEST) -m 'threads and not slow' $$(grep -l mark.threads tests/e2e/test_*.py)

test-slow: all npm-packages ## run the long tests, against the optimised build
	$(NEED) test package slow
	scripts/conda-environment build-programs traefik etcd kubernetes-server kubernetes-client
	$(PYTEST) -m 'slow and not root' tests/e2e

test-root: all ## as root, try the Debian package and its service in a container
	$(NEED) test package root
	$(PYTEST) -n 0 -m root tests/e2e

test-newest: npm-packages ## run the end-to-end tests on conda-forge's newest libraries and COMPILER=gcc or clang
	$(NEED) build test
	JOBS=$(JOBS) scripts/build-newest $(COMPILER)
	WEIR=build-newest/$(COMPILER)/weir $(PYTEST) tests/e2e

fuzz: ## fuzz each parser, or those in TARGETS=, for SECONDS=60
	$(NEED) build test
	$(call configure,build-fuzz,$(ASAN))
	$(call compile,build-fuzz,all)
	scripts/fuzz build-fuzz -max_total_time=$(or $(SECONDS),60) $(TARGETS)

sanitized:
	$(NEED) build test
	$(call configure,build-sanitized,$(ASAN) -DWEIR_TESTS=ON)
	$(call compile,build-sanitized,all)

# Few tests use this build, so optimising it would take longer than it saves.
threaded:
	$(NEED) build test
	$(call configure,build-threads,$(CLANG) -DWEIR_SANITIZE=thread -DWEIR_TESTS=ON -DCMAKE_C_FLAGS=-O0)
	$(call compile,build-threads,weir $(basename $(notdir $(wildcard tests/unit/test_*_threads.c))))

npm-packages:
	$(NEED) npm
	[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --silent --ignore-scripts

lint: all npm-packages ## run the formatter's check and every linter
	$(NEED) lint
	.ci/lint

bench: all npm-packages ## measure Weir beside its peers: every scenario, or those in SCENARIOS=
	$(NEED) bench
	$(call compile,build,bench_tools)
	bench/run $(SCENARIOS)

# Under sudo it builds nothing in a user's folder: files of root's there would fail their next build.
install: $(shell [ -O $(or $(wildcard build),.) ] && echo all) ## install under PREFIX=/usr/local
	[ -e build ] || { echo "Nothing is built yet: run make first, without sudo." >&2; exit 1; }
	umask 022 && cmake --install build --prefix '$(or $(PREFIX),/usr/local)'
	chown --reference=build build/install_manifest.txt

package: all ## make build/weir_VERSION_ARCHITECTURE.deb
	$(NEED) package
	$(call compile,build,package)

clean: ## remove everything that was built
	rm -rf build build-* node_modules .mypy_cache

help: ## list these commands
	sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12
