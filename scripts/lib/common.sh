# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Locations, messages, locks and resumable steps for the scripts.

set -euo pipefail

project=$(realpath -- "$(dirname -- "${BASH_SOURCE[0]}")/../..")
cache=$(realpath -m -- "${XDG_CACHE_HOME:-${HOME:-}/.cache}/mlxrs")
export MLXRS_PROJECT=$project MLXRS_CACHE=$cache

# The series of Linux that the driver builds for, newest first.
mapfile -t supported_series <"$project/scripts/series"

say() {
	printf 'mlxrs: %s\n' "$*" >&2
}

die() {
	say "$*"
	exit 1
}

# joined SEPARATOR WORD...
joined() {
	local text=${*:2}
	echo "${text// /"$1"}"
}

# series_of RELEASE: prints its series, and fails unless that is supported.
series_of() {
	local series
	for series in "${supported_series[@]}"; do
		[[ $1 != "$series" && $1 != "$series"[.+-]* ]] || { echo "$series" && return; }
	done
	return 1
}

# options_for HEADING: prints the names in the section of .config.fragment that starts so.
options_for() {
	sed -nE "/^## $1/,/^## /s/^CONFIG_(\w+)=[ym].*/\1/p" "$project/.config.fragment"
}

# unpack_linux DIRECTORY SERIES: unpacks Debian's archive from the input. It leaves out the bulk that is
# never compiled here, but keeps every Kconfig file.
unpack_linux() {
	local pattern unused=()
	for pattern in 'drivers/gpu/drm/*/*.[ch]' 'drivers/net/wireless/*.[ch]' 'drivers/media/*.[ch]' \
		'drivers/staging/*.[ch]' 'drivers/accel/*.[ch]' 'arch/*/boot/dts/*.dts*' \
		'Documentation/devicetree' 'Documentation/translations' 'tools/testing' 'tools/perf'; do
		unused+=("--exclude=linux-source-$2/$pattern")
	done
	xz -d -T0 | tar -x -C "$1" --no-same-owner --strip-components=1 "${unused[@]}"
}

# locked FILE COMMAND...: runs COMMAND while no other process holds FILE.
locked() {
	local file=$1
	shift
	mkdir -p -- "${file%/*}"
	{
		if ! flock --nonblock 9; then
			say "waiting for another process that holds $file"
			flock 9
		fi
		"$@"
	} 9>"$file"
}

# step TITLE LOG COMMAND...: runs a long COMMAND with its output in LOG. Shows the latest line
# now and then, and the end of LOG on failure.
step() {
	local title=$1 log=$2 start=$SECONDS status
	shift 2
	say "$title"
	mkdir -p -- "${log%/*}"
	: >"$log"
	# Testing the status with `if` or `||` would turn `set -e` off inside COMMAND.
	set +e
	(
		set -e
		"$@" 8>&1 </dev/null >>"$log" 2>&1
	) | report_progress "$log" "$start"
	status=${PIPESTATUS[0]}
	set -e
	if ((status != 0)); then
		tail -n 30 -- "$log" >&2
		die "failed: $title. Run the command again to resume. Log: $log"
	fi
}

# Prints the last line of LOG every 15 seconds, until standard input closes.
report_progress() {
	local log=$1 start=$2
	while read -r -t 15 || (($? > 128)); do
		say "  $((SECONDS - start)) s: $(tail -n 1 -- "$log" | tr -d '\r' | tr -s ' ' | cut -c 1-80)"
	done
}
