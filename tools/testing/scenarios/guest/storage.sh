# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=dash
# What the storage-* scripts share. Each has these actions:
#
#   serve ADDRESS GID  Exports $disk at ADDRESS to the port with GID, and prints a portal.
#   connect PORTAL     In that port's guest, prints the path at which the disk has appeared.
#   reconnect PORTAL   The same, after the adapter there has recovered (NVMe-oF and SRP).
#   disconnect         Undoes connect, and unloads its modules.
#   stop               Undoes serve, likewise.
#
# Time limits are raised, so that a lost completion hangs and is not retried.
set -eu

disk=/tmp/export/disk
configfs=/sys/kernel/config
backstore=$configfs/target/core/fileio_0/disk

# BusyBox's own is weaker.
modprobe() {
	/usr/sbin/modprobe "$@"
}

# put DIRECTORY NAME=VALUE...: makes the directory if need be, and writes its files in order.
put() {
	local directory=$1 setting
	shift
	[ -d "$directory" ] || mkdir -p "$directory"
	for setting; do
		echo "${setting#*=}" >"$directory/${setting%%=*}"
	done
}

# await COMMAND...
await() {
	local tries=600
	until "$@"; do
		[ $((tries -= 1)) -gt 0 ] || {
			echo "gave up waiting for: $*" >&2
			exit 1
		}
		sleep 0.1
	done
}

# exists PATTERN: sets `found` to a path that matches.
exists() {
	for found in $1; do
		[ ! -e "$found" ] || return 0
	done
	return 1
}

# A module's last users may still be winding down.
unload() {
	await modprobe --quiet --remove "$@"
}

mount_configfs() {
	grep -q " $configfs " /proc/mounts || mount -t configfs configfs "$configfs"
}

# add_lun PORTAL_GROUP: makes the disk LUN 0 of a SCSI target.
add_lun() {
	modprobe target_core_file
	mount_configfs
	put "$backstore" \
		control="fd_dev_name=$disk,fd_dev_size=$(stat -c %s "$disk"),fd_buffered_io=1" enable=1
	put "$1/lun/lun_0"
	ln -s "$backstore" "$1/lun/lun_0/disk"
}

# remove_target PORTAL_GROUP: undoes add_lun.
remove_target() {
	rm "$1/lun/lun_0/disk"
	rmdir "$1/lun/lun_0" "$1" "${1%/*}" "${1%/*/*}" "$backstore" "${backstore%/*}"
}

print_scsi_disk() {
	await exists '/dev/sd?'
	put "/sys/block/${found#/dev/}/device" timeout=600
	echo "$found"
}
