#!/usr/bin/env bash
# Builds quoron:0.1.0 from deploy/Dockerfile without a registry, on bases that it makes from Debian's packages and this
# machine's Rust. It needs root, Docker, debootstrap and busybox-static, and takes about ten minutes.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

mkdir -p "$root"/busybox/{bin,etc,tmp}
chmod 1777 "$root/busybox/tmp"
cp /bin/busybox "$root/busybox/bin"
chroot "$root/busybox" /bin/busybox --install -s /bin
tar -C "$root/busybox" -c . | docker import --change 'ENV PATH=/bin' --change 'CMD ["sleep", "2147483647"]' - local-busybox

if ! docker image inspect local-rust >/dev/null 2>&1; then
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  debootstrap --variant=minbase --include=gcc,libc6-dev,ca-certificates bookworm "$root/rust" "$mirror" >/dev/null
  sysroot=$(rustc --print sysroot)
  cp -a "$sysroot"/{bin,lib} "$root/rust/usr/local"
  tar -C "$root/rust" -c . | docker import --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' - local-rust
fi
# The build gets no network, so the crates go into its base.
mkdir -p "$root/crates/.cargo"
cargo vendor --quiet --locked "$root/crates/vendor"
printf '[source]\ncrates-io.replace-with = "local"\nlocal.directory = "/vendor"\n' >"$root/crates/.cargo/config.toml"
printf 'FROM local-rust\nCOPY . /\n' | docker build --quiet --tag local-rust-with-crates --file - "$root/crates"

docker build --network none --file deploy/Dockerfile --tag quoron:0.1.0 \
  --build-arg BUILD_IMAGE=local-rust-with-crates --build-arg RUNTIME_IMAGE=local-busybox .
docker image ls quoron:0.1.0
