# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Creates and extends the Debian root that holds the toolchain, QEMU and the guests' programs.
#
# Every file in it belongs to the user, and dpkg runs under fakeroot. So it needs neither root
# nor subordinate user IDs, and `rm -r` removes it.

# shellcheck source=scripts/lib/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

suite=trixie
# Raise this when a root made by older scripts will no longer do.
root_layout=1
mirror=${MLXRS_MIRROR:-http://deb.debian.org/debian}
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
debian=$cache/$suite-$root_layout
root=$debian/root

inside_environment() {
	[[ $root/usr -ef /usr && $project -ef /.mlxrs/project ]]
}

# require_host_package PACKAGE PROGRAM_OR_FILE
require_host_package() {
	local package=$1 provides=$2 sudo=()
	if [[ $provides == /* && -e $provides ]] || command -v "$provides" >/dev/null; then
		return
	fi
	command -v apt-get >/dev/null || die "$provides is missing: install the package $package"
	if ((EUID != 0)); then
		command -v sudo >/dev/null || die "$provides is missing: as root, run apt-get install $package"
		sudo=(sudo)
	fi
	say "installing the host package $package"
	# One unreachable source on the host need not stop the installation.
	"${sudo[@]}" apt-get -qq update >&2 || true
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
		install --no-install-recommends "$package" >&2 ||
		die "could not install the host package $package"
}

# Sets `network` to the bwrap options that carry over the host's name service and trusted CAs.
find_network_options() {
	local file bundle=/etc/ssl/certs/ca-certificates.crt
	network=(--ro-bind-try /etc/resolv.conf /etc/resolv.conf --ro-bind-try /etc/hosts /etc/hosts)
	for file in "${CARGO_HTTP_CAINFO:-}" "${SSL_CERT_FILE:-}" "${CURL_CA_BUNDLE:-}" \
		"$bundle" /etc/pki/tls/certs/ca-bundle.crt; do
		if [[ -f $file ]]; then
			network+=(--ro-bind "$file" "$bundle")
			network+=(--setenv SSL_CERT_FILE "$bundle" --setenv CARGO_HTTP_CAINFO "$bundle")
			return
		fi
	done
}

# Runs a command with the root writable, as its apparent owner.
administer() {
	find_network_options
	bwrap --die-with-parent --unshare-pid --unshare-ipc --bind "$root" / --dev /dev --proc /proc \
		--tmpfs /tmp --tmpfs /run "${network[@]}" --chdir / --unsetenv TMPDIR \
		--unsetenv DPKG_ADMINDIR --setenv HOME /root --setenv PATH /usr/sbin:/usr/bin \
		--setenv LC_ALL C.UTF-8 --setenv DEBIAN_FRONTEND noninteractive \
		--setenv FAKEROOTDONTTRYCHOWN 1 fakeroot-sysv -- "$@"
}

configure_root() {
	mkdir -p "$root"/etc/{ssl/certs,dpkg/dpkg.cfg.d,apt/apt.conf.d}
	rm -f "$root"/etc/{resolv.conf,hosts} "$root"/etc/apt/apt.conf.d/*mmdebstrap
	touch "$root"/etc/{resolv.conf,hosts,ssl/certs/ca-certificates.crt}
	printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
	chmod +x "$root/usr/sbin/policy-rc.d"
	cat >"$root/etc/dpkg/dpkg.cfg.d/mlxrs" <<-EOF
		force-unsafe-io
		path-exclude=/usr/share/locale/*
		path-exclude=/usr/share/info/*
		path-exclude=/usr/share/doc/*
		path-include=/usr/share/doc/rdma-core/*
	EOF
	cat >"$root/etc/apt/apt.conf.d/mlxrs" <<-EOF
		APT::Sandbox::User "root";
		APT::Install-Recommends "false";
		APT::Get::Assume-Yes "true";
		Acquire::Languages "none";
		Acquire::Retries "3";
		Dpkg::Use-Pty "false";
	EOF
}

# extract_root ARCHITECTURE DIRECTORY [OPTION...]: only unpacks, which needs no privilege.
extract_root() {
	local mode=chrootless
	((EUID != 0)) || mode=root
	rm -rf -- "$2"
	mmdebstrap --verbose --mode="$mode" --variant=extract --architectures="$1" --include='?essential' "${@:3}" \
		"$suite" "$2" "deb [signed-by=$keyring] $mirror $suite main"
}

# The root's own dpkg installs what has been unpacked.
bootstrap_root() {
	extract_root amd64 "$root" --include=apt,fakeroot,mawk --skip=cleanup/apt,essential/unlink
	configure_root
	# shellcheck disable=SC2016 # Expanded inside the root.
	administer sh -ec '
		cd /var/cache/apt/archives
		for first in base-passwd base-files mawk; do dpkg --force-depends -i "$first"_*.deb; done
		dpkg --force-depends --skip-same-version -i ./*.deb'
	touch "$debian/installed"
}

update_package_lists() {
	printf 'deb %s %s main\n' "$mirror" "$suite" "$mirror" "$suite-backports" \
		>"$root/etc/apt/sources.list"
	administer apt-get update --error-on=any
}

install_packages() {
	update_package_lists
	# The next two lines finish what an interrupted run left half done.
	administer dpkg --configure --pending || true
	administer apt-get --fix-broken install
	administer apt-get install "$@"
	administer apt-get clean
	printf '%s\n' "$@" >>"$debian/installed"
}

# Prints the packages of list $1 that are not installed yet.
missing_packages() {
	local installed=$debian/installed
	[[ -e $installed ]] || installed=/dev/null
	grep -vE '^\s*(#|$)' "$project/scripts/packages/$1.list" | tr -d ' \t\r' |
		grep -vxFf "$installed" || true
}

install_list() {
	local missing
	if [[ ! -e $debian/installed ]]; then
		[[ $(uname -m) == x86_64 ]] || die "the lab needs an x86-64 host"
		require_host_package mmdebstrap mmdebstrap
		require_host_package debian-archive-keyring "$keyring"
		bwrap --unshare-pid --ro-bind / / --proc /proc true ||
			die "bwrap cannot make a namespace: allow unprivileged user namespaces, or run as root"
		step "creating a Debian $suite environment in $debian" "$debian/bootstrap.log" bootstrap_root
	fi
	mapfile -t missing < <(missing_packages "$1")
	if ((${#missing[@]} > 0)); then
		step "installing ${#missing[@]} Debian packages ($1)" "$debian/install.log" \
			install_packages "${missing[@]}"
	fi
}

install_names() {
	step "installing $*" "$debian/install.log" install_packages "$@"
}

# Ends with status 2 unless apt could install the packages. Only a refusal needs fresh lists.
check_names() {
	local said
	if ! administer apt-get --simulate install "$@" &>/dev/null; then
		update_package_lists >/dev/null
		said=$(administer apt-get --simulate -qq install "$@" 2>&1) || { say "cannot install $*: $said" && exit 2; }
	fi
}

# with_missing_packages FUNCTION NAME...: calls FUNCTION with those that are not installed, if any.
with_missing_packages() {
	local name missing=()
	for name in "${@:2}"; do
		# To apt, a final hyphen means removal.
		if [[ ! $name =~ ^[a-z0-9][a-z0-9.+-]+([/=][a-z0-9.+~:-]+)?$ || $name == *- ]]; then
			say "'$name' is no Debian package name" && exit 2
		fi
		grep -qxF -- "$name" "$debian/installed" || missing+=("$name")
	done
	((${#missing[@]} == 0)) || locked "$debian/lock" "$1" "${missing[@]}"
}

# require_named_packages NAME...
require_named_packages() {
	with_missing_packages install_names "$@"
}

# require_packages LIST: makes sure that the root holds scripts/packages/LIST.list.
require_packages() {
	require_host_package bubblewrap bwrap
	if [[ -n $(missing_packages "$1") ]]; then
		locked "$debian/lock" install_list "$1"
	fi
}
