// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use crate::{
    bindings,
    cq,
    device::{
        DeviceInfo,
        Feature, //
    },
    gate::{
        self,
        Keeper,
        Link, //
    },
    macros::{
        c_enum,
        c_flags, //
    },
    object::{
        self,
        errno, //
    },
    port,
    user::User,
    wq::{
        Completer,
        Direction,
        Poster,
        QueueKey,
        Requests,
        Route, //
    },
    wr,
    Provider, //
};
use core::{
    cell::Cell,
    ops::RangeInclusive,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

mod attr;

pub use self::attr::{
    AltPath,
    MigrationState,
    QpAttr,
    QpCap,
    QpChange,
    QpState, //
};

const MULTICAST_LIDS: RangeInclusive<u16> = 0xc000..=0xfffe;

c_enum! {
    /// The service that a queue pair gives.
    pub enum QpType {
        /// QP0, for subnet management.
        Smi = IB_QPT_SMI,
        /// QP1, for general services.
        Gsi = IB_QPT_GSI,
        /// Reliable connection.
        Rc = IB_QPT_RC,
        /// Unreliable connection.
        Uc = IB_QPT_UC,
        /// Unreliable datagram.
        Ud = IB_QPT_UD,
        /// The sending end of an extended reliable connection.
        XrcInitiator = IB_QPT_XRC_INI,
        /// The receiving end of an extended reliable connection.
        XrcTarget = IB_QPT_XRC_TGT,
    }
}

c_flags! {
    /// The options of a queue pair.
    pub struct QpFlags(u32) of QpFlag {
        /// It will be asked to segment large sends.
        IpoibUdLso = IB_QP_CREATE_IPOIB_UD_LSO,
        /// It must not receive its own multicast messages.
        BlockMulticastLoopback = IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK,
    }
}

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
/// the rights of a kernel QP. An XRC initiator may lack `recv_cq`. Any other has `pd` and both CQs.
#[non_exhaustive]
pub struct QpInit<'a, T: Provider> {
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
    /// One for each [`Direction`].
    routes: [Route; 2],
    /// The provider can replace `handle`, but not this.
    own: QpHandle,
    queues: Cell<WorkQueues>,
}

/// One for each [`Direction`], if the provider has made it.
type WorkQueues = [Option<Arc<Requests>>; 2];

/// This crate's part of a queue pair.
pub(crate) struct Private {
    keeper: Keeper,
    queues: WorkQueues,
}

/// Raises a queue pair's events. See [Handles](crate#handles).
#[derive(Clone)]
pub struct QpHandle(Link<bindings::ib_qp>);

impl QpHandle {
    /// Tells the consumer of `event`.
    pub fn event(&self, event: QpEvent) {
        // SAFETY: The QP is valid and ready, and each `QpEvent` applies to QPs.
        self.0.signal(|qp| unsafe {
            gate::raise(
                (*qp).event_handler,
                (*qp).qp_context,
                (*qp).device,
                bindings::ib_event__bindgen_ty_1 { qp },
                event as u32,
            )
        });
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<NonNull<bindings::ib_qp>> {
        self.0.peek()
    }
}

pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops, info: &DeviceInfo<'_>) {
    ops.size_ib_qp = object::size::<T, bindings::ib_qp>();
    ops.create_qp = Some(create_qp::<T>);
    ops.modify_qp = Some(modify_qp::<T>);
    ops.destroy_qp = Some(object::destroy::<T, _, _>);
    ops.post_send = Some(wr::post_send::<T>);
    ops.post_recv = Some(wr::post_recv::<T>);
    if T::HAS_QUERY_QP {
        ops.query_qp = Some(query_qp::<T>);
    }
    if T::HAS_ATTACH_MCAST && info.supports(Feature::Multicast) {
        ops.attach_mcast = Some(multicast::<T, true>);
        ops.detach_mcast = Some(multicast::<T, false>);
    }
}

