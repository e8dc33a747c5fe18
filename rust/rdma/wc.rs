// SPDX-License-Identifier: GPL-2.0

//! Work completions.

use crate::bindings;
use core::marker::PhantomData;
use kernel::prelude::*;

c_enum! {
    /// How a work request ended.
    #[derive(Default)]
    pub enum WcStatus {
        /// It succeeded.
        #[default]
        Success = IB_WC_SUCCESS,
        /// The message was too long for the buffers or the port.
        LocalLength = IB_WC_LOC_LEN_ERR,
        /// The request was inconsistent with its QP.
        LocalQpOperation = IB_WC_LOC_QP_OP_ERR,
        /// The request was inconsistent with its end-to-end context.
        LocalEecOperation = IB_WC_LOC_EEC_OP_ERR,
        /// A local buffer was not in a suitable region.
        LocalProtection = IB_WC_LOC_PROT_ERR,
        /// The QP went into error first.
        Flushed = IB_WC_WR_FLUSH_ERR,
        /// A memory management operation failed.
        MwBind = IB_WC_MW_BIND_ERR,
        /// The responder sent an unexpected opcode.
        BadResponse = IB_WC_BAD_RESP_ERR,
        /// An incoming RDMA write with immediate data broke a region's protection.
        LocalAccess = IB_WC_LOC_ACCESS_ERR,
        /// The responder found the request invalid.
        RemoteInvalidRequest = IB_WC_REM_INV_REQ_ERR,
        /// The remote buffer was not in a suitable region.
        RemoteAccess = IB_WC_REM_ACCESS_ERR,
        /// The responder failed.
        RemoteOperation = IB_WC_REM_OP_ERR,
        /// The responder never answered.
        RetryExceeded = IB_WC_RETRY_EXC_ERR,
        /// The responder never had a receive ready.
        RnrRetryExceeded = IB_WC_RNR_RETRY_EXC_ERR,
        /// The reliable datagram domains differ.
        LocalRddViolation = IB_WC_LOC_RDD_VIOL_ERR,
        /// The responder found the reliable datagram invalid.
        RemoteInvalidRdRequest = IB_WC_REM_INV_RD_REQ_ERR,
        /// The requester gave up.
        RemoteAbort = IB_WC_REM_ABORT_ERR,
        /// There is no such end-to-end context.
        InvalidEecNumber = IB_WC_INV_EECN_ERR,
        /// The end-to-end context is in the wrong state.
        InvalidEecState = IB_WC_INV_EEC_STATE_ERR,
        /// The device failed.
        Fatal = IB_WC_FATAL_ERR,
        /// No response came in time.
        ResponseTimeout = IB_WC_RESP_TIMEOUT_ERR,
        /// Anything else.
        General = IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What a successful work request did.
    #[derive(Default)]
    pub enum WcOpcode {
        /// Sent a message.
        #[default]
        Send = IB_WC_SEND,
        /// Wrote remote memory.
        RdmaWrite = IB_WC_RDMA_WRITE,
        /// Read remote memory.
        RdmaRead = IB_WC_RDMA_READ,
        /// Compared and swapped.
        CompareSwap = IB_WC_COMP_SWAP,
        /// Fetched and added.
        FetchAdd = IB_WC_FETCH_ADD,
        /// Compared and swapped, under masks.
        MaskedCompareSwap = IB_WC_MASKED_COMP_SWAP,
        /// Fetched and added, under a mask.
        MaskedFetchAdd = IB_WC_MASKED_FETCH_ADD,
        /// Bound a memory window.
        BindMw = IB_WC_BIND_MW,
        /// Invalidated a local key.
        LocalInvalidate = IB_WC_LOCAL_INV,
        /// Sent a message in segments.
        Lso = IB_WC_LSO,
        /// Registered a region.
        RegMr = IB_WC_REG_MR,
        /// Received a message.
        Recv = IB_WC_RECV,
        /// Received the immediate data of an RDMA write.
        RecvRdmaWithImm = IB_WC_RECV_RDMA_WITH_IMM,
    }
}

c_flags! {
    /// What else is known of a completion.
    pub struct WcFlags(u32) of WcFlag {
        /// The buffer begins with a global route header.
        Grh = IB_WC_GRH,
        /// There is [`Wc::immediate`] data.
        WithImm = IB_WC_WITH_IMM,
        /// There is a [`Wc::invalidated_key`].
        WithInvalidate = IB_WC_WITH_INVALIDATE,
        /// The device has verified the IP checksums.
        IpChecksumOk = IB_WC_IP_CSUM_OK,
    }
}

/// A work completion. Leave what does not apply at its default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wc {
    /// How it ended.
    pub status: WcStatus,
    /// What it did.
    pub opcode: WcOpcode,
    /// The device's own code for an error.
    pub vendor_err: u32,
    /// The number of bytes transferred.
    pub byte_len: u32,
    /// What else is known.
    pub flags: WcFlags,
    /// The immediate data, in the CPU's byte order.
    pub immediate: u32,
    /// The key that a message has invalidated. With [`WcFlag::WithInvalidate`] it replaces `immediate`.
    pub invalidated_key: u32,
    /// The sender's QP number.
    pub src_qp: u32,
    /// The sender's LID.
    pub slid: u16,
    /// The index of the P_Key that a datagram to QP1 matched.
    pub pkey_index: u16,
    /// The service level.
    pub sl: u8,
    /// The low bits of the destination LID.
    pub dlid_path_bits: u8,
    /// The VLAN by which a datagram came to a RoCE port.
    pub vlan: Option<u16>,
}

