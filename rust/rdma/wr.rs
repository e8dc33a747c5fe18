// SPDX-License-Identifier: GPL-2.0

//! Work requests, read in place from the caller's chain.

use crate::{
    bindings,
    layout::{
        self,
        ObjectTypes, //
    },
    mr::Access,
    qp::QpType,
    wq::{
        Direction,
        Place,
        QueueKey,
        SharedRequest,
        SrqSerial, //
    }, //
};
use core::{
    marker::PhantomData,
    mem::offset_of,
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::prelude::*;

/// A scatter/gather entry.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sge {
    /// The address, in the region that `lkey` names.
    pub addr: u64,
    /// The length in bytes.
    pub length: u32,
    /// The key of a local region.
    pub lkey: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(align_of::<Sge>() == align_of::<bindings::ib_sge>());
static_assert!(offset_of!(Sge, addr) == offset_of!(bindings::ib_sge, addr));
static_assert!(offset_of!(Sge, length) == offset_of!(bindings::ib_sge, length));
static_assert!(offset_of!(Sge, lkey) == offset_of!(bindings::ib_sge, lkey));

/// Borrows a request's scatter/gather list.
///
/// # Safety
///
/// If `count` is positive, `list` points to that many entries, which do not change during `'a`.
#[inline]
unsafe fn sges<'a>(list: *const bindings::ib_sge, count: c_int) -> &'a [Sge] {
    if count > 0 {
        // SAFETY: By the safety requirements, and the layouts are the same.
        unsafe { slice::from_raw_parts(list.cast(), count as usize) }
    } else {
        no_entries()
    }
}

#[cold]
#[inline]
fn no_entries() -> &'static [Sge] {
    &[]
}

/// The part of a chain of requests that has not been posted.
///
/// # Invariants
///
/// `first` is null, or heads a chain that is being posted to the queue `key`. Its requests are
/// valid and do not change.
pub(crate) struct Cursor<W> {
    first: *const W,
    key: QueueKey,
    /// The chain is known to be one request with one entry, as most are.
    ///
    /// Each verb is compiled for both values, which leaves the usual case without a loop.
    single: bool,
}

impl<W> Cursor<W> {
    /// Removes the first request if the chain is for `key`, and returns its ID.
    ///
    /// `fields` reads the request's ID and successor now, as its completion may free the request.
    #[inline(always)]
    fn pop(
        &mut self,
        key: QueueKey,
        fields: impl FnOnce(*const W) -> (u64, *const W),
    ) -> Option<u64> {
        if self.first.is_null() || key != self.key {
            return None;
        }
        let (wr_id, next) = fields(self.first);
        // INVARIANT: `next` is the rest of the chain.
        self.first = if self.single { ptr::null() } else { next };
        Some(wr_id)
    }

    /// Returns the outcome of a posting verb, and names the first request that it did not post.
    ///
    /// # Safety
    ///
    /// `bad_wr` is valid for writes.
    #[inline]
    pub(crate) unsafe fn finish(self, result: Result, bad_wr: *mut *const W) -> c_int {
        if self.first.is_null() {
            return 0;
        }
        // SAFETY: By the safety requirements.
        unsafe { bad_wr.write(self.first) };
        result.err().unwrap_or(EINVAL).to_errno()
    }
}

/// The receive requests of a chain that have not been posted.
pub struct RecvWrs<'a> {
    pub(crate) cursor: Cursor<bindings::ib_recv_wr>,
    /// Set if the chain is for an SRQ.
    srq: Option<SrqSerial>,
    _chain: PhantomData<&'a mut &'a ()>,
}

