// SPDX-License-Identifier: GPL-2.0

//! The imports that the callbacks have in common.

pub(super) use super::object::{
    self,
    errno, //
};
pub(super) use crate::{
    bindings,
    device::common::Common,
    layout,
    user::{
        Udata,
        User, //
    },
    Provider, //
};
pub(super) use kernel::prelude::*;