/// The caller's array of completions, which a poll fills from the front.
///
/// # Invariants
///
/// `next` points to `room` entries that only this may write to during `'a`, for a poll of `cq`.
pub struct Completions<'a> {
    cq: *mut bindings::ib_cq,
    next: *mut bindings::ib_wc,
    room: u32,
    _array: PhantomData<&'a mut [bindings::ib_wc]>,
}

impl<'a> Completions<'a> {
    /// # Safety
    ///
    /// The arguments meet the type's invariant.
    #[inline(always)]
    pub(crate) unsafe fn new(
        cq: *mut bindings::ib_cq,
        next: *mut bindings::ib_wc,
        room: u32,
    ) -> Self {
        // INVARIANT: By the safety requirements.
        Self {
            cq,
            next,
            room,
            _array: PhantomData,
        }
    }

    /// Returns the number of entries that are still free.
    #[inline]
    pub fn room(&self) -> u32 {
        self.room
    }

    /// Returns the next free entry. Get it before taking a completion from the device.
    #[inline]
    pub fn slot(&mut self) -> Option<Slot<'_, 'a>> {
        // INVARIANT: There is room.
        (self.room != 0).then_some(Slot(self))
    }

    /// Runs `f` on a copy of the position in the array, so that the caller's own can stay in
    /// registers even if `f` is not inlined.
    #[inline(always)]
    pub fn lend<R>(&mut self, f: impl FnOnce(&mut Self) -> R) -> R {
        // INVARIANT: `self` cannot be used until the copy has been written back.
        let mut lent = Self { ..*self };
        let result = f(&mut lent);
        *self = lent;
        result
    }
}

/// A free entry of [`Completions`], for [`Outstanding::report`](crate::wq::Outstanding::report).
///
/// It stays free if this is dropped.
///
/// # Invariants
///
/// The array has room.
pub struct Slot<'s, 'a>(&'s mut Completions<'a>);

impl Slot<'_, '_> {
    /// Reports a completion of `qp`, if it is `cq` that is being polled.
    ///
    /// The consumer may follow both `qp` and `wr_id` after the poll. By the rules of the verbs, it
    /// keeps a QP until it has handled the completions that it polled.
    #[inline(always)]
    pub(crate) fn fill(
        self,
        cq: *mut bindings::ib_cq,
        qp: impl FnOnce() -> *mut bindings::ib_qp,
        wr_id: u64,
        wc: Wc,
    ) {
        let array = self.0;
        if cq != array.cq {
            return;
        }
        // SAFETY: There is room, so `next` is an entry of the array. The fields that are left out
        // are RoCE's, which no consumer reads without their flags.
        unsafe {
            let raw = array.next;
            (*raw).__bindgen_anon_1.wr_id = wr_id;
            (*raw).status = wc.status as u32;
            (*raw).opcode = wc.opcode as u32;
            (*raw).vendor_err = wc.vendor_err;
            (*raw).byte_len = wc.byte_len;
            (*raw).qp = qp();
            (*raw).ex.imm_data = match wc.flags.contains(WcFlag::WithInvalidate) {
                true => wc.invalidated_key,
                false => wc.immediate.to_be(),
            };
            (*raw).src_qp = wc.src_qp;
            (*raw).slid = wc.slid.into();
            (*raw).wc_flags = u32::from(wc.flags) as c_int;
            (*raw).pkey_index = wc.pkey_index;
            (*raw).sl = wc.sl;
            (*raw).dlid_path_bits = wc.dlid_path_bits;
            (*raw).port_num = 0;
            if let Some(vlan) = wc.vlan {
                (*raw).wc_flags |= bindings::IB_WC_WITH_VLAN as c_int;
                (*raw).vlan_id = vlan;
            }
            array.next = raw.add(1);
        }
        // INVARIANT: `next` has moved on by one entry.
        array.room = array.room.wrapping_sub(1);
    }
}
