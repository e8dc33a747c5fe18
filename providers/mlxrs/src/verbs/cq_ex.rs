// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A CQ as a verbs object, and polling it one completion at a time.

use super::pd::Domain;
use crate::chip::Format;
use crate::cq::Cq;
use crate::error::{status, Result, EIO, ENOENT};
use crate::object;
use crate::poll::Poller;
use crate::sys::*;
use queue::cqe::Entry;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::{self, MaybeUninit};
use std::{slice, sync::Arc};

/// The fields are in the order of teardown.
pub struct CqData<F: Format> {
    pub cq: Cq<F>,
    /// The completion that is being read, and for timestamps its CQE. Only the poller uses it.
    pub current: UnsafeCell<(MaybeUninit<ibv_wc>, Entry)>,
    pub has_timestamps: bool,
    pub domain: Option<Arc<Domain>>,
}

impl<F: Format> CqData<F> {
    /// # Safety
    ///
    /// `cq` is one of ours for `F`, in any of its forms, and is alive during `'a`.
    #[inline(always)]
    pub unsafe fn of<'a, V>(cq: *mut V) -> &'a Self {
        // SAFETY: By the safety requirements.
        unsafe { object::data(cq.cast::<verbs_cq>()) }
    }
}

/// Makes the next completion the current one. `poller` is that of `cq`.
#[inline(always)]
unsafe fn advance<F: Format>(cq: *mut ibv_cq_ex, poller: &mut Poller<F>) -> Result {
    // SAFETY: By the verbs contract, and `poller` shows that the lock is held.
    let (data, (current, entry)) = unsafe {
        let data = CqData::<F>::of(cq);
        (data, &mut *data.current.get())
    };
    if data.has_timestamps
        || !poller
            .take_successes::<false>(slice::from_mut(current))
            .is_empty()
    {
        let (wc, cqe) = take(&data.cq, poller)?;
        (*current, *entry) = (MaybeUninit::new(wc), cqe);
    }
    // SAFETY: There is a completion now, and the lock also guards these fields.
    unsafe {
        let current = current.assume_init_ref();
        ((*cq).wr_id, (*cq).status) = (current.wr_id, current.status);
    }
    Ok(())
}

#[inline(always)]
fn take<F: Format>(cq: &Cq<F>, poller: &mut Poller<F>) -> Result<(ibv_wc, Entry)> {
    if poller.ring.is_settled_empty() {
        return Err(ENOENT);
    }
    let taken = poller.take(&cq.joining);
    if let Err(EIO) = taken {
        poller.ring.consume();
    }
    taken
}

// With `HOLDS`, the lock is held from the start of a poll to its end, which keeps other pollers out.
// A single-threaded CQ has none, and its poller may destroy QPs in between. It still needs the lock for
// each step, because the promise does not cover the threads that destroy its QPs.

#[inline(always)]
unsafe fn step<F: Format, const HOLDS: bool>(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        let data = CqData::<F>::of(cq);
        let mut poller = data.cq.poller.lock();
        let result = advance(cq, &mut poller);
        match result {
            Ok(()) if HOLDS => mem::forget(poller),
            _ => data.cq.release(poller),
        }
        status(result)
    }
}

unsafe extern "C" fn start_poll<F: Format, const HOLDS: bool>(
    cq: *mut ibv_cq_ex,
    attr: *mut ibv_poll_cq_attr,
) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        match (*attr).comp_mask {
            0 => step::<F, HOLDS>(cq),
            _ => libc::EINVAL,
        }
    }
}

unsafe extern "C" fn next_poll<F: Format, const HOLDS: bool>(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: By the verbs contract, this thread's `start_poll` has succeeded.
    unsafe {
        if !HOLDS {
            return step::<F, false>(cq);
        }
        let mut poller = mem::ManuallyDrop::new(CqData::<F>::of(cq).cq.poller.resume());
        status(advance(cq, &mut poller))
    }
}

unsafe extern "C" fn end_poll<F: Format, const HOLDS: bool>(cq: *mut ibv_cq_ex) {
    if HOLDS {
        // SAFETY: As for `next_poll`.
        unsafe {
            let cq = &CqData::<F>::of(cq).cq;
            cq.release(cq.poller.resume());
        }
    }
}

/// Sets the functions of a new extended CQ.
pub fn install<F: Format, const HOLDS: bool>(cq: &mut ibv_cq_ex) {
    cq.start_poll = Some(start_poll::<F, HOLDS>);
    cq.next_poll = Some(next_poll::<F, HOLDS>);
    cq.end_poll = Some(end_poll::<F, HOLDS>);

    macro_rules! readers {
        ($($name:ident -> $result:ty = |$current:pat_param| $value:expr;)*) => {$(
            unsafe extern "C" fn $name<F: Format>(cq: *mut ibv_cq_ex) -> $result {
                // SAFETY: As for `next_poll`, so there is a completion. Its union has only integers.
                unsafe {
                    let (wc, entry) = &*CqData::<F>::of(cq).current.get();
                    let $current = (wc.assume_init_ref(), entry);
                    $value
                }
            }
            cq.$name = Some($name::<F>);
        )*};
    }
    readers! {
        read_opcode -> ibv_wc_opcode = |(wc, _)| wc.opcode;
        read_vendor_err -> u32 = |(wc, _)| wc.vendor_err;
        read_byte_len -> u32 = |(wc, _)| wc.byte_len;
        read_imm_data -> u32 = |(wc, _)| wc.__bindgen_anon_1.imm_data;
        read_qp_num -> u32 = |(wc, _)| wc.qp_num;
        read_src_qp -> u32 = |(wc, _)| wc.src_qp;
        read_wc_flags -> u32 = |(wc, _)| wc.wc_flags;
        read_slid -> u32 = |(wc, _)| wc.slid.into();
        read_sl -> u8 = |(wc, _)| wc.sl;
        read_dlid_path_bits -> u8 = |(wc, _)| wc.dlid_path_bits;
        read_completion_ts -> u64 = |(_, entry)| queue::connectx::cq::timestamp(entry);
    }
}
