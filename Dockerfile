# docker build --target operator|trainer|trainer-cuda|trainer-cuda12 .
# docs/guides/images.md describes the arguments PYTHON_VERSION and TORCH_VERSION.

# A job's pods must agree on Python's minor version, so every image starts from this one.
ARG PYTHON_VERSION=3.11.14
FROM python:${PYTHON_VERSION}-slim-bookworm AS base
RUN python -m venv /venv
# HOME and USER let the images run under any user id, with or without an entry in /etc/passwd.
ENV PATH=/venv/bin:$PATH \
    HOME=/tmp \
    USER=kuberl \
    PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1

# Dependencies are installed from these lists before the wheel, so a change to the source keeps their layer.
FROM base AS requirements
WORKDIR /requirements
COPY constraints.txt pyproject.toml /src/
COPY docker /src/docker
# Empty means the version in constraints.txt.
ARG TORCH_VERSION=
RUN python /src/docker/write_constraints.py . "$TORCH_VERSION" && \
    python /src/docker/list_requirements.py /src/pyproject.toml .

# For the wheel's native kernel, and for learner.compile. Inductor builds C++ and runs openssl, and Triton builds C.
FROM base AS compiler
# Debian removes a package's old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends g++ openssl && rm -rf /var/lib/apt/lists/*

FROM compiler AS wheel
WORKDIR /src
COPY constraints.txt ./
RUN pip install --constraint constraints.txt hatchling
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY api api
COPY client client
COPY operator operator
COPY trainer trainer
RUN hatchling build --target wheel --directory /dist

FROM base AS operator
RUN --mount=from=requirements,source=/requirements,target=/requirements \
    pip install --constraint /requirements/constraints.txt --requirement /requirements/operator.txt
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-index "$(echo /dist/*.whl)[operator]"
USER 65532:65532
ENTRYPOINT ["python", "-m", "kuberl_operator"]

FROM compiler AS trainer
# PyPI's torch brings gigabytes of CUDA libraries. This index has the same version without them.
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
RUN --mount=from=requirements,source=/requirements,target=/requirements \
    pip install --constraint /requirements/constraints.txt --requirement /requirements/trainer.txt \
        --requirement /requirements/s3.txt --requirement /requirements/datasets.txt \
        ${TORCH_CPU_INDEX:+--extra-index-url "$TORCH_CPU_INDEX"}
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-index "$(echo /dist/*.whl)[trainer,s3,datasets]"
USER 65532:65532
# PID 1 loses a signal for which it has no handler yet. A blocked one waits until Python has started.
ENTRYPOINT ["env", "--block-signal=TERM", "python", "-m", "kuberl_trainer"]

# CUDA, cuDNN and NCCL come as torch's own dependencies; the node supplies only the driver.
FROM compiler AS cuda
# With `void`, a container that asked for no GPU sees none. The device plugin overrides it for one that did.
# Some clusters, GKE among them, mount the driver under /usr/local/nvidia.
ENV NVIDIA_VISIBLE_DEVICES=void \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# CUDA 13, for NVIDIA drivers from release 580.
FROM cuda AS trainer-cuda
RUN --mount=from=requirements,source=/requirements,target=/requirements \
    pip install --constraint /requirements/constraints.txt --constraint /requirements/constraints-cuda.txt \
        --requirement /requirements/trainer.txt --requirement /requirements/s3.txt \
        --requirement /requirements/datasets.txt
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-index "$(echo /dist/*.whl)[trainer,s3,datasets]"
USER 65532:65532
ENTRYPOINT ["env", "--block-signal=TERM", "python", "-m", "kuberl_trainer"]

# CUDA 12, for NVIDIA drivers from release 525, and for GPUs older than Turing. It has no kernels for Blackwell.
FROM cuda AS trainer-cuda12
ARG TORCH_CUDA12_INDEX=https://download.pytorch.org/whl/cu126
RUN --mount=from=requirements,source=/requirements,target=/requirements \
    pip install --constraint /requirements/constraints.txt --constraint /requirements/constraints-cuda12.txt \
        --requirement /requirements/trainer.txt --requirement /requirements/s3.txt \
        --requirement /requirements/datasets.txt \
        ${TORCH_CUDA12_INDEX:+--extra-index-url "$TORCH_CUDA12_INDEX"}
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-index "$(echo /dist/*.whl)[trainer,s3,datasets]"
USER 65532:65532
ENTRYPOINT ["env", "--block-signal=TERM", "python", "-m", "kuberl_trainer"]
