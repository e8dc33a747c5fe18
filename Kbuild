# SPDX-License-Identifier: GPL-2.0

obj-m := mlxrs.o

ccflags-y := -I$(src)/include

# $(call rust-crate,NAME,ROOT,DEPENDENCIES) links the crate whose root is ROOT.rs
# into the module. A crate comes after those that it depends on.
rust-crate = $(eval $(rust-crate-rules))
define rust-crate-rules
mlxrs-y += $2.o
crate-object-$1 := $(obj)/$2.o
clean-files += rust/lib$1.rmeta
RUSTFLAGS_$2.o += --crate-name $1 --emit=metadata=$(obj)/rust/lib$1.rmeta \
	-L dependency=$(obj)/rust \
	$(foreach crate,$3,--extern $(crate)=$(obj)/rust/lib$(crate).rmeta)
$(obj)/$2.o: $(foreach crate,$3,$(crate-object-$(crate)))
endef

$(call rust-crate,module_bindings,rust/bindings/lib)
$(call rust-crate,support,rust/support/lib,module_bindings)
$(call rust-crate,trace,rust/trace/lib,module_bindings)
$(call rust-crate,ring,rust/ring/lib)
$(call rust-crate,hca,rust/hca/src/lib)
$(call rust-crate,rdma,rust/rdma/lib,module_bindings)
$(call rust-crate,mlxrs,drivers/infiniband/hw/mlxrs/mlxrs,hca rdma ring support trace)

include $(src)/rust/bindings/Makefile

# Renders rust/rdma, and compiles the example that it shows.
ifdef RUSTDOC_OUTPUT
always-y += samples/provider.o rust/rdma/docs
RUSTFLAGS_samples/provider.o += -L dependency=$(obj)/rust --extern rdma=$(obj)/rust/librdma.rmeta
$(obj)/samples/provider.o: $(crate-object-rdma)

quiet_cmd_rustdoc = RUSTDOC $<
      cmd_rustdoc = \
	$(RUSTDOC) $(rust_flags) -Zunstable-options -Zcrate-attr=no_std \
		-Zcrate-attr='feature($(rust_allowed_features))' --sysroot=/dev/null \
		-L $(objtree)/rust --extern kernel --extern pin_init --extern zerocopy \
		--extern module_bindings=$(obj)/rust/libmodule_bindings.rmeta \
		--crate-name rdma --output $(RUSTDOC_OUTPUT) $< && touch $@

$(obj)/rust/rdma/docs: $(src)/rust/rdma/lib.rs $(obj)/samples/provider.o FORCE
	$(call cmd,rustdoc)
endif
