# Every target installs what it needs under .tools, at pinned versions. It takes
# Go and Python 3.11. Missing system packages come from apt.

GOLANGCI_LINT := v2.12.2
CLANG_FORMAT  := 19.1.7
OLDEST_NVRTC  := 12.1.105
CURRENT_NVRTC := 13.0.88
NVDISASM      := 13.5.76

PYTHON ?= python3
DRILL  ?= 1m

TOOLS := $(CURDIR)/.tools
VENV  := $(TOOLS)/venv/bin
LINT  := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT)/golangci-lint
NVRTC := $(TOOLS)/nvrtc-$(OLDEST_NVRTC) $(TOOLS)/nvrtc-$(CURRENT_NVRTC)
FULL  := HOTSEAT_TEST_FULL=1 HOTSEAT_TEST_PYTHON=$(VENV)/python

# The packages whose goroutines share state.
CONCURRENT := . $(addprefix ./internal/, batch broker engine engine/collective engine/device/cpu engine/loader fleet gateway grammar hf/hub library \
	logqueue pool/... replica/...)

.PHONY: build lint test test-go test-race test-kernels test-python test-ray drill system-packages

build:
	CGO_ENABLED=0 go build -o bin/hotseat ./cmd/hotseat

lint: $(LINT) $(VENV)/ready
	$(LINT) run --timeout 15m ./...
	cd internal/engine/device/cpu/kernel/gen && $(LINT) run --timeout 15m ./...
	go mod tidy -diff
	GOARCH=arm64 CGO_ENABLED=0 go build ./cmd/... ./internal/...
	$(VENV)/clang-format --dry-run -Werror internal/engine/device/cuda/kernels/* internal/nvidia/nvidiatest/c/*
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy

test: test-go test-race test-kernels test-python

test-go: $(VENV)/ready system-packages
	$(FULL) go test -timeout 20m ./...

# The race detector slows the float64 references greatly, so -short leaves out cases that differ only in their arithmetic.
test-race:
	go test -race -short -timeout 20m $(CONCURRENT)

# One process can't load two versions of NVRTC.
test-kernels: $(NVRTC) $(TOOLS)/nvdisasm-$(NVDISASM)
	for folder in $(NVRTC); do \
		HOTSEAT_TEST_NVRTC=$$(ls $$folder/nvidia/*/lib/libnvrtc.so.*) \
		HOTSEAT_TEST_NVDISASM=$(TOOLS)/nvdisasm-$(NVDISASM)/nvidia/cu13/bin/nvdisasm \
			go test -count=1 -run KernelsCompile ./internal/engine/device/cuda || exit; \
	done

test-python: build $(VENV)/ready
	$(FULL) HOTSEAT_EXECUTABLE=$(CURDIR)/bin/hotseat PYTHONPATH=$(CURDIR)/python $(VENV)/python -m pytest -q

test-ray: $(VENV)/ready system-packages
	$(FULL) scripts/test-ray.sh

drill:
	go test -count=1 -v -timeout 0 -run '^TestDrill$$' ./scenarios -drill $(DRILL)

# A C compiler for the stand-in for NVIDIA's libraries, a browser for the status page, an emulator
# for the other architecture's kernels, and ip for Ray's namespace.
system-packages:
	@missing=; for need in cc:gcc chromium:chromium qemu-aarch64:qemu-user ip:iproute2; do \
		command -v $${need%:*} >/dev/null || missing="$$missing $${need#*:}"; \
	done; \
	[ -z "$$missing" ] || { \
		echo "installing$$missing"; sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get -qq update && $$sudo apt-get -qq install --no-install-recommends $$missing >/dev/null; }

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT)

$(VENV)/ready: requirements-test.txt
	$(PYTHON) -m venv $(TOOLS)/venv
	$(VENV)/pip install -q -r requirements-test.txt clang-format==$(CLANG_FORMAT)
	touch $@

$(TOOLS)/nvrtc-$(OLDEST_NVRTC): | $(VENV)/ready
	$(VENV)/pip install -q --no-deps --target $@ nvidia-cuda-nvrtc-cu12==$(OLDEST_NVRTC)

$(TOOLS)/nvrtc-$(CURRENT_NVRTC): | $(VENV)/ready
	$(VENV)/pip install -q --no-deps --target $@ nvidia-cuda-nvrtc==$(CURRENT_NVRTC)

$(TOOLS)/nvdisasm-$(NVDISASM): | $(VENV)/ready
	$(VENV)/pip install -q --no-deps --target $@ nvidia-cuda-nvdisasm==$(NVDISASM)
