# Untried. From the checkout's root: docker build -f deploy/Dockerfile -t reprise .
# One image has the worker, the gateway, the router and Valkey.
FROM mambaorg/micromamba:2-debian12 AS build
USER root
RUN apt-get update && apt-get install -y --no-install-recommends make && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/reprise
COPY . .
# A build sees no GPU. For NVIDIA's: --build-arg REPRISE_GPU=cuda --build-arg CUDAARCHS='80;90'
ARG REPRISE_GPU=none CUDAARCHS
RUN make build .env/fleet/.ready CMAKE_ARGS=-DREPRISE_TESTS=OFF && rm -r .env/build/src .env/cuda

# The program finds its libraries where it was built.
FROM debian:12-slim
COPY --from=build /opt/reprise/.env /opt/reprise/.env
COPY --from=build /opt/reprise/build/reprise /usr/local/bin/reprise
RUN useradd --uid 1000 --create-home reprise
USER 1000
ENV PATH=$PATH:/opt/reprise/.env/fleet/bin REPRISE_HOST=0.0.0.0
EXPOSE 8000
ENTRYPOINT ["reprise"]
