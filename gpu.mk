.PHONY: test-gpu bench-gpu

GPU_REPORT ?= gpu-report.txt

test-gpu: install
	$(BIN)/python -m tests.devices.report $(GPU_REPORT)

# Installs nothing: any Python with torch, Gymnasium and the base dependencies will do.
bench-gpu:
	PYTHONPATH=api:trainer $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu $(ARGS)
