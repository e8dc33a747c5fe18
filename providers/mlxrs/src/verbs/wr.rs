// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP as a verbs object, and posting to it with the `ibv_wr_*` functions.
//!
//! The adapter may run a WQE as soon as it is in the ring, and `ibv_wr_abort()` must be able to take
//! it back. So each request is drafted as an `ibv_send_wr`, and `ibv_wr_complete()` posts them all.

use super::pd::Domain;
use crate::chip::Format;
use crate::error::{cold_path, status, Errno, Result, EINVAL, ENOMEM};
use crate::object;
use crate::qp::Queues;
use crate::request::{Addressing, SendWr};
use crate::send::{self, Usual};
use crate::sys::*;
use crate::wq::Poster;
use queue::layout::Transport;
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::{mem, ptr, slice};

/// The fields are in the order of teardown.
pub struct QpData<F> {
    /// An XRC target has none, nor has a QP with an indirection table.
    pub queues: Option<Arc<Queues<F>>>,
    /// The send queue's lock guards it.
    pub drafts: UnsafeCell<Drafts>,
    pub _domain: Option<Arc<Domain>>,
}

impl<F: Format> QpData<F> {
    /// # Safety
    ///
    /// `qp` is one of ours for `F`, in any of its forms, and is alive during `'a`.
    #[inline(always)]
    pub unsafe fn of<'a, V>(qp: *mut V) -> &'a Self {
        // SAFETY: By the safety requirements.
        unsafe { object::data(qp.cast::<verbs_qp>()) }
    }
}

/// A request with room after it for its other entries, or else for its inline data.
#[repr(C)]
struct Draft {
    wr: ibv_send_wr,
    sge: ibv_sge,
}

/// A chain of drafts, which grows to the longest batch and is then reused.
///
/// # Invariants
///
/// In a QP with these functions, `head` starts a chain of drafts from [`Drafts::allocate`] and `last`
/// is one of them. The head is never posted: the batch is those after it, up to `last`.
pub struct Drafts {
    head: *mut Draft,
    last: *mut Draft,
    /// The draft after the head, or null once the batch has failed.
    first: *mut Draft,
    error: Errno,
    /// How many more may be allocated.
    allowance: u32,
    cap: ibv_qp_cap,
}

impl Drafts {
    /// For a QP without these functions.
    pub fn none() -> Self {
        Self {
            head: ptr::null_mut(),
            last: ptr::null_mut(),
            first: ptr::null_mut(),
            error: EINVAL,
            allowance: 0,
            cap: ibv_qp_cap::default(),
        }
    }

    pub fn new(cap: ibv_qp_cap) -> Result<Self> {
        let mut drafts = Self::none();
        (drafts.cap, drafts.allowance) = (cap, cap.max_send_wr.max(1) + 1);
        drafts.head = drafts.allocate()?;
        (drafts.last, drafts.first) = (drafts.head, drafts.allocate()?);
        // SAFETY: The draft is ours alone.
        unsafe { (*drafts.head).wr.next = drafts.first.cast() };
        Ok(drafts)
    }

    fn allocate(&mut self) -> Result<*mut Draft> {
        self.allowance = self.allowance.checked_sub(1).ok_or(ENOMEM)?;
        let list = self.cap.max_send_sge as usize * size_of::<ibv_sge>();
        let size = size_of::<Draft>() + list.max(self.cap.max_inline_data as usize);
        // SAFETY: The memory is large enough and aligned for a draft, and zeros are a valid one.
        unsafe {
            let draft = ptr::NonNull::new(libc::calloc(1, size).cast::<Draft>());
            let draft = draft.ok_or(ENOMEM)?.as_ptr();
            (*draft).wr.sg_list = &raw mut (*draft).sge;
            Ok(draft)
        }
    }

    #[cold]
    fn fail(&mut self, error: Errno) {
        (self.first, self.error) = (ptr::null_mut(), error);
    }

    /// Adds a draft to the end of the chain. If it cannot, the batch fails and `last` is used again.
    #[cold]
    #[inline(never)]
    fn lengthen(&mut self) -> *mut Draft {
        let new = self.allocate().inspect_err(|&error| self.fail(error));
        // SAFETY: By the invariant.
        new.map_or(self.last, |new| unsafe {
            (*self.last).wr.next = new.cast();
            new
        })
    }

