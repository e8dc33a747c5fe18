// SPDX-License-Identifier: GPL-2.0

//! Management datagrams.
//!
//! C header: [`include/rdma/ib_mad.h`](srctree/include/rdma/ib_mad.h)

use self::trap::TrapAgents;
use crate::bindings;
use kernel::prelude::*;

pub(crate) mod gate;
pub(crate) mod trap;

/// A management datagram, as on the wire.
pub type Mad = [u8; 256];

/// A global route header, as on the wire.
pub type Grh = [u8; 40];

static_assert!(size_of::<Mad>() == size_of::<bindings::ib_mad>());
static_assert!(size_of::<Grh>() == size_of::<bindings::ib_grh>());

/// How a management datagram arrived.
#[derive(Clone, Copy, Debug)]
pub struct MadSource<'a> {
    /// The QP that received it: 0 or 1.
    pub qp_num: u32,
    /// The sender's QP.
    pub src_qp: u32,
    /// The sender's LID. It is zero in a trap from the device's own agent.
    pub slid: u16,
    /// The service level.
    pub sl: u8,
    /// The low bits of the destination LID.
    pub dlid_path_bits: u8,
    /// The index of the P_Key that it matched.
    pub pkey_index: u16,
    /// Its global route header.
    pub grh: Option<&'a Grh>,
}

/// A management datagram for the device's own agents.
pub struct MadRequest<'a> {
    /// The port.
    pub port: u8,
    /// The datagram.
    pub mad: &'a Mad,
    /// How the MAD arrived, or `None` if the kernel generated it, as it does to read counters.
    pub source: Option<MadSource<'a>>,
    /// Whether to skip the M_Key check.
    pub ignore_mkey: bool,
    /// Whether to skip the B_Key check.
    pub ignore_bkey: bool,
    pub(crate) traps: &'a TrapAgents,
}

impl MadRequest<'_> {
    /// Sends this datagram, a trap from the device, on to the subnet manager.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a directed-route datagram, `ENODEV` while the port has no management QPs, or
    /// the error of creating an address handle or of posting.
    pub fn forward_trap(&self, sm_lid: u16, sm_sl: u8) -> Result {
        self.traps.send(self.port, sm_lid, sm_sl, self.mad)
    }
}

/// What became of a management datagram.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum MadOutcome {
    /// It is not for the device, and goes on to the kernel's agents.
    Unhandled = bindings::IB_MAD_RESULT_SUCCESS,
    /// The reply has been written.
    Reply = bindings::IB_MAD_RESULT_SUCCESS | bindings::IB_MAD_RESULT_REPLY,
    /// It has been dealt with, and needs no reply.
    Consumed = bindings::IB_MAD_RESULT_SUCCESS | bindings::IB_MAD_RESULT_CONSUMED,
}
