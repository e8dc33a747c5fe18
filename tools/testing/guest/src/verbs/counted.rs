// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The instructions in single calls of the data path, in a guest under icount.
//!
//! Each call goes through the provider's function pointer, as libibverbs' inline functions make it.

use std::{hint::black_box, ptr};

use nix::errno::Errno;

use super::request::receive_request;
use super::{check, sys, Cq, Operation, Qp, Result, Sge, Srq};

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn read() -> u64 {
    // SAFETY: Every x86-64 CPU has the counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
fn read() -> u64 {
    panic!("only an x86-64 guest counts instructions")
}

#[inline(always)]
fn span(body: impl FnOnce() -> i32) -> (u64, i32) {
    let start = read() as u32;
    let status = body();
    (u64::from((read() as u32).wrapping_sub(start)), status)
}

fn counted((cost, status): (u64, i32)) -> Result<u64> {
    check(status).map(|()| cost)
}

/// What a span costs by itself.
#[inline(never)]
pub fn nothing() -> u64 {
    span(|| 0).0
}

#[inline(never)]
pub fn post_send(qp: &Qp, sge: Sge, flags: u32) -> Result<u64> {
    let (qp, sges) = (qp.connected_sender()?, [sge]);
    let (mut wr, mut bad) = (Operation::Send.request(0, &sges), ptr::null_mut());
    wr.send_flags = flags;
    let (wr, bad) = black_box((&raw mut wr, &raw mut bad));
    // SAFETY: The QP is live, and the entry names registered memory, which is readable.
    unsafe {
        let post = (*(*qp).context).ops.post_send.ok_or(Errno::EOPNOTSUPP)?;
        counted(span(|| post(qp, wr, bad)))
    }
}

/// A whole batch of one send, on a QP from [`Qp::extended`].
#[inline(never)]
pub fn wr_send(qp: &Qp, sge: Sge) -> Result<u64> {
    // SAFETY: The QP is live. If it has an extended form, that has these functions.
    unsafe {
        let qp = sys::ibv_qp_to_qp_ex(qp.connected_sender()?).as_mut();
        let qp = ptr::from_mut(qp.ok_or(Errno::EOPNOTSUPP)?);
        // As with `post_send`, the caller has filled in the request beforehand.
        ((*qp).wr_id, (*qp).wr_flags) = (0, sys::IBV_SEND_SIGNALED);
        counted(span(|| {
            (*qp).wr_start.unwrap_unchecked()(qp);
            (*qp).wr_send.unwrap_unchecked()(qp);
            (*qp).wr_set_sge.unwrap_unchecked()(qp, sge.lkey, sge.addr, sge.length);
            (*qp).wr_complete.unwrap_unchecked()(qp)
        }))
    }
}

/// Posts to `srq`, or else to `qp`.
#[inline(never)]
pub fn post_recv(qp: &Qp, srq: Option<&Srq>, sge: Sge) -> Result<u64> {
    let sges = [sge];
    let (mut wr, mut bad) = (receive_request(0, &sges), ptr::null_mut());
    let (wr, bad) = black_box((&raw mut wr, &raw mut bad));
    // SAFETY: The queues are live, and `wr` is posted only to one that takes receives.
    unsafe {
        let (handle, ops) = (qp.handle.0, &(*(*qp.handle.0).context).ops);
        match (
            srq.map(|srq| srq.handle.0),
            ops.post_srq_recv,
            ops.post_recv,
        ) {
            (Some(srq), Some(post), _) => counted(span(|| post(srq, wr, bad))),
            (None, _, Some(post)) if qp.has_receive_queue() => {
                counted(span(|| post(handle, wr, bad)))
            }
            _ => Err(Errno::EOPNOTSUPP),
        }
    }
}

/// Polls for `count` completions, of which `expected` must be there and be successes.
#[inline(never)]
pub fn poll_cq(cq: &Cq, count: u8, expected: u8) -> Result<u64> {
    let mut wcs = vec![sys::ibv_wc::default(); count.into()];
    let (cq, out) = (cq.handle.0, wcs.as_mut_ptr());
    // SAFETY: The CQ is live, and `out` has room for `count` entries.
    let (cost, taken) = unsafe {
        let poll = (*(*cq).context).ops.poll_cq.ok_or(Errno::EOPNOTSUPP)?;
        span(|| poll(cq, count.into(), out))
    };
    let is_right =
        taken == expected.into() && wcs.iter().all(|wc| wc.status == sys::IBV_WC_SUCCESS);
    is_right.then_some(cost).ok_or(Errno::EIO)
}
