# Pushing a tag such as v0.1.0 publishes images, binaries and the chart.
# Needs the variable IMAGE_PREFIX (HOST/PATH) and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE_PREFIX: ${{ vars.IMAGE_PREFIX }}

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  build:
    needs: test
    strategy:
      matrix:
        # The oldest runners, so that the binaries ask for an old glibc.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Check that the tag is the version of the crates and the chart
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -Fx "version: ${GITHUB_REF_NAME#v}" charts/baton/Chart.yaml
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" charts/baton/Chart.yaml
      - name: Build the binaries
        run: |
          cargo build --release --locked --workspace
          install -D -s -t dist target/release/baton target/release/baton-operator
          python3 scripts/notices.py dist/notices
          tar -czf "baton-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" LICENSE -C dist baton baton-operator notices
      - uses: actions/upload-artifact@v4
        with:
          name: binaries-${{ matrix.arch }}
          path: baton-*.tar.gz
      - uses: docker/login-action@v3
        with: &registry
          registry: ${{ vars.IMAGE_PREFIX }}
          username: ${{ secrets.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Push the images
        run: |
          version=${GITHUB_REF_NAME#v}
          for target in "server=baton:$version" "server-openvino=baton:$version-openvino" \
            "operator=baton-operator:$version"; do
            image=$IMAGE_PREFIX/${target#*=}-$ARCH
            docker build --build-arg BINARIES=prebuilt --target "${target%=*}" --tag "$image" .
            docker run --rm "$image" --version
            docker push "$image"
          done
      - name: Push the CUDA image, which has one architecture
        if: matrix.arch == 'amd64'
        run: |
          image=$IMAGE_PREFIX/baton:${GITHUB_REF_NAME#v}-cuda
          docker build --build-arg BINARIES=prebuilt --target server-cuda --tag "$image" .
          docker run --rm "$image" --version
          docker push "$image"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {pattern: binaries-*, path: assets, merge-multiple: true}
      - uses: docker/login-action@v3
        with: *registry
      - name: Join the architectures under one tag
        run: |
          version=${GITHUB_REF_NAME#v}
          for name in "baton:$version" "baton:$version-openvino" "baton-operator:$version"; do
            image=$IMAGE_PREFIX/$name
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
      - name: Package the chart, pointing at these images
        run: |
          sed -i "s|repository: baton|repository: $IMAGE_PREFIX/baton|" charts/baton/values.yaml
          helm package charts/baton --destination assets
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cp crds/*.yaml assets/
          (cd assets && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes assets/* SHA256SUMS
