// SPDX-License-Identifier: GPL-2.0

//! Management datagrams.
//!
//! C header: [`include/rdma/ib_mad.h`](srctree/include/rdma/ib_mad.h)

use crate::{
    bindings,
    device::Common,
    port,
    Provider, //
};
use kernel::prelude::*;

mod trap;

pub(crate) use self::trap::{
    TrapAgents,
    TrapClient, //
};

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
    /// How it arrived, unless the kernel made it up, as it does to read counters.
    pub source: Option<MadSource<'a>>,
    /// Whether to skip the M_Key check.
    pub ignore_mkey: bool,
    /// Whether to skip the B_Key check.
    pub ignore_bkey: bool,
    traps: &'a TrapAgents,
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

pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops) {
    if T::HAS_PROCESS_MAD {
        ops.process_mad = Some(process_mad::<T>);
    }
}

/// Calls [`Provider::process_mad`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn process_mad<T: Provider>(
    device: *mut bindings::ib_device,
    flags: c_int,
    port: u32,
    wc: *const bindings::ib_wc,
    grh: *const bindings::ib_grh,
    mad: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _reply_size: *mut usize,
    _reply_pkey_index: *mut u16,
) -> c_int {
    let body = || {
        // SAFETY: The device is initialised. `wc` is null or a whole completion of a live QP, and
        // `grh` is null or a header, which was received if the completion says so. No port has a
        // MAD size but 256, and `ib_core` zeroes the reply, which is a separate buffer.
        let (provider, request, reply) = unsafe {
            let (provider, port) = port::resolve::<T>(device, port)?;
            let source = wc.as_ref().map(|wc| MadSource {
                qp_num: (*wc.qp).qp_num,
                src_qp: wc.src_qp,
                // CAST: Only OPA has longer LIDs.
                slid: wc.slid as u16,
                sl: wc.sl,
                dlid_path_bits: wc.dlid_path_bits,
                pkey_index: wc.pkey_index,
                grh: match wc.wc_flags as u32 & bindings::IB_WC_GRH {
                    0 => None,
                    _ => grh.cast::<Grh>().as_ref(),
                },
            });
            let request = MadRequest {
                port,
                mad: &*mad.cast(),
                source,
                ignore_mkey: flags as u32 & bindings::IB_MAD_IGNORE_MKEY != 0,
                ignore_bkey: flags as u32 & bindings::IB_MAD_IGNORE_BKEY != 0,
                traps: &Common::of(device).traps,
            };
            (provider, request, &mut *reply.cast::<Mad>())
        };
        provider.process_mad(&request, reply)
    };
    body().map_or(bindings::IB_MAD_RESULT_FAILURE, |outcome| outcome as u32) as c_int
}
