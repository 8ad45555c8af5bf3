# Build from the repository's root: docker build -f deploy/Dockerfile -t quoron:0.1.0 .

# It needs Rust, a C compiler, the static C library, and the system's certificates.
ARG BUILD_IMAGE=rust:1.95-bookworm
# Any image will do. With a shell and cp, it can also run commands and lend the executor to another image.
ARG RUNTIME_IMAGE=busybox:stable

FROM $BUILD_IMAGE AS build
WORKDIR /source
COPY . .
# Static, so that the executor can be copied into any application's image.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
    cargo build --locked --release --target "$target" --package quoron --package quoron-executor \
 && mkdir -p /out/bin /out/data \
 && cp "target/$target/release/quoron" "target/$target/release/quoron-executor" /out/bin \
 && rm -r target

FROM $RUNTIME_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin /usr/local/bin
COPY --from=build --chown=65532:65532 /out/data /var/lib/quoron
ENV PATH=/usr/local/bin:/usr/bin:/bin QUORON_DATA_DIR=/var/lib/quoron
USER 65532:65532
EXPOSE 7420
CMD ["quoron", "--help"]
