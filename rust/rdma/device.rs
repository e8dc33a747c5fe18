// SPDX-License-Identifier: GPL-2.0

//! Devices and their registration.

// This file only gathers the public names. Within the crate, import from where they are defined.
pub(crate) mod attr;
pub(crate) mod common;
pub(crate) mod handle;
pub(crate) mod info;

pub use self::{
    attr::*,
    handle::*,
    info::*, //
};
pub use crate::{
    census::Census,
    registration::Registration, //
};
