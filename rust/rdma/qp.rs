// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use crate::{
    bindings,
    cq,
    gate::WeakRef,
    layout::{
        self,
        ObjectTypes, //
    },
    port,
    rss::IndirectionTable,
    user::User,
    wq::{
        Completer,
        Direction,
        Poster,
        QueueKey,
        WorkQueues,
        WqParams, //
    }, //
};
use core::cell::Cell;
use kernel::prelude::*;

mod attr;

pub use self::attr::*;

c_enum! {
    /// An asynchronous event of a queue pair.
    pub enum QpEvent {
        /// It went into error, with no completion to say why.
        Fatal = IB_EVENT_QP_FATAL,
        /// It received an invalid request.
        RequestError = IB_EVENT_QP_REQ_ERR,
        /// It received a request that broke a region's protection.
        AccessError = IB_EVENT_QP_ACCESS_ERR,
        /// It received its first packet while ready to receive.
        CommunicationEstablished = IB_EVENT_COMM_EST,
        /// Its send queue has drained.
        SqDrained = IB_EVENT_SQ_DRAINED,
        /// It has moved to the alternate path.
        PathMigrated = IB_EVENT_PATH_MIG,
        /// It could not move to the alternate path.
        PathMigrationError = IB_EVENT_PATH_MIG_ERR,
        /// It will take no more requests from its shared receive queue.
        LastWqeReached = IB_EVENT_QP_LAST_WQE_REACHED,
    }
}

/// A request for a queue pair.
///
/// An XRC target has only `xrcd`, and no `user` although it serves user space: it must not get
/// the rights of a kernel QP. An XRC initiator may lack `recv_cq`. One with an `indirection_table`
/// lacks it, and may lack `send_cq` too. Any other has `pd` and both CQs.
#[non_exhaustive]
pub struct QpInit<'a, T: ObjectTypes> {
    /// The service.
    pub qp_type: QpType,
    /// The port of QP0 or QP1. It is zero for any other.
    pub port: u8,
    /// The options. The provider must refuse those that it lacks.
    pub flags: QpFlags,
    /// Whether every send request is to report a completion.
    pub signal_all: bool,
    /// The protection domain.
    pub pd: Option<&'a T::Pd>,
    /// The L_Key for all DMA addresses in `pd`, if that is a kernel PD.
    pub local_dma_lkey: u32,
    /// The CQ of the send queue.
    pub send_cq: Option<&'a T::Cq>,
    /// The CQ of the receive queue.
    pub recv_cq: Option<&'a T::Cq>,
    /// The shared queue that replaces the receive queue.
    pub srq: Option<&'a T::Srq>,
    /// The queues that replace the receive queue of a raw packet QP.
    pub indirection_table: Option<IndirectionTable<'a>>,
    /// The XRC domain.
    pub xrcd: Option<&'a T::Xrcd>,
    /// The new queue pair's handle.
    pub handle: QpHandle,
    /// The caller, unless that is the kernel.
    pub user: Option<User<'a, T>>,
    /// The least sizes to give it. The provider replaces them by the real ones.
    pub cap: QpCap,
    /// The number that consumers see, which the provider sets: 0 for QP0 and 1 for QP1.
    pub qp_num: u32,
    /// The parameters of each work queue, indexed by [`Direction`].
    wq_params: [WqParams; 2],
    pub(crate) queues: Cell<WorkQueues>,
}

/// Raises a queue pair's events. See [Handles](crate#handles).
#[derive(Clone)]
pub struct QpHandle(WeakRef<bindings::ib_qp>);

impl QpHandle {
    /// Tells the consumer of `event`.
    pub fn event(&self, event: QpEvent) {
        // SAFETY: Each `QpEvent` applies to QPs.
        unsafe { self.0.raise(event as u32) };
    }
}

