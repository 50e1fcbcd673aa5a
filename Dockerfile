# Two images, `--target server` and `--target operator`.
#
# BINARIES=source compiles them here. BINARIES=prebuilt takes `baton` and `baton-operator` from dist/.
ARG BINARIES=source
ARG RUST_IMAGE=docker.io/library/rust:1.95-trixie
ARG DEBIAN_IMAGE=docker.io/library/python:3.13-slim-trixie

FROM ${RUST_IMAGE} AS source
WORKDIR /src
COPY . .
RUN cargo build --release --locked --workspace --bins \
    && mkdir /dist \
    && install -s target/release/baton target/release/baton-operator /dist/ \
    && rm -rf target

FROM scratch AS prebuilt
COPY dist/ /dist/

FROM ${BINARIES} AS binaries

# The whole base: the C and C++ runtimes, root certificates and one user. There is no shell.
# Package records go in status.d, where image scanners look for them.
FROM ${DEBIAN_IMAGE} AS base
WORKDIR /base
RUN mkdir -p etc/ssl/certs usr/lib usr/lib64 var/lib/dpkg/status.d var/cache/baton \
    && mkdir -m 1777 tmp \
    && ln -s usr/lib usr/lib64 . \
    && for package in libc6 libgcc-s1 libstdc++6; do \
         dpkg-query --status "$package" >"var/lib/dpkg/status.d/$package" \
         && cp --parents -L "/usr/share/doc/$package/copyright" . \
         && cp --parents -P $(dpkg-query --listfiles "$package" | grep -E '^/usr/lib.*\.so\.[0-9.]+$') . \
         || exit; \
       done \
    && cp --parents -L /etc/os-release /etc/ssl/certs/ca-certificates.crt . \
    && echo 'baton:x:65532:65532::/tmp:/nonexistent' >etc/passwd \
    && echo 'baton:x:65532:' >etc/group \
    && chmod 1777 var/cache/baton

FROM ${DEBIAN_IMAGE} AS onnxruntime
COPY server/src/engine/onnxruntime-requirements.txt /requirements.txt
RUN python3 -m pip download --quiet --no-cache-dir --no-deps --only-binary :all: --python-version 3.12 \
      --require-hashes --requirement /requirements.txt --dest /wheel \
    && python3 -m zipfile --extract /wheel/*.whl /wheel \
    && cd /wheel/onnxruntime \
    && install -D -m 644 capi/libonnxruntime.so.* /runtime/usr/lib/libonnxruntime.so \
    && install -D -m 644 -t /runtime/usr/share/doc/onnxruntime LICENSE ThirdPartyNotices.txt \
    && rm -rf /wheel

FROM scratch AS minimal
COPY --from=base /base/ /
COPY LICENSE /usr/share/doc/baton/
LABEL org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/bin
USER 65532:65532

FROM minimal AS operator
COPY --from=binaries /dist/baton-operator /usr/bin/
EXPOSE 8080
ENTRYPOINT ["baton-operator"]

FROM minimal AS server
COPY --from=onnxruntime /runtime/ /
ENV ORT_DYLIB_PATH=/usr/lib/libonnxruntime.so ORT_DISABLE_TELEMETRY=1 \
    BATON_HOST=0.0.0.0 BATON_CACHE_DIR=/var/cache/baton
COPY --from=binaries /dist/baton /usr/bin/
EXPOSE 8000 8001 8002
ENTRYPOINT ["baton"]
