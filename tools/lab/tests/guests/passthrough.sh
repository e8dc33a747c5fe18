# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh
# A guest plays the host of `--passthrough`, with the emulated adapter as its card.
set -eux

address=0000:01:00.0

# refused TEXT ADDRESS [PREFIX...]
refused() {
	text=$1 function=$2
	shift 2
	if "$@" /tmp/mlxrs-lab --check --passthrough "$function" 2>/tmp/said; then false; fi
	grep "$text" /tmp/said
}

as_user() {
	setpriv --reuid 65534 --inh-caps -all "$@"
}

without_iommu() {
	refused 'no Mellanox adapter' 00:00.0
	refused 'in no IOMMU group' $address
}

with_iommu() {
	refused 'has the driver mlx4_core and not vfio-pci' $address
	# The advice must work as it stands.
	sed -n 's/^    //p' /tmp/said | sh -e
	/tmp/mlxrs-lab --check --passthrough $address
	refused 'cannot open /dev/vfio/' $address as_user
	chown 65534 /dev/vfio/[0-9]*
	refused 'ulimit -l' $address as_user prlimit --memlock=8000000
	as_user /tmp/mlxrs-lab --check --passthrough $address

	# The guest has no second function in that group, so one is made to appear there.
	mkdir /tmp/group
	ln -s "$(readlink -f /sys/bus/pci/drivers/virtio-pci/0000:* | head -n 1)" /tmp/group/0000:01:00.1
	mount --bind /tmp/group /sys/bus/pci/devices/$address/iommu_group/devices
	refused '0000:01:00.1 shares IOMMU group' $address
}

cp /share/mlxrs-lab /tmp
"$1"
