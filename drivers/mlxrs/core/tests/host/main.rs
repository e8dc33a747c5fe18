// SPDX-License-Identifier: GPL-2.0

//! Tests of the modules that need no kernel.

mod ids;
mod tables;
mod transitions;
