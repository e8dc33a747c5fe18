// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate, with what an older one lacks of the newest.
//!
//! Every crate above this one gets it under the name `kernel`, and so is written for the newest
//! series alone. On that series this crate only re-exports. `probes.rs` sets the cfgs.

pub use kernel::*;

#[cfg(LACKS_FAUX_DEVICE)]
pub mod faux;

#[cfg(any(LACKS_BARRIERS, LACKS_SPINLOCK_IRQ, LACKS_SYNCHRONIZE_RCU))]
pub mod sync;

/// See [`kernel::error`].
#[cfg(LACKS_ERRNOS)]
pub mod error {
    pub use kernel::error::*;

    /// See [`kernel::error::code`].
    pub mod code {
        pub use kernel::error::code::*;

        macro_rules! declare {
            ($($name:ident),*) => {$(
                /// The errno of that name.
                pub const $name: super::Error = {
                    const ERRNO: i32 = -(kernel::bindings::$name as i32);
                    // SAFETY: An `Error` has one field, a `NonZeroI32` that holds a negative errno.
                    // `transmute` checks that the field fills it.
                    unsafe { core::mem::transmute(ERRNO) }
                };
            )*};
        }

        declare!(EADDRNOTAVAIL, ENODATA, ENOLINK, EOPNOTSUPP);
    }
}

/// See [`kernel::prelude`].
pub mod prelude {
    pub use kernel::prelude::*;

    #[cfg(LACKS_ERRNOS)]
    pub use crate::error::code::*;

    /// Adds `dma_address()` to [`Coherent`](kernel::dma::Coherent).
    #[cfg(LACKS_DMA_ADDRESS)]
    pub trait CoherentExt {
        /// The address by which the device reaches the memory.
        fn dma_address(&self) -> kernel::dma::DmaAddress;
    }

    #[cfg(LACKS_DMA_ADDRESS)]
    impl<T: kernel::ptr::KnownSize + ?Sized> CoherentExt for kernel::dma::Coherent<T> {
        #[inline]
        fn dma_address(&self) -> kernel::dma::DmaAddress {
            self.dma_handle()
        }
    }

    /// Adds `as_millis_ceil()` to [`Delta`](kernel::time::Delta).
    #[cfg(LACKS_MILLIS_CEIL)]
    pub trait DeltaExt {
        /// The span in milliseconds, rounded up.
        #[expect(clippy::wrong_self_convention)]
        fn as_millis_ceil(self) -> i64;
    }

    #[cfg(LACKS_MILLIS_CEIL)]
    impl DeltaExt for kernel::time::Delta {
        #[inline]
        fn as_millis_ceil(self) -> i64 {
            self.as_millis() + i64::from(self.as_nanos() % kernel::time::NSEC_PER_MSEC > 0)
        }
    }
}

/// See [`kernel::device_id`].
#[cfg(LACKS_ID_INFO_REFERENCES)]
pub mod device_id {
    pub use kernel::device_id::*;

    /// A table whose entries refer to their information.
    pub type IdArray<T, U, const N: usize> = kernel::device_id::IdArray<T, &'static U, N>;
}

/// See [`kernel::pci`].
#[cfg(LACKS_ID_INFO_REFERENCES)]
pub mod pci {
    pub use kernel::pci::*;

    /// A table whose entries refer to their information.
    pub type IdTable<T> = kernel::pci::IdTable<&'static T>;
}
