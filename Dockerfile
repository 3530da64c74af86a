# Stepscope on a CPU. See docs/deployment.md.
FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential && rm -rf /var/lib/apt/lists/*
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY requirements.txt /tmp/
# Any x86-64 machine with AVX2 can run this build. For the building machine alone: --build-arg NATIVE=ON
ARG NATIVE=OFF
RUN CMAKE_ARGS="-DGGML_NATIVE=$NATIVE -DLLAVA_BUILD=OFF" \
    pip install --no-cache-dir --no-binary llama-cpp-python -r /tmp/requirements.txt

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 user && install -d -o user /data
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
COPY app.py registry.yaml requirements.txt LICENSE ./
COPY engines engines
COPY stepscope stepscope
COPY assets assets
ENV PATH=/opt/venv/bin:$PATH STEPSCOPE_HOST=0.0.0.0 STEPSCOPE_HOME=/data MODELS_DIR=/data/models
USER user
VOLUME /data
EXPOSE 7860
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import os, urllib.request as web; web.urlopen('http://127.0.0.1:%s/health' % os.environ.get('STEPSCOPE_PORT', 7860))"]
ENTRYPOINT ["python", "app.py"]
