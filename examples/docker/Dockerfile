# A Beam worker with Shardwright. Build it from the project's root:
#   docker build -f examples/docker/Dockerfile -t shardwright-worker --build-arg PYTHON_VERSION=3.11 .
# The versions of Python and Beam must be the launcher's.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.77.0
FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION}

ARG BEAM_VERSION
WORKDIR /opt/shardwright
COPY setup.py pyproject.toml README.md LICENSE ./
COPY beam_jobs beam_jobs
COPY shardwright shardwright
COPY transforms transforms
# The import fails the build if the image had no C compiler for the kernel.
# Add the packages that your loader imports to this line.
RUN pip install --no-cache-dir "apache-beam==${BEAM_VERSION}" "./[s3]" && python -c "import _shardwright_kernel"

# Everything is installed, so Beam's boot program needs no virtual environment, and can run as any user.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# It writes the job's options to the working folder. Any user may write to /tmp, with or without an account.
WORKDIR /tmp
ENV HOME=/tmp
USER 65534:65534
