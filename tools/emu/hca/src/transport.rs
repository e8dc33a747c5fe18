// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The transport engine for RC, UC, UD, XRC, QP0, QP1 and Ethernet, the same for every chip and link.

mod acknowledgement;
pub(crate) mod arrival;
mod data_list;
mod delivery;
pub(crate) mod frame_receiver;
pub(crate) mod frame_sender;
mod hal;
mod headers;
mod inbound;
mod migration;
mod modify;
mod outstanding;
mod qp;
mod requester;
mod responder;
mod response;
pub(crate) mod roce;
mod segments;
mod send_wqe;
mod special_qp;
pub(crate) mod turn;

pub(crate) use self::hal::{Lso, Path, Paths, QpHal, QpResources};
pub(crate) use self::modify::{modify, transition};
pub(crate) use self::qp::Qp;
pub(crate) use self::segments::Segments;
