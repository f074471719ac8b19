FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /out/gateway ./cmd/gateway

# This base holds CA certificates and a non-root user, and no shell.
FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /out/gateway /gateway
USER 65532:65532
ENV GATEWAY_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["/gateway"]
