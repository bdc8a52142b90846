PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
ARM := .cache/arm
# Every trial starts a Python process, which is three times slower without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup demo lint test test-all clean

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -e '.[onnx,snitch,fleet,bench,dev]'
	touch $@

# RapidOCR's text direction classifier, as its wheel ships it, at the sizes that RapidOCR sends.
demo: setup
	mkdir -p build
	rm -f build/demo.db*
	model=$$($(BIN)/python -m benchmarks.zoo --fetch ocr-classifier) && cp "$$model" build/classifier.onnx
	$(BIN)/tiletune tune build/classifier.onnx --typical x.0=6 --typical x.2=48 --typical x.3=192 \
		--threads 1 --budget 2m --db build/demo.db -o build/tiles.json
	$(BIN)/tiletune compile build/classifier.onnx --import-tiles build/tiles.json -o build/classifier.vmfb
	$(BIN)/tiletune compare build/classifier.onnx --import-tiles build/tiles.json

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

# IREE's tools for Arm, which the tests run under QEMU.
$(ARM): $(VENV)/installed
	rm -rf $@
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target $@ \
		--python-platform aarch64-manylinux_2_28 --python-version 3.12 \
		"$$($(BIN)/uv pip freeze --quiet --python $(BIN)/python | grep iree-base-runtime)"

test: SELECTION := --quick
test test-all: setup $(ARM)
	TILETUNE_ARM_RUNTIME="$(CURDIR)/$(ARM)/iree/_runtime_libs" $(BIN)/pytest -n 2 --dist=worksteal \
		$(SELECTION) $(PYTEST_FLAGS)

clean:
	rm -rf $(VENV) .cache build