impl<T: ObjectTypes> QpInit<'_, T> {
    /// Makes the `wr_id` ring of a kernel QP's queue, whose `slots` hold up to `capacity` requests.
    ///
    /// A QP that is made of two of the device's may have a ring for each queue of both.
    ///
    /// # Errors
    ///
    /// - `EINVAL` unless `slots` is zero or a power of two, and `capacity` no more.
    /// - `EBUSY` if the QP has four rings already.
    /// - `ENOMEM`.
    pub fn work_queue(
        &self,
        direction: Direction,
        slots: u32,
        capacity: u32,
    ) -> Result<(Poster, Completer)> {
        // PANIC: Both arrays have an entry for each direction.
        let params = self.wq_params[direction as usize];
        let mut queues = self.queues.take();
        let ends = queues.add(params, slots, capacity);
        self.queues.set(queues);
        ends
    }

    /// # Safety
    ///
    /// These are the arguments of `create_qp` on a device of `T`, which the result does not
    /// outlive.
    pub(crate) unsafe fn from_raw(
        qp: *mut bindings::ib_qp,
        attr: &bindings::ib_qp_init_attr,
        udata: *mut bindings::ib_udata,
        weak_ref: WeakRef<bindings::ib_qp>,
    ) -> Result<Self> {
        let qp_type = QpType::try_from(attr.qp_type).map_err(|_| EOPNOTSUPP)?;
        // SAFETY: The caller holds any table during the verb.
        let indirection_table = unsafe { IndirectionTable::from_raw(attr.rwq_ind_tbl) };
        if indirection_table.is_some() && qp_type != QpType::RawPacket {
            return Err(EOPNOTSUPP);
        }

        // SAFETY: `ib_core` has set both fields.
        let (device, pd) = unsafe { ((*qp).device, (*qp).pd) };
        let mut init = Self {
            qp_type,
            port: match qp_type {
                // SAFETY: The device is valid.
                QpType::Smi | QpType::Gsi => unsafe { port::validate(device, attr.port_num) }?,
                _ => 0,
            },
            flags: QpFlags::from_bits(attr.create_flags)?,
            signal_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            pd: None,
            local_dma_lkey: 0,
            send_cq: None,
            recv_cq: None,
            srq: None,
            indirection_table,
            xrcd: None,
            handle: QpHandle(weak_ref),
            // SAFETY: `udata` is null or this system call's.
            user: unsafe { User::from_raw(udata) }?,
            cap: QpCap::from_raw(&attr.cap),
            qp_num: 0,
            wq_params: [Direction::Send, Direction::Receive].map(|direction| WqParams {
                qp,
                key: QueueKey::new(qp, direction),
                cq: core::ptr::null_mut(),
                srq: None,
            }),
            queues: Cell::default(),
        };

        if let Some(user) = &init.user {
            user.reject_attrs(&[
                bindings::UVERBS_ATTR_CREATE_QP_BUF_UMEM,
                bindings::UVERBS_ATTR_CREATE_QP_RQ_BUF_UMEM,
                bindings::UVERBS_ATTR_CREATE_QP_SQ_BUF_UMEM,
            ])?;
        }

        // `ib_core` unlinks an XRC target from everything else, so nothing would keep those alive.
        if qp_type == QpType::XrcTarget {
            // SAFETY: The caller holds the domain during the verb.
            init.xrcd = Some(unsafe { layout::related::<T, _>(device, attr.xrcd) }?.ok_or(EINVAL)?);
            return Ok(init);
        }

        let [send, receive] = &mut init.wq_params;
        (send.cq, receive.cq) = (attr.send_cq, attr.recv_cq);
        // SAFETY: The caller holds each of these objects during the verb. An SRQ that has been
        // found to be this device's is initialised.
        unsafe {
            init.pd = Some(layout::related::<T, _>(device, pd)?.ok_or(EINVAL)?);
            init.local_dma_lkey = (*pd).local_dma_lkey;
            init.send_cq = cq::attach::<T>(device, attr.send_cq)?;
            init.recv_cq = cq::attach::<T>(device, attr.recv_cq)?;
            init.srq = layout::related::<T, _>(device, attr.srq)?;
            receive.srq = init.srq.map(|_| (*layout::private_ptr(attr.srq)).serial);
        }
        let lacks_cq =
            init.send_cq.is_none() || init.recv_cq.is_none() && qp_type != QpType::XrcInitiator;
        if lacks_cq && indirection_table.is_none() {
            return Err(EINVAL);
        }
        Ok(init)
    }
}