impl<T: Provider> QpInit<'_, T> {
    /// Makes the record of a kernel QP's work queue, whose `slots` hold up to `capacity` requests.
    ///
    /// # Errors
    ///
    /// - `EINVAL` unless `slots` is zero or a power of two, and `capacity` no more.
    /// - `EBUSY` the second time for one queue.
    /// - `ENOMEM`.
    pub fn work_queue(
        &self,
        direction: Direction,
        slots: u32,
        capacity: u32,
    ) -> Result<(Poster, Completer)> {
        // PANIC: There is one of each for each direction.
        let route = self.routes[direction as usize];
        let (poster, completer) = Requests::ends(self.own.clone(), route, slots, capacity)?;
        let mut queues = self.queues.take();
        let listed = queues[direction as usize].get_or_insert_with(|| poster.requests.clone());
        let is_first = Arc::ptr_eq(listed, &poster.requests);
        self.queues.set(queues);
        is_first.then_some((poster, completer)).ok_or(EBUSY)
    }

    /// # Safety
    ///
    /// These are the arguments of `create_qp` on a device of `T`, which the result does not
    /// outlive.
    unsafe fn from_raw(
        qp: *mut bindings::ib_qp,
        attr: &bindings::ib_qp_init_attr,
        udata: *mut bindings::ib_udata,
        handle: QpHandle,
    ) -> Result<Self> {
        let qp_type = QpType::try_from(attr.qp_type).map_err(|_| EOPNOTSUPP)?;
        if !attr.rwq_ind_tbl.is_null() {
            return Err(EOPNOTSUPP);
        }

        // SAFETY: `ib_core` has set both fields.
        let (device, pd) = unsafe { ((*qp).device, (*qp).pd) };
        let mut init = Self {
            qp_type,
            port: match qp_type {
                // SAFETY: The device is valid.
                QpType::Smi | QpType::Gsi => unsafe { port::checked(device, attr.port_num) }?,
                _ => 0,
            },
            flags: QpFlags::from_bits(attr.create_flags)?,
            signal_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            pd: None,
            local_dma_lkey: 0,
            send_cq: None,
            recv_cq: None,
            srq: None,
            xrcd: None,
            own: handle.clone(),
            handle,
            // SAFETY: `udata` is null or this system call's.
            user: unsafe { User::from_raw(udata) }?,
            cap: QpCap::from_raw(&attr.cap),
            qp_num: 0,
            routes: [Direction::Send, Direction::Receive].map(|direction| Route {
                key: QueueKey::new(qp, direction),
                cq: ptr::null_mut(),
                srq: None,
            }),
            queues: Cell::default(),
        };

        if let Some(user) = &init.user {
            user.refuse(&[
                bindings::UVERBS_ATTR_CREATE_QP_BUF_UMEM,
                bindings::UVERBS_ATTR_CREATE_QP_RQ_BUF_UMEM,
                bindings::UVERBS_ATTR_CREATE_QP_SQ_BUF_UMEM,
            ])?;
        }

        // `ib_core` unlinks an XRC target from everything else, so nothing would keep those alive.
        if qp_type == QpType::XrcTarget {
            // SAFETY: The caller holds the domain during the verb.
            init.xrcd = Some(unsafe { object::related::<T, _>(device, attr.xrcd) }?.ok_or(EINVAL)?);
            return Ok(init);
        }

        let [send, receive] = &mut init.routes;
        (send.cq, receive.cq) = (attr.send_cq, attr.recv_cq);
        // SAFETY: The caller holds each of these objects during the verb. An SRQ that has been
        // found to be this device's is initialised.
        unsafe {
            init.pd = Some(object::related::<T, _>(device, pd)?.ok_or(EINVAL)?);
            init.local_dma_lkey = (*pd).local_dma_lkey;
            init.send_cq = Some(cq::attach::<T>(device, attr.send_cq)?.ok_or(EINVAL)?);
            init.recv_cq = cq::attach::<T>(device, attr.recv_cq)?;
            init.srq = object::related::<T, _>(device, attr.srq)?;
            receive.srq = init.srq.map(|_| (*object::private_ptr(attr.srq)).serial);
        }
        if init.recv_cq.is_none() && qp_type != QpType::XrcInitiator {
            return Err(EINVAL);
        }
        Ok(init)
    }
}

/// Calls [`Provider::create_qp`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn create_qp<T: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        let keeper = Keeper::new()?;
        // SAFETY: These are the verb's arguments. `keeper` is dropped before the QP is freed: on
        // the way out if this fails, and otherwise when the QP is destroyed.
        let (provider, mut init) = unsafe {
            let init = QpInit::from_raw(qp, &*attr, udata, QpHandle(keeper.link(qp)))?;
            (object::provider::<T, _>(qp), init)
        };

        let data = provider.create_qp(&mut init);
        // SAFETY: The QP is being created, and `ib_core` destroys it before freeing it. Its number
        // and the sizes are outputs.
        unsafe {
            let queues = WorkQueues::default();
            object::init::<T, _>(qp, Private { keeper, queues }, data)?;
            (*object::private_ptr(qp)).queues = init.queues.take();
            (*qp).qp_num = init.qp_num;
            init.cap.store(&mut (*attr).cap);
        }
        Ok(())
    })
}

/// Calls [`Provider::modify_qp`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn modify_qp<T: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    _: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The QP is initialised, and these are the verb's arguments.
        let ((provider, data), private, change) = unsafe {
            (
                object::borrow::<T, _>(qp),
                &*object::private_ptr(qp),
                QpChange::from_raw(qp, attr, mask as u32)?,
            )
        };
        // A QP in reset has no events, and `ib_core` replaces an XRC target's handler after
        // `create_qp` has returned.
        private.keeper.admit_events();
        if change.state != Some(QpState::Reset) {
            return provider.modify_qp(data, &change);
        }

        // After a reset the consumer frees what its requests' IDs point to.
        let eras = private.queues.each_ref().map(|queue| queue.as_ref()?.era());
        provider.modify_qp(data, &change)?;
        let mut result = Ok(());
        for (queue, era) in private.queues.iter().zip(eras) {
            if let Some(kept) = queue
                .as_ref()
                .filter(|queue| era.is_some() && queue.era() == era)
            {
                kept.silence();
                result = Err(EIO);
            }
        }
        result
    })
}

/// Calls [`Provider::query_qp`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn query_qp<T: Provider>(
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
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn multicast<T: Provider, const ATTACH: bool>(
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
            if !MULTICAST_LIDS.contains(&lid) {
                return Err(EINVAL);
            }
            provider.attach_mcast(data, &gid, lid)
        } else {
            provider.detach_mcast(data, &gid, lid)
        }
    })
}
