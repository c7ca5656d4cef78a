# A short front to CMake. docs/internals/development.md describes the targets.

JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
COMPRESS ?= gzip
MPI ?= mpich
PREFIX ?= /usr/local
DEMO_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
DEMO_PROMPT ?= Explain in two sentences what the keel of a ship does.

# Read by CMake only when it makes a new build folder.
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)
export KEEL_WINDOWS_LIBRARIES ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/keel/windows-libraries
MAKEFLAGS += --no-print-directory
VERSION = $(word 3,$(shell grep ^project CMakeLists.txt))
CONFIGURE = cmake -S . --log-level=WARNING $(CMAKE_FLAGS)
CTEST = ctest -j $(JOBS) --output-on-failure --no-tests=error --timeout 600
C_FILES = $(shell find $(wildcard include src tests bench examples) -name '*.[ch]' -o -name '*.cu')
# The build gives the vector tiers flags that only GCC knows, or skips them.
TIERS = src/backend/cpu/tiers
WINDOWS_FILES = $(shell find src tests -path '*/windows/*.c')
# The GPU kernels are linted as the stand-ins compile them.
GPU_KERNELS = $(addprefix build/tidy/tests/drivers/kernels/,*_MMA.c *_DOT*.c tiles_bytes_WMMA*.c)
# The steps that the analyzer may take in one function. This is its default.
ANALYZER_NODES ?= 225000
ANALYZER = -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)
TIER_FLAGS = -Iinclude -Isrc -Wall -Wextra -fno-caret-diagnostics

.PHONY: all install uninstall package bundle dist wheel windows-bundle windows test-windows \
        test-windows-sample aarch64 cluster deps demo test sanitize races emulate simulate lint style tidy format references \
        fuzz music-fixtures bench gpu-check gpu-compilers gpu-kernels clean
.NOTPARALLEL:

all:
	@scripts/packages.sh check build
	$(CONFIGURE) -B build
	cmake --build build -j $(JOBS) --target installed_files

# zsh and dash leave the tilde of PREFIX=~/.local as it is.
install: all
	cmake --install build --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

uninstall:
	@test -f build/install_manifest.txt || { echo "Nothing was installed from this folder." >&2; exit 1; }
	sed "s|^|$$DESTDIR|" build/install_manifest.txt | xargs -d '\n' rm -f --

package: all
	@scripts/packages.sh install package
	cd build && cpack

# A folder that runs on a bare system, for the tarball and the wheel.
bundle: all
	@scripts/packages.sh check dist
	rm -rf build/bundle
	cmake --install build --prefix build/bundle --strip >/dev/null
	python3 scripts/bundle.py build/bundle

dist:
	@scripts/packages.sh install build dist
	$(MAKE) bundle
	name=keel-$(VERSION)-linux-$$(uname -m) && \
	    tar -C build --owner=0 --group=0 --transform "s,^bundle,$$name," -I "$(COMPRESS)" -cf build/$$name.tar.gz bundle

wheel:
	@scripts/packages.sh install build dist test
	scripts/python.sh -m pip wheel -q --no-deps --no-build-isolation -w build .

windows-bundle:
	@scripts/packages.sh install build windows
	@JOBS=$(JOBS) scripts/windows_libraries.sh
	$(CONFIGURE) -B build/windows --toolchain cmake/mingw.cmake
	cmake --build build/windows -j $(JOBS) --target installed_files
	rm -rf build/windows-bundle
	cmake --install build/windows --prefix build/windows-bundle --strip >/dev/null

windows: windows-bundle
	rm -f build/keel-*-windows-x64.zip
	cd build/windows && cpack && mv keel-$(VERSION)-windows-x64.zip ..

test-windows: windows
	@scripts/packages.sh install test wine
	$(CONFIGURE) -B build/windows -DKEEL_TESTS=ON
	cmake --build build/windows -j $(JOBS)
	xvfb-run -a scripts/with_wine.sh scripts/python.sh -m pytest $(PYTEST_FLAGS) tests/program/under_wine.py

# What needs no library but the tests' own, for CI.
test-windows-sample:
	@scripts/packages.sh install build windows wine
	@JOBS=$(JOBS) scripts/windows_libraries.sh cmocka
	$(CONFIGURE) -B build/windows-sample --toolchain cmake/mingw.cmake -DKEEL_COMPUTE_ONLY=ON -DKEEL_TESTS=ON
	cmake --build build/windows-sample -j $(JOBS)
	cd build/windows-sample && ../../scripts/with_wine.sh $(CTEST)

aarch64:
	@scripts/packages.sh install build emulate
	@scripts/aarch64_root.sh $(CURDIR)/build/aarch64-root
	$(CONFIGURE) -B build/aarch64-whole --toolchain cmake/aarch64.cmake -DCMAKE_SYSROOT=$(CURDIR)/build/aarch64-root
	cmake --build build/aarch64-whole -j $(JOBS) --target keel

