# SPDX-License-Identifier: GPL-2.0

CHIP ?= connectx3
LINK ?= infiniband

.DEFAULT_GOAL := $(if $(KDIR),modules,help)
KDIR ?= /lib/modules/$(shell uname -r)/build

# Objects stay out of the source tree, because Kbuild would refuse to build it for the lab's
# kernels afterwards.
kbuild-args = -C "$(KDIR)" M="$(CURDIR)" MO="$(CURDIR)/build/kdir"

.PHONY: help run test test-full soak bench parity lint deb fuzz rustdoc rust-analyzer modules modules_install clean

help:
	@echo 'In the lab, which sets itself up on first use:'
	@echo '  make run [CHIP=connectx3]      the demonstration: CQs and SRQs resized under traffic'
	@echo '  make run LINK=ethernet         the same for the rings of an Ethernet port'
	@echo '  make test                      lints, host tests and guest tests'
	@echo '  make test-full                 the same, with the slow tests and the debug kernel'
	@echo '  make soak                      the whole matrix, and the long runs'
	@echo '    [JOBS=2] [SHARD=K/N]         for these three: labs at once, and a share of the tests'
	@echo '  make bench [PUBLISH=1]         mlxrs against the C drivers, and the lab against rxe'
	@echo "  make parity                    rdma-core's and Linux's tests under both drivers, for parity.md"
	@echo '  make lint                      the lints alone'
	@echo 'For your own kernel:'
	@echo '  make KDIR=DIR                  build mlxrs.ko against the kernel build in DIR'
	@echo '  make KDIR=DIR modules_install  install it'
	@echo '  make deb                       Debian packages of the driver, provider and lab, in build/deb'
	@echo 'And:'
	@echo '  make rustdoc                   the documentation of rust/rdma, in build/doc'
	@echo '  make rust-analyzer             rust-project.json, for an editor'
	@echo '  make fuzz                      30 minutes of fuzzing the emulator'
	@echo '  make clean                     remove build/ and mlxrs.ko, but keep the cache'

run: export CHIP := $(CHIP)
run: export LINK := $(LINK)
run:
	@scripts/env cargo run --release -p mlxrs-scenarios --bin mlxrs-demo -- --chip "$$CHIP" --link "$$LINK"

test-options = $(if $(JOBS),--jobs "$$JOBS") $(if $(SHARD),--shard "$$SHARD")

test:
	@scripts/test $(test-options)

test-full:
	@scripts/test --full $(test-options)

soak:
	@scripts/test --soak $(test-options)

bench:
	@scripts/env cargo run --quiet --release -p mlxrs-scenarios --bin mlxrs-bench -- $(if $(PUBLISH),--publish)

parity:
	@scripts/env cargo run --quiet --release -p mlxrs-scenarios --bin mlxrs-parity -- --write
	@scripts/env cargo run --quiet --release -p mlxrs-scenarios --bin mlxrs-selftests -- --write

lint:
	@scripts/test lint

deb:
	@packaging/build

fuzz:
	@tools/emu/fuzz/run

rustdoc:
	@scripts/test rustdoc

rust-analyzer:
	@scripts/rust-project

modules: export KDIR := $(KDIR)
modules:
	@scripts/check-kernel "$$KDIR"
	@case $$PWD in *[[:space:]:]*) echo 'mlxrs: Kbuild needs a path without spaces or colons. Move this directory.' >&2; exit 1; esac
	$(MAKE) $(kbuild-args) modules
	cp build/kdir/mlxrs.ko mlxrs.ko

modules_install:
	$(MAKE) $(kbuild-args) modules_install

clean:
	rm -rf build mlxrs.ko rust-project.json
