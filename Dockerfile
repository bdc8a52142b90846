FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/tiletune && /opt/tiletune/bin/pip install --no-cache-dir "/source[onnx,snitch,fleet]"

FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/tiletune /opt/tiletune
RUN useradd --create-home tiletune && install -d -o tiletune /data /turns
ENV PATH=/opt/tiletune/bin:$PATH TILETUNE_DATA=/data TILETUNE_LOCK=/turns/lock
USER tiletune
CMD ["tiletune", "--help"]
