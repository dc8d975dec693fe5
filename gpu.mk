.PHONY: test-gpu

GPU_REPORT ?= gpu-report.txt

test-gpu: install
	$(BIN)/python -m tests.devices.report $(GPU_REPORT)
