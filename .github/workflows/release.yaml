name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: write, packages: write}
defaults:
  run: {shell: bash}
env:
  GH_TOKEN: ${{ github.token }}
jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and take the binary from it
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
          docker build -t "$image" .
          docker run --rm "$image" --version | grep -F " ${GITHUB_REF_NAME#v}"
          mkdir dist
          docker cp "$(docker create "$image"):/bin/openstack-cloud-controller-manager" "dist/openstack-cloud-controller-manager-linux-$ARCH"
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.arch }}", path: dist}
  publish:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - name: Publish one image for both architectures, and the binaries
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create -t "$image" "$image-amd64" "$image-arm64"
          sha256sum openstack-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "Image: $image" openstack-* SHA256SUMS
