#!/bin/bash
# The first process in the node's new namespaces: walls them off from the machine, then runs the given command.
# Usage: isolate.sh BUSYBOX COMMAND...   The current folder is the node's own, and stays writable.
set -euo pipefail
if [ $$ != 1 ]; then
  echo "isolate.sh must be the first process of a new PID namespace" >&2
  exit 1
fi
busybox=$1
shift

# Files: a read-only root. What the programs write under /var goes to the node's folder.
mount --bind "$PWD" "$PWD"
cd "$PWD"
mount -o remount,bind,ro /
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs tmpfs /run

# Devices: harmless ones only, since a privileged pod gets all of them. The kubelet reads kmsg, so it gets a silent one.
mount -t tmpfs -o mode=755 tmpfs /dev
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/zero c 1 5
mknod -m 666 /dev/full c 1 7
mknod -m 666 /dev/random c 1 8
mknod -m 666 /dev/urandom c 1 9
mknod -m 666 /dev/tty c 5 0
mkdir /dev/shm
ln -s /proc/self/fd /dev/fd
mkfifo /dev/kmsg
exec 3<>/dev/kmsg

# Kernel settings: read-only, except for the network's, which belong to the namespace.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

# The kubelet would write these settings, or exit. It finds the values that it wants in plain files instead.
pretend() {
  echo "$2" >"/run/${1//\//.}"
  mount --bind "/run/${1//\//.}" "/proc/sys/$1"
}
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/keys/root_maxbytes 25000000

# /sys: read-only, with the node's own cgroup as the only one, and without the machine's drivers and GPUs.
umount --recursive /sys
mount -t sysfs sysfs /sys
mount -o remount,bind,ro /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/class
mount -t tmpfs tmpfs /sys/module
mkdir /sys/class/net

# Network: loopback and the pods' bridge. No link leads out, and no name resolves.
"$busybox" hostname gpu-1
"$busybox" ip link set lo up
"$busybox" ip link add pods type bridge
"$busybox" ip address add 198.18.0.1/24 dev pods
"$busybox" ip link set pods up
echo "nameserver 127.0.0.1" >resolv.conf
mount --bind resolv.conf /etc/resolv.conf

# Pods need shared mounts. These began private, so sharing them now cannot reach the machine's.
mount --make-rshared /
exec "$@"
