# make                   the libraries, the malloc front and tensalloc-bench, in build/
# make install           those, the headers, and pkg-config and CMake files, under DESTDIR/PREFIX
# make wheel             an sdist and a wheel for glibc 2.28 with hwloc inside, in dist/
# make demo              a computation in C and its per-op table
# make test              the C suites, plain and under the sanitizers, and the Python tests
# make test-pythons      the package's tests on each of PYTHONS, the oldest and the newest by default
# make test-frameworks   the tests against real frameworks from PyPI
# make test-oldest-torch compile PyTorch's shims against the headers of the oldest supported version
# make test-packages     the tests of the above as installed, and of the ABI against its baseline
# make fuzz              each parser under libFuzzer, for FUZZ_RUNS inputs
# make test-long         the long variants of the tests; test-numa for a two-node guest
# make test-aarch64      the C suites and the malloc front's tests, cross-built and emulated
# make bench             the standard benchmarks; bench-frameworks, -profilers and -traces for Python
# make bench-frameworks-default   NumPy, TensorFlow and ONNX Runtime against their own allocators
# make bench-frameworks-switching PyTorch, with the allocators switched between steps in one process
# make bench-malloc      the malloc front against other preloaded allocators; bench-jobs for whole jobs
# make bench-keras       what a profile with roles adds to a Keras step
# make bench-advice      the savings that reports predict, against real runs
# make gpu-check         prove GPU support on this machine's hardware; ARGS='--json FILE' times it too
# make bench-fit         the predictions of `tensalloc fit` against real runs
# make bench-gpu         the GPU benchmarks; bench-frameworks-gpu for PyTorch and CuPy
# make lint, format      check the code, or format it
#
# WERROR=1 makes warnings errors, and DEBUG=1 turns assertions on.
# Downloads and environments are kept in CACHE.
# CUDA_INCLUDE is the folder with cuda.h; where there is none, the library has no GPU support.

BUILD ?= build
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tensalloc
PYTHON ?= python3
CFLAGS ?= -O2 -g
PREFIX ?= /usr/local
OBJCOPY ?= objcopy
# With HWLOC=no the library has no NUMA placement, and the benchmark says less of the machine.
HWLOC ?= yes
CUDA_INCLUDE ?= $(patsubst %/cuda.h,%,$(firstword \
	$(wildcard $(CUDA_HOME:%=%/include/cuda.h) /usr/local/cuda/include/cuda.h)))
export CC CXX CPPFLAGS PYTHON

SONAME := libtensalloc.so.0
FRONT := libtensalloc-malloc.so
VERSION := $(shell sed -n 's/.*TA_VERSION "\(.*\)"/\1/p' include/tensalloc/version.h)
JEMALLOC ?= $(BUILD)/jemalloc

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes $(if $(WERROR),-Werror)
LANGUAGE := -std=c11 -D_GNU_SOURCE -Iinclude
# These goals need cuda.h, so without the Toolkit they take NVIDIA's PyPI package.
CUDA_GOALS := test test-% lint site gpu-check bench-%
HAS_CUDA = $(wildcard $(CUDA_INCLUDE:%=%/cuda.h))
ifneq ($(if $(HAS_CUDA),,$(filter $(CUDA_GOALS),$(MAKECMDGOALS))),)
override CUDA_INCLUDE := $(shell PYTHON="$(PYTHON)" scripts/cuda-headers.sh "$(CACHE)" $(BUILD))
$(if $(HAS_CUDA),,$(error cannot get cuda.h: set CUDA_INCLUDE to its folder))
endif
CUDA_FLAGS := $(if $(HAS_CUDA),-isystem $(CUDA_INCLUDE))
HWLOC_FLAGS := $(if $(filter yes,$(HWLOC)),-DTA_HWLOC)
LIBS := $(if $(HWLOC_FLAGS),-lhwloc) -ldl -lm
# The library checks its preconditions, invariants and lock order only in these builds.
ASSERTIONS := $(if $(DEBUG)$(SANITIZE),,-DNDEBUG)
INTERNAL := $(ASSERTIONS) -I. -isystem $(JEMALLOC) $(CUDA_FLAGS) $(HWLOC_FLAGS)
LIBRARY_FLAGS := $(INTERNAL) -fPIC -fvisibility=hidden -fno-semantic-interposition
# C++ exceptions pass through the front, and the compiler must not invent calls to malloc in it.
FRONT_FLAGS := -fPIC -fvisibility=hidden -fexceptions -fno-builtin
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer -DTA_RECORDS_FROM_MALLOC)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZER) $(CPPFLAGS) $(CFLAGS) -pthread
LINK = $(CC) $(SANITIZER) $(CFLAGS) $(LDFLAGS) -pthread
BESIDE_LIBRARY := -L$(BUILD) -l:$(SONAME) -Wl,-rpath,'$$ORIGIN'
PYTHON_FLAGS = -DPy_LIMITED_API=0x030a0000 \
	-isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

