ARG BUILD_IMAGE=docker.io/library/rust:1.100-bookworm

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN binary=$(hack/build) \
 && install -D "$binary" /out/bin/openstack-cloud-controller-manager \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt \
 && echo 'hosts: files dns' >/out/etc/nsswitch.conf

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
# Manifests made for upstream's image pass this path as their first argument, which is skipped.
ENTRYPOINT ["/bin/openstack-cloud-controller-manager"]
