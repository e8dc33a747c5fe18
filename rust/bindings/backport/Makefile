# SPDX-License-Identifier: GPL-2.0
#
# Included by rust/Kbuild.include. Finds out what this kernel lacks of the newest.

backport-dir := rust/bindings/backport
backport-flags := $(obj)/$(backport-dir)/lacks
targets += $(backport-dir)/lacks

probe-command = \
	$(RUSTC) $(rust_flags) -Zcrate-attr=no_std --cap-lints=allow --crate-type rlib --sysroot=/dev/null \
		-L $(objtree)/rust --extern kernel --extern pin_init \
		--extern module_bindings=$(obj)/rust/libmodule_bindings.rmeta --emit=metadata=$@.rmeta $<

# The first run has no probe, so that a compiler which does not work is not taken for an old kernel.
quiet_cmd_probe = PROBE   $@
      cmd_probe = \
	$(probe-command); \
	for name in $$(sed -n 's/.*cfg(probe = "\(.*\)").*/\1/p' $<); do \
		$(probe-command) --cfg "probe=\"$$name\"" 2>/dev/null || echo "--cfg=LACKS_$$name"; \
	done > $@; \
	rm $@.rmeta

$(backport-flags): $(rust-dir)/bindings/backport/probes.rs $(crate-object-module_bindings) FORCE
	$(call if_changed,probe)
