ARG BUILDER=rust:1.95-bookworm
# hadolint ignore=DL3006
FROM ${BUILDER} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
# Naming the target keeps the static flag away from build scripts and macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS='-C target-feature=+crt-static' cargo build --profile dist --locked --target "$target" \
    && mkdir -p /out/etc/ssl/certs /state/data \
    && cp "target/$target/dist/responses-bridge" /out/ \
    && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/

FROM scratch
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /state/ /
USER 65532:65532
# The default store is /data/bridge.db. BRIDGE_STORE here would override store.url in the operator's file.
ENV BRIDGE_STATE_DIR=/data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/responses-bridge", "health"]
ENTRYPOINT ["/responses-bridge"]
CMD ["serve"]
