FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin aws-cloud-controller-manager

# Holds the C library and the CA certificates, and nothing else.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/aws-cloud-controller-manager /bin/aws-cloud-controller-manager
ENTRYPOINT ["/bin/aws-cloud-controller-manager"]