GPU_SOURCES := $(if $(HAS_CUDA),$(filter-out %/without_cuda.c,$(wildcard gpu/*.c)),gpu/without_cuda.c)
FRONT_SOURCES := $(wildcard alloc/malloc/*.c)
LIBRARY_SOURCES := $(filter-out $(FRONT_SOURCES),\
	$(wildcard alloc/*.c alloc/*/*.c alloc/*/*/*.c tracking/*.c tracking/*/*.c)) $(GPU_SOURCES)
BENCH_SOURCES := $(wildcard bench/*.c $(patsubst %,bench/%/*.c,control worker workloads inputs reports))
TEST_SOURCES := $(wildcard tests/support/*.c tests/alloc/*.c tests/alloc/*/*.c \
	tests/tracking/*.c) tests/gpu/absent/driver.c
GPU_TEST_SOURCES := $(wildcard tests/gpu/*.c)
FAULT_TEST_SOURCES := $(wildcard tests/faults/*.c)
DOUBLE_SOURCES := $(wildcard tests/gpu/double/*.c)
CHECK_SOURCES := $(wildcard gpu/check/*.c)
NATIVE_SOURCES := $(wildcard python/native/*.c)
objects = $(1:%.c=$(BUILD)/obj/%.o)
quoted = '$(subst ','\'',$1)'

.DELETE_ON_ERROR:
.PHONY: all demo test test-c test-python test-frameworks bench bench-frameworks lint format clean \
	chart package-files site gpu-check bench-gpu bench-frameworks-gpu test-long test-numa \
	bench-frameworks-default bench-frameworks-switching onnxruntime-headers \
	bench-profilers bench-traces bench-snapshots install uninstall wheel wheel-libraries test-packages abi-baseline fuzz run-fuzzers \
	bench-malloc bench-jobs bench-fit bench-keras bench-advice bench-retainers oldest-torch-headers test-oldest-torch \
	test-pythons env-pythons test-aarch64

all: $(BUILD)/libtensalloc.so $(BUILD)/libtensalloc.a $(BUILD)/$(FRONT) $(BUILD)/tensalloc-bench

# ---- What the build needs ----

need-%:
	@mkdir -p $(BUILD) && flock $(BUILD) scripts/need-packages.sh $*

env-%: need-python
	@scripts/python-env.sh "$(CACHE)" scripts/requirements/$*.txt $(BUILD)/env/$*

# The tests' environment on a given version of Python, which comes from conda-forge.
PYTHONS ?= 3.10 3.15
env-pythons: $(PYTHONS:%=env-python-%)
env-python-%:
	@scripts/conda-env.sh "$(CACHE)" $(BUILD)/env/python-$* python=$*
	@PYTHON=$$(realpath $(BUILD)/env/python-$*/bin/python) \
		scripts/python-env.sh "$(CACHE)" scripts/requirements/test.txt $(BUILD)/env/test-$*

ONNXRUNTIME_HEADERS := $(BUILD)/env/onnxruntime-include
onnxruntime-headers:
	@scripts/onnxruntime-headers.sh "$(CACHE)" $(ONNXRUNTIME_HEADERS)

OLDEST_TORCH_HEADERS := $(BUILD)/env/oldest-torch-include
oldest-torch-headers: env-test
	@PYTHON=$(BUILD)/env/test/bin/python scripts/torch-headers.sh "$(CACHE)" $(OLDEST_TORCH_HEADERS)

$(JEMALLOC)/libjemalloc_pic.a: scripts/build-jemalloc.sh | need-compiler
	@scripts/build-jemalloc.sh "$(CACHE)" $(JEMALLOC)

# ---- The library ----

$(call objects,$(LIBRARY_SOURCES)): FLAGS = $(LIBRARY_FLAGS)
$(call objects,$(LIBRARY_SOURCES)): | $(JEMALLOC)/libjemalloc_pic.a $(if $(HWLOC_FLAGS),need-hwloc)
# It takes Valgrind's header if that is there, and the tests need it to be.
$(call objects,alloc/os/checker.c): | $(if $(filter test%,$(MAKECMDGOALS)),need-valgrind)
$(call objects,$(FRONT_SOURCES)): FLAGS = $(FRONT_FLAGS)
$(call objects,$(FRONT_SOURCES)): | need-compiler
$(call objects,$(BENCH_SOURCES)): FLAGS = -iquote bench $(HWLOC_FLAGS) $(CUDA_FLAGS)
$(call objects,$(BENCH_SOURCES)): | need-compiler $(if $(HWLOC_FLAGS),need-hwloc)
TEST_OBJECTS := $(call objects,$(TEST_SOURCES) $(GPU_TEST_SOURCES) $(FAULT_TEST_SOURCES) \
	tests/gpu/absent/header.c)
$(TEST_OBJECTS): FLAGS = $(INTERNAL)
$(TEST_OBJECTS): | need-criterion $(JEMALLOC)/libjemalloc_pic.a
$(call objects,$(DOUBLE_SOURCES)): FLAGS = $(INTERNAL) -fPIC
$(call objects,$(DOUBLE_SOURCES)): | need-compiler

# Named after the flags, so that a change to them compiles everything again.
FLAGS_STAMP := $(BUILD)/obj/flags.$(firstword $(shell echo \
	$(call quoted,$(filter-out -Werror,$(COMPILE)) $(LIBRARY_FLAGS) $(LDFLAGS)) | cksum))
$(FLAGS_STAMP):
	@mkdir -p $(@D) && $(RM) $(@D)/flags.* && touch $@

$(BUILD)/obj/%.o: %.c $(FLAGS_STAMP)
	@mkdir -p $(@D) && echo "CC $<"
	@$(COMPILE) $(FLAGS) -MMD -MP -c $< -o $@

-include $(patsubst %.o,%.d,$(call objects,$(LIBRARY_SOURCES) $(BENCH_SOURCES) $(TEST_SOURCES)))
-include $(patsubst %.o,%.d,$(call objects,$(FRONT_SOURCES)))
-include $(wildcard $(BUILD)/obj/tests/gpu/*.d $(BUILD)/obj/tests/gpu/*/*.d $(BUILD)/obj/tests/faults/*.d)

# nodelete: thread-exit destructors and the decay thread must outlive a dlclose.
$(BUILD)/$(SONAME): $(call objects,$(LIBRARY_SOURCES)) $(JEMALLOC)/libjemalloc_pic.a alloc/exports.map
	@echo "LD $@"
	@$(LINK) -shared -Wl,-soname,$(SONAME),--version-script=alloc/exports.map,-Bsymbolic \
		-Wl,-z,nodelete $(filter %.o %.a,$^) $(LIBS) -o $@

$(BUILD)/libtensalloc.so: $(BUILD)/$(SONAME)
	@ln -sf $(SONAME) $@

# One object in which only ta_* is global, so that no name of ours or jemalloc's can clash.
$(BUILD)/libtensalloc.a: $(call objects,$(LIBRARY_SOURCES)) $(JEMALLOC)/libjemalloc_pic.a
	@echo "AR $@"
	@$(LD) -r $^ -o $(BUILD)/obj/tensalloc.o
	@$(OBJCOPY) --wildcard --keep-global-symbol='ta_*' $(BUILD)/obj/tensalloc.o
	@$(RM) $@ && $(AR) rcs $@ $(BUILD)/obj/tensalloc.o

# It loads the library from its own folder, and does not link it: see alloc/malloc/library.h.
$(BUILD)/$(FRONT): $(call objects,$(FRONT_SOURCES)) | $(BUILD)/$(SONAME)
	@echo "LD $@"
	@$(LINK) -shared -Wl,-soname,$(FRONT),-z,now,-z,nodelete $^ -ldl -o $@

# ---- Programs ----

$(BUILD)/tensalloc-bench: $(call objects,$(BENCH_SOURCES)) $(BUILD)/$(SONAME)
	@echo "LD $@"
	@$(LINK) $(filter %.o,$^) $(BESIDE_LIBRARY),-rpath,'$$ORIGIN/../lib' $(LIBS) -o $@

$(BUILD)/example-%: examples/%.c $(BUILD)/$(SONAME)
	@echo "CC $<"
	@$(COMPILE) $(LDFLAGS) $< $(BESIDE_LIBRARY) -lm -o $@

demo: all $(BUILD)/example-attention
	@$(BUILD)/example-attention

# ---- Installing. The files find each other by relative paths, so the tree can be moved. ----

INSTALLED = $(call quoted,$(DESTDIR)$(PREFIX))
FILL_IN = sed 's/@VERSION@/$(VERSION)/; s/@SONAME@/$(SONAME)/; s/@LIBS@/$(strip $(LIBS)) -pthread/'

install: all
	install -d $(addprefix $(INSTALLED)/,bin include/tensalloc lib/pkgconfig lib/cmake/tensalloc \
		share/tensalloc/traces share/doc/tensalloc)
	install -m 644 include/tensalloc/*.h $(INSTALLED)/include/tensalloc
	install -m 644 $(BUILD)/libtensalloc.a $(INSTALLED)/lib
	install $(BUILD)/$(SONAME) $(BUILD)/$(FRONT) $(INSTALLED)/lib
	ln -sf $(SONAME) $(INSTALLED)/lib/libtensalloc.so
	install $(BUILD)/tensalloc-bench $(INSTALLED)/bin
	install -m 644 bench/traces/*.csv bench/traces/README.md $(INSTALLED)/share/tensalloc/traces
	install -m 644 LICENSE NOTICE $(INSTALLED)/share/doc/tensalloc
	for file in pkgconfig/tensalloc.pc cmake/tensalloc/tensalloc-config.cmake \
			cmake/tensalloc/tensalloc-config-version.cmake; do \
		$(FILL_IN) packaging/$${file##*/}.in | install -m 644 /dev/stdin $(INSTALLED)/lib/$$file; \
	done

uninstall:
	$(RM) -r $(addprefix $(INSTALLED)/,bin/tensalloc-bench include/tensalloc lib/libtensalloc.a \
		lib/libtensalloc.so lib/$(SONAME) lib/$(FRONT) lib/pkgconfig/tensalloc.pc \
		lib/cmake/tensalloc share/tensalloc share/doc/tensalloc)

# Records the ABI that later releases must keep. Run it after adding to the public headers.
abi-baseline: $(BUILD)/$(SONAME) need-abi
	$(PYTHON) packaging/abi.py record $<

# ---- The Python package ----

# -fexceptions: ONNX Runtime's exceptions pass through a function that has a scope to end.
$(BUILD)/_native.abi3.so: $(NATIVE_SOURCES) $(wildcard python/native/*.h) $(BUILD)/$(SONAME) \
		| need-python-headers
	@echo "CC $@"
	@$(COMPILE) $(PYTHON_FLAGS) $(LDFLAGS) -fPIC -fvisibility=hidden -shared $(NATIVE_SOURCES) \
		-fexceptions $(BESIDE_LIBRARY) -ldl -lrt -o $@

$(BUILD)/tensalloc-check: $(CHECK_SOURCES) gpu/check/check.h $(BUILD)/$(SONAME)
	@echo "CC $@"
	@$(COMPILE) $(CUDA_FLAGS) $(LDFLAGS) $(CHECK_SOURCES) $(BESIDE_LIBRARY) -ldl -o $@

PACKAGE_BINARIES := $(addprefix $(BUILD)/,_native.abi3.so $(SONAME) $(FRONT) tensalloc-bench \
	tensalloc-check)

# setup.py calls this, with the package's folder as DESTINATION.
package-files: $(PACKAGE_BINARIES)
	mkdir -p "$(DESTINATION)"
	cp -R $^ include "$(DESTINATION)"

# The package as pip installs it, outside the cached environments so that checkouts can share them.
site: env-test $(PACKAGE_BINARIES)
	@echo "pip install . into $(BUILD)/site"
	@$(RM) -r $(BUILD)/site
	@TENSALLOC_MAKE_ARGS=$(call quoted,BUILD=$(BUILD) HWLOC=$(HWLOC) CUDA_INCLUDE=$(CUDA_INCLUDE)) \
		$(BUILD)/env/test/bin/python -m pip install --quiet --no-deps --target $(BUILD)/site .

DIST ?= dist
# The oldest glibc that the wheel runs on, or `host` for this machine's own.
GLIBC ?= $(if $(shell command -v micromamba),2.28,host)
wheel: env-wheel $(if $(filter host,$(GLIBC)),need-compiler need-hwloc,wheel-libraries)
	packaging/build-wheel.sh $(BUILD)/env/wheel/bin $(call quoted,$(DIST)) $(GLIBC) $(WHEEL_LIBRARIES)

WHEEL_LIBRARIES := $(BUILD)/wheel
wheel-libraries: need-compiler
	@packaging/wheel-libraries.sh "$(CACHE)" $(GLIBC) $(WHEEL_LIBRARIES)

IN_SITE = PYTHONPATH=$(abspath $(BUILD)/site) TENSALLOC_BUILD=$(abspath $(BUILD))

# ---- Tests ----

$(BUILD)/tensalloc-tests: $(call objects,$(TEST_SOURCES) $(LIBRARY_SOURCES)) \
		$(JEMALLOC)/libjemalloc_pic.a
	@echo "LD $@"
	@$(LINK) $^ -lcriterion $(LIBS) -o $@

# A model of the CUDA driver. With its folder in LD_LIBRARY_PATH, the library loads it instead.
$(BUILD)/double/libcuda.so.1: $(call objects,$(DOUBLE_SOURCES))
	@mkdir -p $(@D) && echo "LD $@"
	@$(LINK) -shared -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete $^ -o $@

SUPPORT_OBJECTS := $(call objects,$(wildcard tests/support/*.c))

# Linked with the double, so that the library's dlopen finds it even where there is a real driver.
$(BUILD)/tensalloc-tests-gpu: $(SUPPORT_OBJECTS) \
		$(call objects,$(GPU_TEST_SOURCES) $(LIBRARY_SOURCES)) \
		$(JEMALLOC)/libjemalloc_pic.a $(BUILD)/double/libcuda.so.1
	@echo "LD $@"
	@$(LINK) $^ -Wl,-rpath,'$$ORIGIN/double' -lcriterion $(LIBS) -o $@

# The library as it is built where there is no cuda.h.
$(BUILD)/tensalloc-tests-without-cuda: $(SUPPORT_OBJECTS) $(call objects,gpu/without_cuda.c \
		tests/gpu/absent/header.c $(filter-out gpu/%,$(LIBRARY_SOURCES))) $(JEMALLOC)/libjemalloc_pic.a
	@echo "LD $@"
	@$(LINK) $^ -lcriterion $(LIBS) -o $@

# tests/faults/inject.c stands in for these calls.
INJECTED := malloc calloc realloc aligned_alloc posix_memalign free mmap munmap madvise mincore \
	pthread_create record_alloc record_free os_map_records os_unmap_records os_move_pages os_page_size \
	os_huge_page_size hwloc_topology_load hwloc_bitmap_alloc hwloc_set_area_membind
$(BUILD)/tensalloc-tests-faults: $(SUPPORT_OBJECTS) \
		$(call objects,$(FAULT_TEST_SOURCES) $(LIBRARY_SOURCES)) $(JEMALLOC)/libjemalloc_pic.a
	@echo "LD $@"
	@$(LINK) $^ $(INJECTED:%=-Wl,--wrap=%) -lcriterion $(LIBS) -o $@

# Criterion misses a report made as a test's process exits, so any sanitizer log is a failure.
# At fork, jemalloc takes more mutexes than the deadlock detector has room for.
SANITIZER_LOGS := $(if $(SANITIZE),$(foreach tool,ASAN UBSAN TSAN,\
	$(tool)_OPTIONS=log_path=$(BUILD)/sanitizer:detect_deadlocks=0))
TEST_SECONDS ?= 300
C_SUITES := tests tests-faults tests-gpu tests-without-cuda
test-c: $(addprefix $(BUILD)/tensalloc-,$(C_SUITES))
	@$(RM) $(BUILD)/sanitizer.*
	status=0; for suites in $^; do \
		$(SANITIZER_LOGS) $$suites --timeout $(TEST_SECONDS) || status=1; \
	done; ! cat $(BUILD)/sanitizer.* 2>/dev/null && exit $$status

PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --durations 10

test-python: all $(BUILD)/example-attention $(BUILD)/double/libcuda.so.1 site need-peers need-c++ \
		need-browser need-valgrind need-ucx
	$(IN_SITE) $(BUILD)/env/test/bin/python $(PYTEST) tests --ignore tests/frameworks --ignore tests/packages

ON_ALL_CORES = $(if $(filter -j%,$(MAKEFLAGS)),,-j"$$(nproc)")

test: all
	@$(MAKE) --no-print-directory $(ON_ALL_CORES) test-c
	@$(MAKE) --no-print-directory $(ON_ALL_CORES) test-c JEMALLOC=$(JEMALLOC) \
		BUILD=$(BUILD)/asan SANITIZE=address,undefined
	@$(MAKE) --no-print-directory $(ON_ALL_CORES) test-c JEMALLOC=$(JEMALLOC) \
		BUILD=$(BUILD)/tsan SANITIZE=thread
	@$(MAKE) --no-print-directory test-python

# One build serves every Python. What a browser makes of the page does not depend on the version.
test-python-%: env-python-% all $(BUILD)/example-attention $(BUILD)/double/libcuda.so.1 site need-c++
	@$(BUILD)/env/test-$*/bin/python -m compileall -q $(BUILD)/site
	$(IN_SITE) $(BUILD)/env/test-$*/bin/python $(PYTEST) -p no:cacheprovider \
		tests/python --ignore tests/python/test_page.py

# These tests wait for much of their time, so two versions run at once.
test-pythons:
	@$(MAKE) --no-print-directory -j2 --keep-going --output-sync $(PYTHONS:%=test-python-%)

# The double with a part of the CUDA runtime, whose prototypes are in no header that the tests have.
$(BUILD)/double-runtime/libcuda.so.1: $(wildcard tests/frameworks/cuda_runtime/*.[ch]) \
		$(call objects,$(DOUBLE_SOURCES))
	@mkdir -p $(@D) && echo "LD $@"
	@$(COMPILE) $(CUDA_FLAGS) $(LDFLAGS) -Wno-missing-prototypes -fPIC -shared \
		-Wl,-soname,$(@F),-Bsymbolic $(filter-out %.h,$^) -o $@

test-frameworks: all $(BUILD)/double-runtime/libcuda.so.1 site env-frameworks need-c++ need-peers \
		need-mpi onnxruntime-headers
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python $(PYTEST) tests/frameworks

includes_of = $(foreach package,$1,\
	-isystem $(wildcard $(BUILD)/env/frameworks/lib/python*/site-packages/$(package)/include))
# The folders that the adapter gives the compiler besides torch's: CUDA's, and Triton's for crt/.
CUDA_SHIM_INCLUDES = $(call includes_of,nvidia/cu13 triton/backends/nvidia)

# test-frameworks builds them against the newest version. The oldest has libstdc++'s old ABI.
test-oldest-torch: oldest-torch-headers env-frameworks need-c++
	$(CXX) -std=c++20 -fsyntax-only -Wall -Wextra -Werror -DNDEBUG -D_GLIBCXX_USE_CXX11_ABI=0 \
		-Iinclude -isystem $(OLDEST_TORCH_HEADERS) $(CUDA_SHIM_INCLUDES) \
		$(wildcard python/tensalloc/_adapters/torch_*.cpp)

test-packages: all env-test env-wheel env-cuda env-python-3.10 need-c++ need-clang need-abi \
		need-build-systems need-bubblewrap
	@scripts/conda-env.sh "$(CACHE)" $(BUILD)/env/old-system sysroot_linux-64=2.28 coreutils libstdcxx
	TENSALLOC_BUILD=$(abspath $(BUILD)) $(BUILD)/env/test/bin/python $(PYTEST) tests/packages

FUZZERS := $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))
FUZZ_RUNS ?= 10000
FUZZ_SEED ?= 1
BENCH_PARSERS := $(wildcard bench/inputs/*.c) bench/control/options.c bench/support.c
$(call objects,$(wildcard tests/fuzz/*.c)): FLAGS = $(INTERNAL) -iquote bench

# The benchmark's parsers report a bad input by exiting, which tests/fuzz/fuzz.h turns into a jump.
$(BUILD)/fuzz-%: $(call objects,tests/fuzz/%.c $(BENCH_PARSERS) $(LIBRARY_SOURCES)) \
		$(JEMALLOC)/libjemalloc_pic.a
	@echo "LD $@"
	@$(LINK) -fsanitize=fuzzer -Wl,--wrap=exit $^ $(LIBS) -o $@

run-fuzzers: $(FUZZERS:%=run-fuzzer-%)
run-fuzzer-%: $(BUILD)/fuzz-%
	@tests/fuzz/run $< $* $(FUZZ_RUNS) $(FUZZ_SEED)
.PRECIOUS: $(BUILD)/fuzz-% $(BUILD)/obj/%.o

fuzz: need-clang $(JEMALLOC)/libjemalloc_pic.a
	@$(MAKE) --no-print-directory $(ON_ALL_CORES) run-fuzzers CC=clang CFLAGS='-O1 -g' \
		BUILD=$(BUILD)/fuzz JEMALLOC=$(JEMALLOC) SANITIZE=address,undefined,fuzzer-no-link

test-long: export TENSALLOC_LONG = 1
test-long:
	@$(MAKE) --no-print-directory test TEST_SECONDS=7200
	@$(MAKE) --no-print-directory test-frameworks
	@$(MAKE) --no-print-directory fuzz FUZZ_RUNS=1000000 FUZZ_SEED=0

# Placement on a real kernel with two nodes, which takes an emulated machine.
test-numa: all $(BUILD)/double/libcuda.so.1 need-qemu
	tests/numa_guest/run $(BUILD) "$(CACHE)"

# Debian's cross compiler builds everything, and qemu-user runs it. See tests/aarch64/run.
AARCH64 := $(BUILD)/aarch64
test-aarch64: need-aarch64 env-test
	@scripts/aarch64-sysroot.sh "$(CACHE)" $(AARCH64)/sysroot
	@$(MAKE) --no-print-directory $(ON_ALL_CORES) BUILD=$(AARCH64) CUDA_INCLUDE=$(CUDA_INCLUDE) \
		CC="aarch64-linux-gnu-gcc --sysroot=$(abspath $(AARCH64))/sysroot" \
		LD=aarch64-linux-gnu-ld AR=aarch64-linux-gnu-ar OBJCOPY=aarch64-linux-gnu-objcopy \
		all $(addprefix $(AARCH64)/tensalloc-,$(C_SUITES))
	$(BUILD)/env/test/bin/python tests/aarch64/run.py $(AARCH64) $(C_SUITES)

# The first run needs no framework, and spares a machine without a GPU their download.
gpu-check: site
	@$(BUILD)/site/tensalloc/tensalloc-check devices >$(BUILD)/devices || ! cat $(BUILD)/devices >&2
	@$(MAKE) --no-print-directory env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python -m tensalloc check --gpu $(ARGS)

# ---- Benchmarks. ARGS goes to the program. ----

WITH_MIMALLOC = mimalloc=$$(bench/install-mimalloc.sh "$(CACHE)") &&
PEERS = $${mimalloc:+"$$mimalloc"}

bench: all need-peers
	$(WITH_MIMALLOC) $(BUILD)/tensalloc-bench --traces bench/traces $(PEERS) $(ARGS)

bench-frameworks: all site env-frameworks need-c++ need-peers
	$(WITH_MIMALLOC) $(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/frameworks/compare.py \
		$(PEERS) $(ARGS)

bench-frameworks-switching: all site env-frameworks need-c++ need-peers
	$(WITH_MIMALLOC) $(IN_SITE) $(BUILD)/env/frameworks/bin/python \
		bench/frameworks/compare_switching.py $(PEERS) $(ARGS)

bench-frameworks-default: site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/frameworks/compare_default.py $(ARGS)

bench-profilers: all site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/frameworks/profilers.py $(ARGS)

bench-malloc: all site env-frameworks need-peers need-graphicsmagick
	$(WITH_MIMALLOC) $(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/malloc/compare_malloc.py \
		$(PEERS) $(ARGS)

bench-jobs: all site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/jobs/compare.py $(ARGS)

bench-fit: site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/fit/compare_fit.py $(ARGS)

bench-keras: site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/frameworks/keras_overhead.py $(ARGS)

bench-advice: site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/advice/compare_advice.py $(ARGS)

$(BUILD)/write-long-trace: bench/long_trace/write.c $(BUILD)/$(SONAME)
	@echo "CC $<"
	@$(COMPILE) $(LDFLAGS) $< $(BESIDE_LIBRARY) -o $@

$(BUILD)/rotation-pause: bench/long_trace/rotation.c $(BUILD)/$(SONAME)
	@echo "CC $<"
	@$(COMPILE) $(LDFLAGS) $< $(BESIDE_LIBRARY) -o $@

bench-traces: $(BUILD)/write-long-trace $(BUILD)/rotation-pause site
	$(BUILD)/rotation-pause $(BUILD)/rotation.trace
	$(IN_SITE) $(BUILD)/env/test/bin/python bench/long_trace/report_cost.py $< $(ARGS)

bench-retainers: site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python bench/retainers/search_cost.py $(ARGS)

bench-snapshots: site
	$(IN_SITE) $(BUILD)/env/test/bin/python bench/long_trace/snapshot_cost.py $(ARGS)

# From the package, which has GPU support even where there is no Toolkit.
bench-gpu: site
	$(IN_SITE) $(BUILD)/env/test/bin/python -m tensalloc bench --gpu $(ARGS)

bench-frameworks-gpu: site env-frameworks need-c++
	$(IN_SITE) $(BUILD)/env/frameworks/bin/python -m tensalloc check --gpu --filter _steps \
		--json $(BUILD)/bench-frameworks-gpu.json $(ARGS)

REPORT ?= $(BUILD)/bench.json
chart: env-chart
	$(BUILD)/env/chart/bin/python bench/reports/chart.py "$(REPORT)" docs/performance.svg

# ---- Lint ----

LINT := $(BUILD)/env/lint/bin
CODE = $(shell find alloc bench examples gpu include python tests tracking \
	-name '*.[ch]' -o -name '*.cpp')
TENSORFLOW_SHIM := python/tensalloc/_adapters/tensorflow_shim.cpp
C_INCLUDES = $(call includes_of,torch numpy/_core tensorflow) -isystem $(ONNXRUNTIME_HEADERS)
WITHOUT_HEADER = $(if $(wildcard $(ONNXRUNTIME_HEADERS)),,%/onnxruntime_c_api.c %/onnxruntime_layout.c)

lint: env-lint env-frameworks need-ucx need-criterion need-hwloc need-c++ $(JEMALLOC)/libjemalloc_pic.a \
		onnxruntime-headers
	$(LINT)/clang-format --dry-run --Werror $(CODE)
	$(LINT)/ruff format --check .
	$(LINT)/ruff check .
	PYTHONPATH=python $(LINT)/lint-imports --no-cache --no-logo
	$(LINT)/mypy --python-executable $(BUILD)/env/frameworks/bin/python
	printf '%s\n' $(filter-out $(WITHOUT_HEADER),$(filter %.c,$(CODE))) | \
		xargs -P "$$(nproc)" -I{} $(LINT)/clang-tidy --quiet {} \
		-- $(LANGUAGE) $(INTERNAL) -UNDEBUG -iquote bench $(PYTHON_FLAGS) $(C_INCLUDES)
	$(LINT)/clang-tidy --quiet $(filter-out $(TENSORFLOW_SHIM),$(filter %.cpp,$(CODE))) \
		-- -std=c++20 -Iinclude $(call includes_of,torch) $(CUDA_SHIM_INCLUDES)
	$(LINT)/clang-tidy --quiet $(TENSORFLOW_SHIM) \
		-- -std=c++17 -DNDEBUG -DWITH_GPU -fno-access-control -Iinclude $(call includes_of,tensorflow)

format: env-lint
	$(LINT)/clang-format -i $(CODE)
	$(LINT)/ruff format .

clean:
	$(RM) -r $(BUILD)
