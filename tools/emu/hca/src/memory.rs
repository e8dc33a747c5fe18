// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How the adapter reaches memory: by bus address, through ICM, and through the MPT and the MTT.

mod access;
mod bus;
mod icm;
mod layout;
mod mpt;
mod ring;
mod translation;

pub(crate) use self::access::{allow, Access, AccessError, Accessor};
pub(crate) use self::bus::Direction;
pub use self::bus::{Bus, Window};
pub(crate) use self::icm::Icm;
pub(crate) use self::layout::{IcmLayout, IcmTable, ObjectKind};
pub(crate) use self::ring::Ring;
pub(crate) use self::translation::{Memory, MemoryHal, MIN_PAGE_SHIFT};
