// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `ibv_post_send()` and `ibv_post_recv()`. The usual request is compiled apart from the general case.

use super::wr::QpData;
use crate::chip::Format;
use crate::lock::Guard;
use crate::receive;
use crate::request::{Addressing, RecvWr, SendWr};
use crate::send::{self, Usual};
use crate::sys::*;
use std::ffi::c_int;

pub unsafe extern "C" fn post_send<F: Format>(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        let kind = || {
            let transport = QpData::<F>::of(qp).queues.as_deref()?.send.transport;
            Usual::of(
                transport,
                SendWr::new(wr, Addressing::Connection).filter(|wr| wr.next().is_none())?,
            )
        };
        match kind() {
            Some(Usual::Send) => post_kind::<F, { Usual::Send as u8 }>(qp, wr, bad),
            Some(Usual::Write) => post_kind::<F, { Usual::Write as u8 }>(qp, wr, bad),
            Some(Usual::Datagram) => post_kind::<F, { Usual::Datagram as u8 }>(qp, wr, bad),
            None => post_any_send::<F>(qp, wr, bad),
        }
    }
}

/// `qp` has queues, and `wr` is not null.
#[inline(always)]
unsafe fn post_kind<F: Format, const KIND: u8>(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: By the verbs contract, and as `post_send` has checked.
    unsafe {
        match (*wr).send_flags & IBV_SEND_INLINE {
            0 => post_usual::<F, KIND, false>(qp, wr, bad),
            _ => post_usual::<F, KIND, true>(qp, wr, bad),
        }
    }
}

/// `qp` has queues, and `wr` is not null.
#[inline(never)]
unsafe extern "C" fn post_usual<F: Format, const KIND: u8, const INLINE: bool>(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: By the verbs contract, and as `post_send` has checked.
    unsafe {
        let queues = QpData::<F>::of(qp).queues.as_deref().unwrap_unchecked();
        let request = SendWr::new(wr, Usual::numbered(KIND).addressing()).unwrap_unchecked();
        let post = |mut poster: Guard<'_, _>| match INLINE {
            false => Usual::numbered(KIND).post(queues, &mut poster, request),
            true => Usual::numbered(KIND).post_inline(queues, &mut poster, request),
        };
        match queues.sends.poster.try_lock().and_then(post) {
            Some(()) => 0,
            None => post_any_send::<F>(qp, wr, bad),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn post_any_send<F: Format>(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        let Some(queues) = &QpData::<F>::of(qp).queues else {
            *bad = wr;
            return libc::EINVAL;
        };
        let result = send::post(
            queues,
            &mut queues.sends.poster.lock(),
            SendWr::new(wr, Addressing::of(queues.send.transport)),
        );
        result.err().map_or(0, |(error, refused)| {
            *bad = refused.as_ptr();
            error.0
        })
    }
}

pub unsafe extern "C" fn post_recv<F: Format>(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: By the verbs contract.
    let usual = || unsafe {
        let queues = QpData::<F>::of(qp).queues.as_deref()?;
        receive::post_usual(queues, RecvWr::new(wr)?)
    };
    // SAFETY: By the verbs contract.
    usual().map_or_else(|| unsafe { post_any_recv::<F>(qp, wr, bad) }, |()| 0)
}

#[inline(never)]
unsafe extern "C" fn post_any_recv<F: Format>(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        let Some(queues) = &QpData::<F>::of(qp).queues else {
            *bad = wr;
            return libc::EINVAL;
        };
        receive::post(queues, RecvWr::new(wr))
            .err()
            .map_or(0, |(error, refused)| {
                *bad = refused.as_ptr();
                error.0
            })
    }
}

/// Binds a window of type 1, whose key the library chooses.
pub unsafe extern "C" fn bind_mw<F: Format>(
    qp: *mut ibv_qp,
    mw: *mut ibv_mw,
    bind: *mut ibv_mw_bind,
) -> c_int {
    const TAG: u32 = 0xff;
    // SAFETY: By the verbs contract.
    unsafe {
        let rkey = (*mw).rkey & !TAG | (*mw).rkey.wrapping_add(1) & TAG;
        let mut wr = ibv_send_wr {
            wr_id: (*bind).wr_id,
            opcode: IBV_WR_BIND_MW,
            send_flags: (*bind).send_flags,
            ..Default::default()
        };
        let bind_info = (*bind).bind_info;
        wr.__bindgen_anon_2.bind_mw = ibv_send_wr__bindgen_ty_4__bindgen_ty_1 {
            mw,
            rkey,
            bind_info,
        };
        let status = post_any_send::<F>(qp, &mut wr, &mut std::ptr::null_mut());
        if status == 0 {
            (*mw).rkey = rkey;
        }
        status
    }
}
