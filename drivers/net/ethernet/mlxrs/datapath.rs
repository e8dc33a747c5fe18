// SPDX-License-Identifier: GPL-2.0

//! Sending and receiving frames.

pub(crate) mod context;
mod forward;
pub(crate) mod rx;
pub(crate) mod tx;
