# The launcher that cronjob.yaml names. Build it from the project's root:
#   docker build -f examples/scheduling/Dockerfile -t shardwright:latest .
# It converts on the pod's own cores. To submit to Flink or Spark, add default-jre-headless and maven.
ARG PYTHON_VERSION=3.11

# The full image has the C compiler that the native kernel needs.
FROM python:${PYTHON_VERSION} AS build
WORKDIR /src
COPY setup.py pyproject.toml README.md LICENSE ./
COPY beam_jobs beam_jobs
COPY shardwright shardwright
COPY transforms transforms
# Add the extras for your store and formats, and the packages that your loader imports, to this line.
RUN python -m venv /opt/shardwright && /opt/shardwright/bin/pip install --no-cache-dir "./[s3]"

FROM python:${PYTHON_VERSION}-slim
COPY --from=build /opt/shardwright /opt/shardwright
ENV PATH=/opt/shardwright/bin:$PATH HOME=/tmp
RUN python -c "import _shardwright_kernel" && shardwright --version
WORKDIR /tmp
USER 65534:65534
ENTRYPOINT ["shardwright"]
