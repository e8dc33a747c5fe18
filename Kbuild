# SPDX-License-Identifier: GPL-2.0

obj-m := mlxrs.o

ccflags-y := -I$(src)/include -DMLXRS_TRACEPOINTS

include $(src)/rust/Kbuild.include

# The exported function and the tracepoints, which another provider must not have.
mlxrs-y += rust/bindings/exports.o rust/bindings/trace.o

$(call rust-crate,support,rust/support/lib,module_bindings)
$(call rust-crate,trace,rust/trace/lib,module_bindings)
$(call rust-crate,ring,rust/ring/lib)
$(call rust-crate,hca,rust/hca/src/lib)
$(call rust-crate,queue,rust/queue/lib,hca ring)
$(call rust-crate,mlxrs_core,drivers/mlxrs/core/lib,hca queue ring support trace)
$(call rust-crate,mlxrs_ib,drivers/infiniband/hw/mlxrs/lib,hca mlxrs_core queue rdma ring support trace)

# Without these two, which have no prompt and which MLX4_EN selects, Ethernet ports stay down.
ifeq ($(CONFIG_PAGE_POOL)$(CONFIG_NET_DEVLINK),yy)
include $(src)/rust/net/Kbuild.include
$(call rust-crate,mlxrs_en,drivers/net/ethernet/mlxrs/lib,hca mlxrs_core net queue support)
ethernet-crates := mlxrs_en net
endif

$(call rust-crate,mlxrs,drivers/mlxrs/mlxrs,mlxrs_core mlxrs_ib support $(ethernet-crates))

# Renders rust/rdma, and compiles the examples of that and of rust/net.
ifdef RUSTDOC_OUTPUT
always-y += samples/provider.o rust/rdma/docs
RUSTFLAGS_samples/provider.o += -L dependency=$(obj)/rust $(kernel-crate-flags) --extern rdma=$(obj)/rust/librdma.rmeta
$(obj)/samples/provider.o: $(crate-object-rdma)

ifdef ethernet-crates
always-y += samples/netdev.o
RUSTFLAGS_samples/netdev.o += -L dependency=$(obj)/rust $(kernel-crate-flags) --extern net=$(obj)/rust/libnet.rmeta
$(obj)/samples/netdev.o: $(crate-object-net)
endif

quiet_cmd_rustdoc = RUSTDOC $<
      cmd_rustdoc = \
	$(RUSTDOC) $(rust_flags) -Zunstable-options -Zcrate-attr=no_std \
		-Zcrate-attr='feature($(rust_allowed_features))' --sysroot=/dev/null \
		-L $(objtree)/rust -L dependency=$(obj)/rust $(kernel-crate-flags) --extern pin_init --extern zerocopy \
		--extern module_bindings=$(obj)/rust/libmodule_bindings.rmeta \
		--crate-name rdma --output $(RUSTDOC_OUTPUT) $< && touch $@

$(obj)/rust/rdma/docs: $(src)/rust/rdma/lib.rs $(obj)/samples/provider.o FORCE
	$(call cmd,rustdoc)
endif
