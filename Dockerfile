# docs/operations.md says how to run it.
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /source
COPY . .
RUN packaging/build-deb

FROM debian:bookworm-slim
COPY --from=build /source/target/*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/dutbroker_*.deb adb ca-certificates \
    && usermod --append --groups dialout,plugdev dutbroker \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/*
USER dutbroker
ENV DUTBROKER_CONFIG=/etc/dutbroker/dutbroker.toml
VOLUME /var/lib/dutbroker
ENTRYPOINT ["dutbroker"]
CMD ["serve", "--no-link"]