cluster:
	@scripts/packages.sh install build $(MPI)
	$(CONFIGURE) -B build -DKEEL_MPI=$(MPI)
	cmake --build build -j $(JOBS) --target keel-mpi

deps:
	@scripts/packages.sh install build

demo: deps all
	build/keel run -hf $(DEMO_MODEL) -p "$(DEMO_PROMPT)"

test:
	@scripts/packages.sh install build test package $(MPI)
	$(CONFIGURE) -B build -DKEEL_TESTS=ON -DKEEL_MPI=$(MPI)
	cmake --build build -j $(JOBS) --target all keel-mpi
	cd build && $(CTEST)
	scripts/python.sh -m pytest $(PYTEST_FLAGS)

sanitize:
	@scripts/packages.sh install build test
	$(CONFIGURE) -B build/asan -DKEEL_TESTS=ON -DKEEL_SANITIZE=address,undefined
	cmake --build build/asan -j $(JOBS)
	cd build/asan && $(CTEST)

fuzz:
	@scripts/packages.sh install build test fuzz
	CC=clang cmake -S tests/fuzz -B build/fuzz --log-level=WARNING
	cmake --build build/fuzz -j $(JOBS)
	JOBS=$(JOBS) python3 tests/fuzz/run.py build/fuzz $(FUZZ_TARGETS)

# Older ThreadSanitizers cannot start where addresses are very random, which setarch turns off.
races:
	@scripts/packages.sh install build test
	$(CONFIGURE) -B build -DKEEL_TESTS=ON
	cmake --build build -j $(JOBS) --target races
	$(shell setarch -R true 2>/dev/null && echo setarch -R) build/tests/races

emulate:
	@scripts/packages.sh install build test emulate
	$(CONFIGURE) -B build -DKEEL_TESTS=ON
	JOBS=$(JOBS) scripts/emulate.sh

simulate:
	@scripts/packages.sh install build test emulate
	$(CONFIGURE) -B build -DKEEL_TESTS=ON
	cmake --build build -j $(JOBS) --target simulate

lint: style tidy

style:
	@scripts/packages.sh install test lint
	@clang-format --dry-run --Werror $(C_FILES)
	scripts/python.sh -m ruff check
	scripts/python.sh -m ruff format --check
	scripts/python.sh -m mypy --exclude '^(build|tests)/' .
	scripts/python.sh scripts/check_includes.py src

# clang-tidy takes the largest files first to end evenly.
tidy:
	@scripts/packages.sh install build test emulate lint $(MPI)
	$(CONFIGURE) -B build/tidy -DKEEL_TESTS=ON -DKEEL_MPI=$(MPI)
	@clang-tidy --quiet $(TIERS)/neon_*.c -- $(TIER_FLAGS) \
	    --target=aarch64-linux-gnu -march=armv8.2-a+dotprod
	@clang-tidy --quiet $(TIERS)/avx*.c -- $(TIER_FLAGS) \
	    --target=x86_64-linux-gnu -march=sapphirerapids
	@clang-tidy --quiet $(WINDOWS_FILES) -- $(TIER_FLAGS) $(ANALYZER) --target=x86_64-w64-mingw32 \
	    -D_GNU_SOURCE -include src/os/windows/libc.h -Isrc/os/windows/include -Itests -idirafter /usr/include
	@ls -S $(filter-out $(TIERS)/neon% $(TIERS)/avx% $(WINDOWS_FILES),$(filter %.c,$(C_FILES))) $(GPU_KERNELS) | \
	    xargs -P $(JOBS) -n 1 clang-tidy -p build/tidy --quiet $(addprefix --extra-arg=,$(ANALYZER))

format:
	@scripts/packages.sh install test lint
	@clang-format -i $(C_FILES)
	scripts/python.sh -m ruff format

references: gpu-compilers
	@scripts/references.sh install

gpu-compilers:
	@scripts/gpu_compilers.sh install

gpu-kernels: all gpu-compilers
	KEEL_ALL_KERNELS=1 scripts/python.sh -m pytest tests/program/test_gpu_kernels.py $(PYTEST_FLAGS)

music-fixtures:
	@scripts/packages.sh install test
	scripts/python.sh scripts/music_fixtures.py

bench: all
	cmake --build build -j $(JOBS) --target bandwidth steps

gpu-check:
	@scripts/packages.sh install build test gpu-check
	$(CONFIGURE) -B build -DKEEL_TESTS=ON
	cmake --build build -j $(JOBS) --target keel gpu_check
	scripts/gpu_check_bundle.sh build build/keel-gpu-check
	tar -C build -czf build/keel-gpu-check.tar.gz keel-gpu-check

clean:
	rm -rf build
