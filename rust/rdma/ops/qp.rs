// SPDX-License-Identifier: GPL-2.0

//! The callbacks of queue pairs.

use super::prelude::*;
use crate::{
    gate::Revoker,
    port,
    qp::{
        QpChange,
        QpInit,
        QpState, //
    },
    wq::WorkQueues, //
};
use core::ops::RangeInclusive;

const MULTICAST_LIDS: RangeInclusive<u16> = 0xc000..=0xfffe;

/// This crate's part of a queue pair.
pub(crate) struct Private {
    queues: WorkQueues,
    revoker: Revoker,
}

layout::impl_kind!(ib_qp => Private, Qp);

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn create_qp<T: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        let revoker = Revoker::new()?;
        // SAFETY: These are the verb's arguments. `revoker` is dropped before the QP is freed: on
        // the way out if this fails, and otherwise when the QP is destroyed.
        let (provider, mut init) = unsafe {
            let init = QpInit::from_raw(qp, &*attr, udata, revoker.weak_ref(qp))?;
            (object::provider::<T, _>(qp), init)
        };

        let data = provider.create_qp(&mut init);
        // SAFETY: The QP is being created, and `ib_core` destroys it before freeing it. Its number
        // and the sizes are outputs.
        unsafe {
            let queues = WorkQueues::default();
            object::init::<T, _>(qp, Private { queues, revoker }, data)?;
            (*layout::private_ptr(qp)).queues = init.queues.take();
            (*qp).qp_num = init.qp_num;
            init.cap.store(&mut (*attr).cap);
        }
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn modify_qp<T: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    _: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The QP is initialised.
        let ((provider, data), private) =
            unsafe { (object::borrow::<T, _>(qp), &*layout::private_ptr(qp)) };
        // SAFETY: These are the verb's arguments.
        let change = unsafe { QpChange::from_raw(qp, attr, mask as u32) }?;
        // A QP in reset has no events, and `ib_core` replaces an XRC target's handler after
        // `create_qp` has returned.
        private.revoker.enable_events();
        if change.state != Some(QpState::Reset) {
            return provider.modify_qp(data, &change);
        }

        // After a reset the consumer frees what its `wr_id`s point to, so a ring that the provider
        // did not clear must never report again.
        let rings = private.queues.rings();
        let before = rings.each_ref().map(|ring| ring.as_ref()?.generation());
        provider.modify_qp(data, &change)?;
        let mut result = Ok(());
        for (ring, before) in rings.iter().zip(before) {
            let Some(ring) = ring else { continue };
            if before.is_some() && ring.generation() == before {
                ring.disable_completions();
                result = Err(EIO);
            }
        }
        result
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn query_qp<T: Provider>(
    qp: *mut bindings::ib_qp,
    out: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init_out: *mut bindings::ib_qp_init_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The QP is initialised.
        let (provider, data) = unsafe { object::borrow::<T, _>(qp) };
        let attr = provider.query_qp(data)?;
        let raw = attr.to_raw();

        // SAFETY: The QP's links do not change once it can be queried, and the others are outputs.
        // Both are written whole, because `ib_uverbs` copies them to user space without zeroing.
        unsafe {
            init_out.write(bindings::ib_qp_init_attr {
                qp_context: (*qp).qp_context,
                send_cq: (*qp).send_cq,
                recv_cq: (*qp).recv_cq,
                srq: (*qp).srq,
                xrcd: (*qp).xrcd,
                cap: raw.cap,
                sq_sig_type: if attr.signal_all {
                    bindings::IB_SIGNAL_ALL_WR
                } else {
                    bindings::IB_SIGNAL_REQ_WR
                },
                qp_type: (*qp).qp_type,
                create_flags: attr.flags.into(),
                port_num: raw.port_num,
                ..Default::default()
            });
            out.write(raw);
        }
        Ok(())
    })
}

/// Calls [`Provider::attach_mcast`] or [`Provider::detach_mcast`].
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn multicast<T: Provider, const ATTACH: bool>(
    qp: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    lid: u16,
) -> c_int {
    // SAFETY: The QP is initialised, and the GID is valid. `ib_uverbs` points into a command,
    // where it need not be aligned.
    let ((provider, data), gid) = unsafe { (object::borrow::<T, _>(qp), gid.read_unaligned()) };
    let gid = port::gid_bytes(gid);
    errno(|| {
        if ATTACH {
            // On a device with an Ethernet port, `ib_core` only checks the LID of a QP that has
            // left reset. It would then refuse to detach this one, and could never destroy it.
            // SAFETY: The QP is valid. A concurrent change may write `port`, so it is read once.
            let has_lids =
                unsafe { !port::is_roce((*qp).device, (&raw const (*qp).port).read_volatile()) };
            if has_lids && !MULTICAST_LIDS.contains(&lid) {
                return Err(EINVAL);
            }
            provider.attach_mcast(data, &gid, lid)
        } else {
            provider.detach_mcast(data, &gid, lid)
        }
    })
}