    /// Starts an empty batch.
    #[inline(always)]
    fn clear(&mut self) {
        // SAFETY: By the invariant.
        (self.last, self.first) = (self.head, unsafe { (*self.head).wr.next.cast() });
    }
}

impl Drop for Drafts {
    fn drop(&mut self) {
        while !self.head.is_null() {
            // SAFETY: Each draft came from `calloc`, and is in the chain once.
            unsafe {
                let next = (*self.head).wr.next.cast();
                libc::free(mem::replace(&mut self.head, next).cast());
            }
        }
    }
}

// The verbs contract lets these be called only on a QP that `install` has seen, and between
// `ibv_wr_start()` and the end of that batch. So the caller holds the send queue's lock.

#[inline(always)]
unsafe fn drafts<'a, F: Format>(qp: *mut ibv_qp_ex) -> &'a mut Drafts {
    // SAFETY: By the verbs contract.
    unsafe { &mut *QpData::<F>::of(qp).drafts.get() }
}

#[inline(always)]
unsafe fn queues<'a, F: Format>(qp: *mut ibv_qp_ex) -> &'a Queues<F> {
    // SAFETY: By the verbs contract, and `install` sees only QPs with queues.
    unsafe { QpData::<F>::of(qp).queues.as_deref().unwrap_unchecked() }
}

/// Starts the next request, and returns it for its operation's own fields.
#[inline(always)]
unsafe fn begin<'a, F: Format>(qp: *mut ibv_qp_ex, opcode: ibv_wr_opcode) -> &'a mut ibv_send_wr {
    // SAFETY: By the verbs contract, and the invariant of the drafts.
    unsafe {
        let drafts = drafts::<F>(qp);
        let next = (*drafts.last).wr.next.cast::<Draft>();
        drafts.last = if next.is_null() {
            drafts.lengthen()
        } else {
            next
        };
        let wr = &mut (*drafts.last).wr;
        (wr.wr_id, wr.num_sge, wr.opcode) = ((*qp).wr_id, 0, opcode);
        wr.send_flags = (*qp).wr_flags & !IBV_SEND_INLINE;
        wr
    }
}

fn set_remote(wr: &mut ibv_send_wr, rkey: u32, remote_addr: u64) {
    (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey) = (remote_addr, rkey);
}

fn set_atomic(wr: &mut ibv_send_wr, rkey: u32, remote_addr: u64, compare_add: u64, swap: u64) {
    wr.wr.atomic = ibv_send_wr__bindgen_ty_2__bindgen_ty_2 {
        remote_addr,
        compare_add,
        swap,
        rkey,
    };
}

fn set_word(wr: &mut ibv_send_wr, word: u32) {
    wr.__bindgen_anon_1.imm_data = word;
}

unsafe extern "C" fn bind_mw<F: Format>(
    qp: *mut ibv_qp_ex,
    mw: *mut ibv_mw,
    rkey: u32,
    info: *const ibv_mw_bind_info,
) {
    // SAFETY: By the verbs contract.
    unsafe {
        let bind = ibv_send_wr__bindgen_ty_4__bindgen_ty_1 {
            mw,
            rkey,
            bind_info: *info,
        };
        begin::<F>(qp, IBV_WR_BIND_MW).__bindgen_anon_2.bind_mw = bind;
    }
}

unsafe extern "C" fn set_ud_addr<F: Format>(
    qp: *mut ibv_qp_ex,
    ah: *mut ibv_ah,
    remote_qpn: u32,
    remote_qkey: u32,
) {
    let ud = ibv_send_wr__bindgen_ty_2__bindgen_ty_3 {
        ah,
        remote_qpn,
        remote_qkey,
    };
    // SAFETY: By the verbs contract, and the invariant of the drafts.
    unsafe { (*drafts::<F>(qp).last).wr.wr.ud = ud };
}

