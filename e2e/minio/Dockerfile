FROM scratch
COPY minio /
ENTRYPOINT ["/minio"]
