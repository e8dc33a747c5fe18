// SPDX-License-Identifier: GPL-2.0

//! PCI drivers whose resources are owned and not borrowed.
//!
//! C header: [`include/linux/pci.h`](srctree/include/linux/pci.h)

mod config;
mod doorbells;
mod driver;
mod function;
mod power;
mod recovery;
mod registers;
mod registration;
mod write_combining;

pub use config::{
    Capability,
    Config, //
};
pub use doorbells::Doorbells;
pub use driver::Driver;
pub use function::Function;
pub use registers::Registers;
pub use registration::Registration;
pub use write_combining::WriteCombining;