impl RecvWrs<'_> {
    /// # Safety
    ///
    /// The chain at `first` is being posted to `qp` for as long as the result lives. `single` is
    /// set only if that is one request with one entry, which in a receive is not empty.
    #[inline(always)]
    pub(crate) unsafe fn for_qp(
        qp: *mut bindings::ib_qp,
        first: *const bindings::ib_recv_wr,
        single: bool,
    ) -> Self {
        let key = QueueKey::new(qp, Direction::Receive);
        // INVARIANT: By the safety requirements.
        Self {
            cursor: Cursor { first, key, single },
            srq: None,
            _chain: PhantomData,
        }
    }

    /// # Safety
    ///
    /// As for [`Self::for_qp`], and `srq` is an initialised SRQ of one of this crate's devices.
    #[inline(always)]
    pub(crate) unsafe fn for_srq(
        srq: *mut bindings::ib_srq,
        first: *const bindings::ib_recv_wr,
        single: bool,
    ) -> Self {
        let key = QueueKey::SHARED;
        // INVARIANT: By the safety requirements.
        Self {
            cursor: Cursor { first, key, single },
            // SAFETY: The SRQ is initialised.
            srq: Some(unsafe { (*layout::private_ptr(srq)).serial }),
            _chain: PhantomData,
        }
    }

    /// Returns the scatter list of the first request.
    #[inline(always)]
    pub fn first(&self) -> Option<&[Sge]> {
        let wr = NonNull::new(self.cursor.first.cast_mut())?.as_ptr();
        // SAFETY: By the cursor's invariant the request is valid, and so is its list.
        unsafe {
            if !self.cursor.single {
                return Some(sges((*wr).sg_list, (*wr).num_sge));
            }
            // The constructors require it, and a provider's test for an empty entry then goes.
            core::hint::assert_unchecked((*(*wr).sg_list).length != 0);
            Some(sges((*wr).sg_list, 1))
        }
    }

    #[inline(always)]
    fn pop(&mut self, key: QueueKey) -> Option<u64> {
        // SAFETY: By the cursor's invariant the request is valid.
        self.cursor.pop(key, |wr| unsafe {
            ((*wr).__bindgen_anon_1.wr_id, (*wr).next.cast_const())
        })
    }

    /// Moves the first request to `place`. Do this before the device can complete it.
    ///
    /// # Errors
    ///
    /// `EINVAL` if there is none, or `place` is not in the queue that the chain is for.
    #[inline(always)]
    pub fn post(&mut self, place: Place<'_>) -> Result {
        place.fill(|key| self.pop(key))
    }

    /// Removes the first request of a chain for an SRQ. It then counts as posted.
    #[inline(always)]
    pub fn take(&mut self) -> Option<SharedRequest> {
        let srq = self.srq?;
        let wr_id = self.pop(QueueKey::SHARED)?;
        Some(SharedRequest { wr_id, srq })
    }
}

c_flags! {
    /// The options of a send request.
    pub struct SendFlags(u32) of SendFlag {
        /// Wait for earlier reads and atomics.
        Fence = IB_SEND_FENCE,
        /// Report a completion even on success.
        Signaled = IB_SEND_SIGNALED,
        /// Ask the receiver for a solicited event.
        Solicited = IB_SEND_SOLICITED,
        /// Compute the IP checksums.
        IpChecksum = IB_SEND_IP_CSUM,
    }
}

/// A buffer of the responder.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The address, in the region that `rkey` names.
    pub addr: u64,
    /// The key of a remote region.
    pub rkey: u32,
}

/// The fast registration of a region, with the pages that were last mapped to it.
pub struct RegMr<'a, T: ObjectTypes> {
    /// The region.
    pub mr: &'a T::Mr,
    /// The key that it is to have.
    pub key: u32,
    /// The access that it is to allow.
    pub access: Access,
    /// The address of its first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: u64,
    /// The size of each page in bytes.
    pub page_size: u32,
}

