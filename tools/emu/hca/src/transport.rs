// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The transport engine for RC, UC, UD, XRC, QP0 and QP1, which is the same for every chip.

mod delivery;
mod hal;
mod migration;
mod modify;
mod qp;
pub(crate) mod requester;
pub(crate) mod responder;
mod segments;
mod send_wqe;
mod special_qp;

pub(crate) use self::hal::{Lso, Path, Paths, QpHal, QpResources};
pub(crate) use self::modify::{modify, transition};
pub(crate) use self::qp::Qp;
pub use self::requester::Request;
pub(crate) use self::segments::Segments;
