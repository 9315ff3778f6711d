# One image holds the three commands; see docs/install.md.
FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /out/ \
    -ldflags "-s -w -X github.com/weirbridge/weir/internal/cli.version=$VERSION" \
    ./processor1 ./processor2 ./sourceproducer

# --exec needs a shell, and tini reaps the orphaned child processes of its programs.
FROM alpine:3.22
RUN apk add --no-cache tini && adduser -D -u 10001 weir
COPY --from=build /out/ /usr/local/bin/
COPY LICENSE NOTICE /usr/share/licenses/weir/
# A numeric user ID, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /home/weir
ENTRYPOINT ["/sbin/tini", "--"]
CMD ["processor1", "--help"]
