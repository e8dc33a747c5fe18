# SPDX-License-Identifier: GPL-2.0
#
# Included by rust/Kbuild.include. Objects are relative to the module's directory.

bindings-dir := rust/bindings
bindings-generated := $(bindings-dir)/bindings_generated.rs
layout-generated := $(bindings-dir)/layout_generated.h

$(rust-module)-y += $(addprefix $(bindings-dir)/, helpers/helpers.o layout.o)
targets += $(bindings-generated) $(layout-generated)

# Only Rust calls the helpers, so they have no prototypes.
CFLAGS_REMOVE_$(bindings-dir)/helpers/helpers.o := -Wmissing-prototypes -Wmissing-declarations

# libclang rejects many of GCC's flags, and only these bear on declarations.
bindgen-c-flags = -Wp,-MMD,$(depfile) -w -fno-builtin -D__BINDGEN__ -DMODULE \
	--target=$(shell $(CC) $(CLANG_FLAGS) -dumpmachine) \
	$(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(ccflags-y) $(modname_flags) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -m32 -m64 -m%-endian -fms-% -fshort-wchar -funsigned-char, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS))

bindgen-parameters := $(rust-dir)/bindings/bindgen_parameters

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = \
	$(BINDGEN) $< $(shell grep -Ev '^$(pound)|^$$' $(bindgen-parameters)) \
		-o $@ -- $(bindgen-c-flags); \
	sed -Ei -e 's/pub const RUST_CONST_HELPER_/pub const /g' \
		-e 's/pub fn rust_helper_(\w+)/$(pound)[link_name = "rust_helper_\1"] pub fn \1/g' $@

$(obj)/$(bindings-generated): $(rust-dir)/bindings/helpers/helpers.c \
		$(rust-dir)/bindings/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

$(obj)/$(bindings-dir)/lib.o: private rust_allowed_features := cfi_encoding
$(obj)/$(bindings-dir)/lib.o: export BINDINGS_GENERATED := $(abspath $(obj)/$(bindings-generated))
$(obj)/$(bindings-dir)/lib.o: $(obj)/$(bindings-generated)

layout-structs := (ib|rdma|uverbs)_[a-z0-9_]+

quiet_cmd_layout = GEN     $@
      cmd_layout = $(AWK) -v structs='$(layout-structs)' -f $(real-prereqs) > $@

$(obj)/$(layout-generated): $(rust-dir)/bindings/layout.awk $(obj)/$(bindings-generated) FORCE
	$(call if_changed,layout)

CFLAGS_$(bindings-dir)/layout.o := -I$(obj)/$(bindings-dir)
$(obj)/$(bindings-dir)/layout.o: $(obj)/$(layout-generated)
