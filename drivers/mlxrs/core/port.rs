// SPDX-License-Identifier: GPL-2.0

//! InfiniBand ports.

pub mod changes;
pub mod control;
pub mod state;
