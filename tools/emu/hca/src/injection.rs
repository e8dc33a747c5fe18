// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults that a user asks for: on the command line, or from the guest through configuration space.

mod fault;
mod injector;
mod syntax;

pub(crate) use self::fault::{Effect, Garble, Injection, Occasion};
pub(crate) use self::injector::Injector;
pub use self::injector::FAULT_CONSOLE;
