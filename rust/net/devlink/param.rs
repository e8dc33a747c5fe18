// SPDX-License-Identifier: GPL-2.0

//! The settings of `devlink dev param`.

use crate::bindings;
use kernel::prelude::*;

/// What a parameter is called, and so its type.
#[derive(Clone, Copy)]
pub enum Name {
    /// The flag `internal_error_reset`.
    InternalErrorReset,
    /// The number `max_macs`.
    MaxMacs,
    /// The flag `region_snapshot_enable`.
    RegionSnapshot,
    /// A flag of the driver's own, whose name no generic parameter has.
    Flag(&'static CStr),
}

/// A parameter of the driver `T`. A flag's values are 0 and 1.
pub struct Param<T> {
    /// Its name.
    pub name: Name,
    /// It can be set at any time, and not only for the next reload.
    pub at_runtime: bool,
    /// Says why a value is refused.
    pub check: fn(u32) -> Result<(), &'static CStr>,
    /// Reads it. The value at registration is its default.
    pub get: fn(&T) -> u32,
    /// Gives it a value that has passed the check.
    pub set: fn(&T, u32) -> Result,
}

impl Name {
    /// Describes the parameter with this `index` among the driver's, apart from its callbacks.
    pub(super) fn to_raw(self, index: u32) -> bindings::devlink_param {
        let (name, id) = match self {
            Self::InternalErrorReset => (
                c"internal_error_reset",
                bindings::DEVLINK_PARAM_GENERIC_ID_INT_ERR_RESET,
            ),
            Self::MaxMacs => (c"max_macs", bindings::DEVLINK_PARAM_GENERIC_ID_MAX_MACS),
            Self::RegionSnapshot => (
                c"region_snapshot_enable",
                bindings::DEVLINK_PARAM_GENERIC_ID_REGION_SNAPSHOT,
            ),
            Self::Flag(name) => (name, bindings::DEVLINK_PARAM_GENERIC_ID_MAX + 1 + index),
        };
        bindings::devlink_param {
            id,
            name: name.as_char_ptr(),
            generic: !matches!(self, Self::Flag(_)),
            type_: match self {
                Self::MaxMacs => bindings::DEVLINK_PARAM_TYPE_U32,
                _ => bindings::DEVLINK_PARAM_TYPE_BOOL,
            },
            ..Default::default()
        }
    }

    /// # Safety
    ///
    /// `raw` holds a value of this parameter.
    pub(super) unsafe fn read(self, raw: *const bindings::devlink_param_value) -> u32 {
        // SAFETY: By the safety requirements, the member of its type is initialised.
        unsafe {
            match self {
                Self::MaxMacs => (*raw).vu32,
                _ => (*raw).vbool.into(),
            }
        }
    }

    /// # Safety
    ///
    /// `raw` is valid for writes.
    pub(super) unsafe fn write(self, raw: *mut bindings::devlink_param_value, value: u32) {
        // SAFETY: By the safety requirements.
        unsafe {
            match self {
                Self::MaxMacs => (*raw).vu32 = value,
                _ => (*raw).vbool = value != 0,
            }
        }
    }
}
