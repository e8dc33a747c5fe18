// SPDX-License-Identifier: GPL-2.0

//! Naming the module from a crate that lies below the one with `module!`.

use kernel::{
    prelude::*,
    ModuleMetadata, //
};

/// The module into which this crate is linked. `#[vtable]` looks for this name in a crate's root.
pub struct LocalModule;

impl ModuleMetadata for LocalModule {
    const NAME: &'static CStr = c"mlxrs";

    #[cfg(not(LACKS_OWNER_MODULE))]
    const THIS_MODULE: ThisModule = {
        // SAFETY: The loader makes `__this_module`, which lasts as long as the module's code.
        unsafe { ThisModule::from_ptr(&raw mut kernel::bindings::__this_module) }
    };
}