/// What a send request is to do. Immediate data is in the CPU's byte order.
pub enum SendOp<'a, T: ObjectTypes> {
    /// Send a message.
    Send,
    /// Send a message with immediate data.
    SendWithImm(u32),
    /// Send a message, and invalidate this key of the responder.
    SendWithInvalidate(u32),
    /// Write remote memory.
    RdmaWrite(Remote),
    /// Write remote memory, and pass immediate data.
    RdmaWriteWithImm(Remote, u32),
    /// Read remote memory.
    RdmaRead(Remote),
    /// Replace a remote word if it has a given value.
    CompareSwap {
        /// The word.
        remote: Remote,
        /// The value that it must have.
        compare: u64,
        /// Its new value.
        swap: u64,
    },
    /// Add to a remote word.
    FetchAdd {
        /// The word.
        remote: Remote,
        /// The number to add.
        add: u64,
    },
    /// Replace some bits of a remote word if some have given values.
    MaskedCompareSwap {
        /// The word.
        remote: Remote,
        /// The value that it must have.
        compare: u64,
        /// The bits to compare.
        compare_mask: u64,
        /// Its new value.
        swap: u64,
        /// The bits to replace.
        swap_mask: u64,
    },
    /// Add to the fields of a remote word.
    MaskedFetchAdd {
        /// The word.
        remote: Remote,
        /// The numbers to add.
        add: u64,
        /// The top bit of each field, out of which nothing carries.
        boundaries: u64,
    },
    /// Invalidate this local key.
    LocalInvalidate(u32),
    /// Register a region.
    RegMr(RegMr<'a, T>),
    /// Send a message as several datagrams.
    Lso {
        /// The headers to put before each segment.
        header: &'a [u8],
        /// The longest segment, in bytes.
        mss: u32,
    },
    /// Something malformed or unknown, which the provider must refuse.
    Unsupported,
}

/// The destination of a datagram.
pub struct Datagram<'a, T: ObjectTypes> {
    /// The path.
    pub ah: &'a T::Ah,
    /// The destination QP.
    pub remote_qpn: u32,
    /// Its Q_Key. With the top bit set, the sending QP's own is meant.
    pub remote_qkey: u32,
    /// The index of the P_Key to send with, on QP1. It is zero on any other QP.
    pub pkey_index: u16,
}

/// A request on a send queue.
///
/// # Invariants
///
/// `raw` is being posted to a `qp_type` QP of a device of `T`. It is valid and does not change
/// during `'a`. The same goes for what it points to, whose objects are of that device.
///
/// By the rules of the verbs, `raw` heads the structure that its opcode calls for, and that is an
/// `ib_ud_wr` for each kind of send on a datagram QP. `entries` is its `num_sge`, or zero.
pub struct SendWr<'a, T: ObjectTypes> {
    raw: NonNull<bindings::ib_send_wr>,
    qp_type: bindings::ib_qp_type,
    entries: c_int,
    _chain: PhantomData<&'a T>,
}

impl<T: ObjectTypes> Clone for SendWr<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ObjectTypes> Copy for SendWr<'_, T> {}

impl<'a, T: ObjectTypes> SendWr<'a, T> {
    /// Returns the options.
    #[inline]
    pub fn flags(&self) -> SendFlags {
        // SAFETY: The request is valid.
        SendFlags::from_bits_truncate(unsafe { (*self.raw.as_ptr()).send_flags } as u32)
    }

