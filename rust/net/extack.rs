// SPDX-License-Identifier: GPL-2.0

//! Telling the user why a request is refused.
//!
//! C header: [`include/linux/netlink.h`](srctree/include/linux/netlink.h)

use crate::bindings;
use kernel::prelude::*;

/// The extended acknowledgement of a request. One that came by ioctl has nowhere to put a message.
pub struct Extack<'a>(Option<&'a mut bindings::netlink_ext_ack>);

impl Extack<'_> {
    /// # Safety
    ///
    /// `raw` is null, or valid for writes and not used otherwise while the result exists.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::netlink_ext_ack) -> Self {
        // SAFETY: By the safety requirements.
        Self(unsafe { raw.as_mut() })
    }

    /// Leaves `message` for the user, and returns `error`.
    pub fn refuse(&mut self, error: Error, message: &'static CStr) -> Error {
        if let Some(extack) = &mut self.0 {
            extack._msg = message.as_char_ptr();
        }
        error
    }
}