unsafe extern "C" fn set_xrc_srqn<F: Format>(qp: *mut ibv_qp_ex, srqn: u32) {
    // SAFETY: By the verbs contract, and the invariant of the drafts.
    unsafe { (*drafts::<F>(qp).last).wr.qp_type.xrc.remote_srqn = srqn };
}

unsafe extern "C" fn set_sge<F: Format>(qp: *mut ibv_qp_ex, lkey: u32, addr: u64, length: u32) {
    // SAFETY: By the verbs contract, and the invariant of the drafts.
    unsafe {
        let draft = drafts::<F>(qp).last;
        ((*draft).sge, (*draft).wr.num_sge) = (ibv_sge { addr, length, lkey }, 1);
    }
}

unsafe extern "C" fn set_sge_list<F: Format>(
    qp: *mut ibv_qp_ex,
    count: usize,
    list: *const ibv_sge,
) {
    // SAFETY: By the verbs contract, and a draft has room for `max_send_sge` entries.
    unsafe {
        let drafts = drafts::<F>(qp);
        if count > drafts.cap.max_send_sge as usize {
            return drafts.fail(EINVAL);
        }
        (*drafts.last).wr.num_sge = count as c_int;
        (*drafts.last)
            .wr
            .sg_list
            .copy_from_nonoverlapping(list, count);
    }
}

unsafe extern "C" fn set_inline_data_list<F: Format>(
    qp: *mut ibv_qp_ex,
    count: usize,
    list: *const ibv_data_buf,
) {
    // SAFETY: By the verbs contract, and a draft is followed by room for `max_inline_data` bytes.
    unsafe {
        let drafts = drafts::<F>(qp);
        let (draft, mut length) = (drafts.last, 0);
        let data = draft.add(1).cast::<u8>();
        for buffer in if count == 0 {
            &[]
        } else {
            slice::from_raw_parts(list, count)
        } {
            if buffer.length > drafts.cap.max_inline_data as usize - length {
                return drafts.fail(EINVAL);
            }
            data.add(length)
                .copy_from_nonoverlapping(buffer.addr.cast(), buffer.length);
            length += buffer.length;
        }
        set_sge::<F>(qp, 0, data as u64, length as u32);
        (*draft).wr.send_flags |= IBV_SEND_INLINE;
    }
}

unsafe extern "C" fn set_inline_data<F: Format>(
    qp: *mut ibv_qp_ex,
    addr: *mut c_void,
    length: usize,
) {
    // SAFETY: By the verbs contract.
    unsafe { set_inline_data_list::<F>(qp, 1, &ibv_data_buf { addr, length }) }
}

unsafe extern "C" fn start<F: Format>(qp: *mut ibv_qp_ex) {
    // SAFETY: By the verbs contract.
    mem::forget(unsafe { queues::<F>(qp) }.sends.poster.lock());
}

unsafe extern "C" fn start_alone(_qp: *mut ibv_qp_ex) {}

unsafe extern "C" fn abort<F: Format>(qp: *mut ibv_qp_ex) {
    // SAFETY: By the verbs contract.
    unsafe {
        drafts::<F>(qp).clear();
        drop(queues::<F>(qp).sends.poster.resume());
    }
}

