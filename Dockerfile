# The images: `--target server` and `--target operator`, and the server with another engine,
# `--target server-openvino` and `--target server-cuda`.
#
# BINARIES=source compiles them here. BINARIES=prebuilt takes `baton` and `baton-operator` from dist/,
# with what `python3 scripts/notices.py dist/notices` writes.
ARG BINARIES=source
ARG RUST_IMAGE=docker.io/library/rust:1.95-trixie
ARG DEBIAN_IMAGE=docker.io/library/python:3.13-slim-trixie

FROM ${RUST_IMAGE} AS source
WORKDIR /src
COPY . .
RUN cargo build --release --locked --workspace --bins \
    && mkdir /dist \
    && install -s target/release/baton target/release/baton-operator /dist/ \
    && python3 scripts/notices.py /dist/notices \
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

# Only what runs an ONNX file on the CPU. The libraries find each other by their own folder.
FROM ${DEBIAN_IMAGE} AS openvino
COPY server/src/engine/openvino-requirements.txt /requirements.txt
RUN python3 -m pip download --quiet --no-cache-dir --no-deps --only-binary :all: --python-version 3.12 \
      --require-hashes --requirement /requirements.txt --dest /wheel \
    && python3 -m zipfile --extract /wheel/*.whl /wheel \
    && cd /wheel/openvino/libs \
    && install -D -m 644 libopenvino_c.so.* /runtime/usr/lib/openvino/libopenvino_c.so \
    && install -m 644 -t /runtime/usr/lib/openvino libopenvino.so.* libopenvino_onnx_frontend.so.* \
         libopenvino_*_cpu_plugin.so libtbb.so.* libtbbbind_* libtbbmalloc.so.* libhwloc.so.* \
    && mkdir -p /runtime/usr/share/doc \
    && cp -r /wheel/*.dist-info/licenses /runtime/usr/share/doc/openvino \
    && rm -rf /wheel

# The driver's own libraries come from the node. cuDNN needs zlib.
FROM ${DEBIAN_IMAGE} AS cuda
COPY server/src/engine/cuda-requirements.txt /requirements.txt
RUN python3 -m pip install --quiet --no-cache-dir --no-deps --no-compile --only-binary :all: \
      --python-version 3.12 --require-hashes --requirement /requirements.txt --target /wheel \
    && cd /wheel \
    && install -D -m 644 onnxruntime/capi/libonnxruntime.so.* /runtime/usr/lib/libonnxruntime.so \
    && mv -t /runtime/usr/lib onnxruntime/capi/libonnxruntime_providers_cuda.so \
         onnxruntime/capi/libonnxruntime_providers_shared.so nvidia/*/lib/*.so.* \
    && cp -L /usr/lib/*/libz.so.1 /runtime/usr/lib/ \
    && mkdir -p /runtime/usr/share/doc \
    && cp --parents -t /runtime/usr/share/doc onnxruntime/LICENSE onnxruntime/ThirdPartyNotices.txt \
         nvidia_*.dist-info/licenses/LICENSE \
    && cp --parents -L /usr/share/doc/zlib1g/copyright /runtime \
    && rm -rf /wheel

FROM scratch AS minimal
COPY --from=base /base/ /
COPY LICENSE /usr/share/doc/baton/
COPY --from=binaries /dist/notices/ /usr/share/doc/baton/notices/
LABEL org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/bin
USER 65532:65532

FROM minimal AS operator
COPY --from=binaries /dist/baton-operator /usr/bin/
EXPOSE 8080
ENTRYPOINT ["baton-operator"]

FROM minimal AS serving
ENV ORT_DISABLE_TELEMETRY=1 BATON_HOST=0.0.0.0 BATON_CACHE_DIR=/var/cache/baton
EXPOSE 8000 8001 8002
ENTRYPOINT ["baton"]

FROM serving AS server-openvino
COPY --from=openvino /runtime/ /
ENV OPENVINO_DYLIB_PATH=/usr/lib/openvino/libopenvino_c.so
COPY --from=binaries /dist/baton /usr/bin/

FROM serving AS server-cuda
COPY --from=cuda /runtime/ /
ENV ORT_DYLIB_PATH=/usr/lib/libonnxruntime.so \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=binaries /dist/baton /usr/bin/

FROM serving AS server
COPY --from=onnxruntime /runtime/ /
ENV ORT_DYLIB_PATH=/usr/lib/libonnxruntime.so
COPY --from=binaries /dist/baton /usr/bin/