    /// Returns the local buffers.
    #[inline]
    pub fn sges(&self) -> &'a [Sge] {
        let wr = self.raw.as_ptr();
        // SAFETY: The request is valid, and so is its list.
        unsafe { sges((*wr).sg_list, self.entries) }
    }

    /// Returns whether this request ends the chain.
    #[inline]
    pub fn is_last(&self) -> bool {
        // SAFETY: The request is valid.
        unsafe { (*self.raw.as_ptr()).next }.is_null()
    }

    /// Returns the operation.
    // Always inlined, so that the provider's `match` merges with this one.
    #[inline(always)]
    pub fn op(&self) -> SendOp<'a, T> {
        let wr = self.raw.as_ptr();
        let rdma = wr.cast::<bindings::ib_rdma_wr>();
        let atomic = wr.cast::<bindings::ib_atomic_wr>();

        // SAFETY: Each arm reads only the fields that go with its opcode, of the structure that
        // the invariant promises for it.
        unsafe {
            let imm = || u32::from_be((*wr).ex.imm_data);
            let buffer = || Remote {
                addr: (*rdma).remote_addr,
                rkey: (*rdma).rkey,
            };
            let word = || Remote {
                addr: (*atomic).remote_addr,
                rkey: (*atomic).rkey,
            };
            // An inline request's SGEs hold virtual addresses, which a provider cannot read.
            if (*wr).send_flags & bindings::IB_SEND_INLINE != 0 {
                return SendOp::Unsupported;
            }
            match (*wr).opcode {
                bindings::IB_WR_SEND => SendOp::Send,
                bindings::IB_WR_SEND_WITH_IMM => SendOp::SendWithImm(imm()),
                bindings::IB_WR_SEND_WITH_INV => {
                    SendOp::SendWithInvalidate((*wr).ex.invalidate_rkey)
                }
                bindings::IB_WR_RDMA_WRITE => SendOp::RdmaWrite(buffer()),
                bindings::IB_WR_RDMA_WRITE_WITH_IMM => SendOp::RdmaWriteWithImm(buffer(), imm()),
                bindings::IB_WR_RDMA_READ => SendOp::RdmaRead(buffer()),
                bindings::IB_WR_ATOMIC_CMP_AND_SWP => SendOp::CompareSwap {
                    remote: word(),
                    compare: (*atomic).compare_add,
                    swap: (*atomic).swap,
                },
                bindings::IB_WR_ATOMIC_FETCH_AND_ADD => SendOp::FetchAdd {
                    remote: word(),
                    add: (*atomic).compare_add,
                },
                bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP => SendOp::MaskedCompareSwap {
                    remote: word(),
                    compare: (*atomic).compare_add,
                    compare_mask: (*atomic).compare_add_mask,
                    swap: (*atomic).swap,
                    swap_mask: (*atomic).swap_mask,
                },
                bindings::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD => SendOp::MaskedFetchAdd {
                    remote: word(),
                    add: (*atomic).compare_add,
                    boundaries: (*atomic).compare_add_mask,
                },
                bindings::IB_WR_LOCAL_INV => SendOp::LocalInvalidate((*wr).ex.invalidate_rkey),
                bindings::IB_WR_REG_MR => self.reg_mr().unwrap_or(SendOp::Unsupported),
                bindings::IB_WR_LSO => self.lso().unwrap_or(SendOp::Unsupported),
                _ => SendOp::Unsupported,
            }
        }
    }

    /// # Safety
    ///
    /// The opcode is `IB_WR_REG_MR`.
    #[inline]
    unsafe fn reg_mr(&self) -> Option<SendOp<'a, T>> {
        let wr = self.raw.as_ptr().cast::<bindings::ib_reg_wr>();
        // SAFETY: That opcode calls for this structure. By the invariant the region is of this
        // device, and is not being mapped.
        unsafe {
            let mr = NonNull::new((*wr).mr)?.as_ptr();
            Some(SendOp::RegMr(RegMr {
                mr: &*layout::data_ptr::<T, _>(mr),
                key: (*wr).key,
                access: Access::from_bits_truncate((*wr).access as u32),
                iova: (*mr).iova,
                length: (*mr).length,
                page_size: (*mr).page_size,
            }))
        }
    }

    /// # Safety
    ///
    /// The opcode is `IB_WR_LSO`.
    #[inline]
    unsafe fn lso(&self) -> Option<SendOp<'a, T>> {
        let wr = self.raw.as_ptr().cast::<bindings::ib_ud_wr>();
        // SAFETY: That opcode calls for this structure, with `hlen` bytes at `header`.
        unsafe {
            let header = NonNull::new((*wr).header)?.as_ptr();
            Some(SendOp::Lso {
                header: slice::from_raw_parts(header.cast(), (*wr).hlen.try_into().ok()?),
                mss: (*wr).mss.try_into().ok()?,
            })
        }
    }

    /// Returns the destination, if this is some kind of send on a UD, SMI or GSI QP.
    ///
    /// Other requests do reach such QPs: `ib_drain_sq()` posts an RDMA write to any QP.
    #[inline]
    pub fn datagram(&self) -> Option<Datagram<'a, T>> {
        // SAFETY: The request is valid.
        let (qp_type, opcode) = (self.qp_type, unsafe { (*self.raw.as_ptr()).opcode });
        let (
            bindings::IB_QPT_UD | bindings::IB_QPT_GSI | bindings::IB_QPT_SMI,
            bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM | bindings::IB_WR_LSO,
        ) = (qp_type, opcode)
        else {
            return None;
        };

        let wr = self.raw.as_ptr().cast::<bindings::ib_ud_wr>();
        // SAFETY: By the invariant the request heads this structure, and its address handle is of
        // this device. The P_Key index is set for QP1.
        unsafe {
            let ah = layout::data_ptr::<T, _>(NonNull::new((*wr).ah)?.as_ptr());
            // The compiler would test it again.
            core::hint::assert_unchecked(!ah.is_null());
            Some(Datagram {
                ah: &*ah,
                remote_qpn: (*wr).remote_qpn,
                remote_qkey: (*wr).remote_qkey,
                pkey_index: match qp_type {
                    bindings::IB_QPT_GSI => (*wr).pkey_index,
                    _ => 0,
                },
            })
        }
    }
}