/// Posts a batch of one usual request of this `KIND`, or else passes it on to the next kind.
#[inline(never)]
unsafe extern "C" fn complete<F: Format, const KIND: u8>(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: By the verbs contract, under which a draft's pointers are valid until now.
    unsafe {
        let (queues, drafts) = (queues::<F>(qp), drafts::<F>(qp));
        let kind = Usual::numbered(KIND);
        let only = SendWr::new(drafts.last.cast(), kind.addressing()).unwrap_unchecked();
        if drafts.last == drafts.first && only.opcode() == kind.opcode() {
            let mut poster = queues.sends.poster.resume();
            // Early, so that `drafts` needs no register while the WQE is built.
            drafts.last = drafts.head;
            if kind.post(queues, &mut poster, only).is_some() {
                return 0;
            }
            drafts.last = drafts.first;
            mem::forget(poster);
        }
        cold_path();
        match kind {
            Usual::Send => complete::<F, { Usual::Write as u8 }>(qp),
            _ => complete_any::<F>(qp),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn complete_any<F: Format>(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: As for `complete`.
    unsafe {
        let (queues, drafts) = (queues::<F>(qp), drafts::<F>(qp));
        let poster: &mut Poster = &mut queues.sends.poster.resume();
        let unused = mem::replace(&mut (*drafts.last).wr.next, ptr::null_mut());
        let result = match SendWr::new(
            (*drafts.head).wr.next,
            Addressing::of(queues.send.transport),
        ) {
            _ if drafts.first.is_null() => Err(drafts.error),
            Some(first) => send::post_whole(queues, poster, first),
            None => Ok(()),
        };
        (*drafts.last).wr.next = unused;
        drafts.clear();
        status(result)
    }
}

/// Sets the functions of a new QP, which has queues and [`Drafts::new`].
pub fn install<F: Format>(qp: &mut ibv_qp_ex, transport: Transport, has_lock: bool) {
    macro_rules! builders {
        ($($name:ident($($argument:ident: $type:ty),*) = $opcode:ident, |$wr:ident| $fill:expr;)*) => {$(
            unsafe extern "C" fn $name<F: Format>(qp: *mut ibv_qp_ex, $($argument: $type),*) {
                /// Apart, so that the usual case makes no call and saves no register.
                #[cold]
                #[inline(never)]
                unsafe extern "C" fn longer<F: Format>(qp: *mut ibv_qp_ex, $($argument: $type),*) {
                    // SAFETY: By the verbs contract.
                    let $wr = unsafe { begin::<F>(qp, $opcode) };
                    $fill
                }
                // SAFETY: By the verbs contract, and the invariant of the drafts.
                let $wr = unsafe {
                    if (*drafts::<F>(qp).last).wr.next.is_null() {
                        return longer::<F>(qp, $($argument),*);
                    }
                    begin::<F>(qp, $opcode)
                };
                $fill
            }
            qp.$name = Some($name::<F>);
        )*};
    }
    builders! {
        wr_send() = IBV_WR_SEND, |_wr| ();
        wr_send_imm(data: u32) = IBV_WR_SEND_WITH_IMM, |wr| set_word(wr, data);
        wr_send_inv(key: u32) = IBV_WR_SEND_WITH_INV, |wr| set_word(wr, key);
        wr_local_inv(key: u32) = IBV_WR_LOCAL_INV, |wr| set_word(wr, key);
        wr_rdma_read(key: u32, at: u64) = IBV_WR_RDMA_READ, |wr| set_remote(wr, key, at);
        wr_rdma_write(key: u32, at: u64) = IBV_WR_RDMA_WRITE, |wr| set_remote(wr, key, at);
        wr_rdma_write_imm(key: u32, at: u64, data: u32) = IBV_WR_RDMA_WRITE_WITH_IMM, |wr| {
            set_remote(wr, key, at);
            set_word(wr, data);
        };
        wr_atomic_cmp_swp(key: u32, at: u64, compare: u64, swap: u64) = IBV_WR_ATOMIC_CMP_AND_SWP,
            |wr| set_atomic(wr, key, at, compare, swap);
        wr_atomic_fetch_add(key: u32, at: u64, add: u64) = IBV_WR_ATOMIC_FETCH_AND_ADD,
            |wr| set_atomic(wr, key, at, add, 0);
    }
    qp.wr_bind_mw = Some(bind_mw::<F>);
    qp.wr_set_ud_addr = Some(set_ud_addr::<F>);
    qp.wr_set_xrc_srqn = Some(set_xrc_srqn::<F>);
    qp.wr_set_sge = Some(set_sge::<F>);
    qp.wr_set_sge_list = Some(set_sge_list::<F>);
    qp.wr_set_inline_data = Some(set_inline_data::<F>);
    qp.wr_set_inline_data_list = Some(set_inline_data_list::<F>);
    qp.wr_start = Some(if has_lock { start::<F> } else { start_alone });
    qp.wr_complete = Some(match transport {
        Transport::Rc | Transport::Uc => complete::<F, { Usual::Send as u8 }>,
        Transport::Ud => complete::<F, { Usual::Datagram as u8 }>,
        _ => complete_any::<F>,
    });
    qp.wr_abort = Some(abort::<F>);
}
