# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh
# Runs in both guests of `--driver rust,c`, and checks what Documentation/lab.md promises.
set -eux

peer=192.0.2.$((2 - LAB_GUEST))
[ "$(id -u)" = 0 ]
[ "$(cat /sys/class/infiniband/*/ports/*/state)" = "$(printf '4: ACTIVE\n4: ACTIVE')" ]
[ "$(cd /sys/class/net && echo ./*)" = "./ib0 ./ib1 ./lo" ]
ip address show ib0 | grep -q "inet 192.0.2.$((LAB_GUEST + 1))/24"
[ "$(pgrep --count opensm)" = $((LAB_GUEST == 0)) ]
[ "$(cat /sys/module/ib_ipoib/parameters/recv_queue_size)" = 64 ]
grep -q '^debugfs /sys/kernel/debug' /proc/mounts
touch /share/new && exit 1
modprobe dummy numdummies=0

case $LAB_DRIVER in
rust) modules=mlxrs ;;
c) modules="mlx4_ib mlx4_core" ;;
esac
[ "$(grep -oE '^(mlx|ib_mthca)\w*' /proc/modules | xargs)" = "$modules" ]
[ -f "$LAB_MODULE" ]

if [ "$LAB_GUEST" = 1 ]; then
	printf '#include <infiniband/verbs.h>\nint main(void) { return !*ibv_get_device_list(0); }' |
		gcc -x c -o /tmp/has-device - -libverbs
	/tmp/has-device
fi
ping -c 1 -w 60 "$peer" >&2

lab-barrier before-reload
# shellcheck disable=SC2086 # One word for each module.
rmmod $modules
lab-barrier unloaded
lab-up driver
lab-barrier loaded
lab-up
lab-barrier reloaded
ping -c 1 -w 60 "$peer" >&2

lab-barrier pinged
if [ "$LAB_GUEST" = 0 ]; then
	dmesg | grep "opensm: exited with status 137" >&2 && exit 1
	kill -ABRT "$(cat /run/opensm.pid)"
	timeout 60 sh -c 'until dmesg | grep -q "opensm: exited with status 134"; do sleep 0.1; done'
	dmesg | grep "opensm: " | grep -qv "exited with"
fi

printf '%s' "$LAB_GUEST of $LAB_GUESTS: $LAB_DRIVER $LAB_CHIP "
printf '<%s>' "$@"