/// The send requests of a chain that have not been posted.
///
/// # Invariants
///
/// Each request from the cursor on meets the invariant of [`SendWr`], with `qp_type`.
pub struct SendWrs<'a, T: ObjectTypes> {
    pub(crate) cursor: Cursor<bindings::ib_send_wr>,
    qp_type: bindings::ib_qp_type,
    _chain: PhantomData<&'a mut &'a T>,
}

impl<T: ObjectTypes> SendWrs<'_, T> {
    /// # Safety
    ///
    /// As for [`RecvWrs::for_qp`], and `qp` is a valid QP of a device of `T`.
    #[inline(always)]
    pub(crate) unsafe fn for_qp(
        qp: *mut bindings::ib_qp,
        first: *const bindings::ib_send_wr,
        single: bool,
    ) -> Self {
        let key = QueueKey::new(qp, Direction::Send);
        // INVARIANT: By the safety requirements.
        Self {
            cursor: Cursor { first, key, single },
            // SAFETY: The QP is valid.
            qp_type: unsafe { (*qp).qp_type },
            _chain: PhantomData,
        }
    }

    /// Returns whether the chain is for that type of QP.
    #[inline(always)]
    pub fn is_for(&self, qp_type: QpType) -> bool {
        self.qp_type == qp_type as bindings::ib_qp_type
    }

    /// Returns the first request.
    #[inline(always)]
    pub fn first(&self) -> Option<SendWr<'_, T>> {
        let raw = NonNull::new(self.cursor.first.cast_mut())?;
        // INVARIANT: By the invariant of `self`, which cannot post it while it is borrowed.
        Some(SendWr {
            raw,
            qp_type: self.qp_type,
            entries: match self.cursor.single {
                true => 1,
                // SAFETY: The request is valid.
                false => unsafe { (*raw.as_ptr()).num_sge }.max(0),
            },
            _chain: PhantomData,
        })
    }

    /// Like [`Completions::lend`](crate::wc::Completions::lend).
    #[inline(always)]
    pub fn lend<R>(&mut self, f: impl FnOnce(&mut Self) -> R) -> R {
        // INVARIANT: `self` cannot be used until the copy has been written back.
        let cursor = Cursor { ..self.cursor };
        let mut lent = Self { cursor, ..*self };
        let result = f(&mut lent);
        *self = lent;
        result
    }

    /// Moves the first request to `place`. Do this before the device can complete it.
    ///
    /// # Errors
    ///
    /// `EINVAL` if there is none, or `place` is not in the queue that the chain is for.
    #[inline(always)]
    pub fn post(&mut self, place: Place<'_>) -> Result {
        // SAFETY: By the cursor's invariant the request is valid.
        let fields = |wr: *const bindings::ib_send_wr| unsafe {
            ((*wr).__bindgen_anon_1.wr_id, (*wr).next.cast_const())
        };
        place.fill(|key| self.cursor.pop(key, fields))
    }
}
