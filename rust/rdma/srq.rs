// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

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
    macros::c_enum,
    object::{
        self,
        errno, //
    },
    user::User,
    wq::SrqSerial,
    wr,
    Provider, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

c_enum! {
    /// An asynchronous event of a shared receive queue.
    pub enum SrqEvent {
        /// It has failed.
        Error = IB_EVENT_SRQ_ERR,
        /// It holds fewer requests than its limit, which is now disarmed.
        LimitReached = IB_EVENT_SRQ_LIMIT_REACHED,
    }
}

/// The attributes of a shared receive queue.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct SrqAttr {
    /// The most requests.
    pub max_wr: u32,
    /// The most entries in a request.
    pub max_sge: u32,
    /// The armed limit, or zero. It has no meaning at creation.
    pub limit: u32,
}

/// The attributes of a shared receive queue to change.
#[derive(Clone, Copy, Debug)]
pub struct SrqChange {
    /// The least number of requests to hold.
    pub max_wr: Option<u32>,
    /// The limit to arm.
    pub limit: Option<u32>,
}

/// What a shared receive queue for XRC has in addition.
pub struct XrcSrq<'a, T: Provider> {
    /// The XRC domain.
    pub xrcd: &'a T::Xrcd,
    /// The CQ of its requests.
    pub cq: &'a T::Cq,
}

/// A request for a shared receive queue.
#[non_exhaustive]
pub struct SrqInit<'a, T: Provider> {
    /// The protection domain.
    pub pd: &'a T::Pd,
    /// The L_Key for all DMA addresses in `pd`, if that is a kernel PD.
    pub local_dma_lkey: u32,
    /// Its links, if it is for XRC.
    pub xrc: Option<XrcSrq<'a, T>>,
    /// The new queue's handle.
    pub handle: SrqHandle,
    /// The name of the module that created `pd`, unless user space did.
    pub owner: Option<&'a CStr>,
    /// The caller, unless that is the kernel.
    pub user: Option<User<'a, T>>,
    /// The least sizes to give it. The provider replaces them by the real ones.
    pub attr: SrqAttr,
    /// The number by which XRC senders address it, which the provider sets.
    pub srq_num: u32,
}

/// Raises a shared receive queue's events. See [Handles](crate#handles).
#[derive(Clone)]
pub struct SrqHandle(Link<bindings::ib_srq>);

impl SrqHandle {
    /// Tells the consumer of `event`.
    pub fn event(&self, event: SrqEvent) {
        // SAFETY: The SRQ is valid and ready, and each `SrqEvent` applies to SRQs.
        self.0.signal(|srq| unsafe {
            gate::raise(
                (*srq).event_handler,
                (*srq).srq_context,
                (*srq).device,
                bindings::ib_event__bindgen_ty_1 { srq },
                event as u32,
            )
        });
    }
}

/// This crate's part of a shared receive queue.
pub(crate) struct Private {
    keeper: Keeper,
    pub(crate) serial: SrqSerial,
}

impl Private {
    fn new(keeper: Keeper) -> Self {
        static CREATED: Atomic<u64> = Atomic::new(0);
        Self {
            keeper,
            serial: SrqSerial::MIN.saturating_add(CREATED.fetch_add(1, Relaxed)),
        }
    }
}

pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops, info: &DeviceInfo<'_>) {
    if T::HAS_CREATE_SRQ && info.supports(Feature::Srq) {
        ops.size_ib_srq = object::size::<T, bindings::ib_srq>();
        ops.create_srq = Some(create_srq::<T>);
        ops.modify_srq = Some(modify_srq::<T>);
        ops.query_srq = Some(query_srq::<T>);
        ops.destroy_srq = Some(object::destroy::<T, _, _>);
        ops.post_srq_recv = Some(wr::post_srq_recv::<T>);
    }
}

/// Calls [`Provider::create_srq`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn create_srq<T: Provider>(
    srq: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: `ib_core` has set the links that go with the type, and holds those objects.
        let xrc = unsafe {
            let (device, ext) = ((*srq).device, &(*srq).ext);
            match (*srq).srq_type {
                bindings::IB_SRQT_BASIC => None,
                bindings::IB_SRQT_XRC => Some(XrcSrq {
                    xrcd: object::related::<T, _>(device, ext.__bindgen_anon_1.xrc.xrcd)?
                        .ok_or(EINVAL)?,
                    cq: cq::attach::<T>(device, ext.cq)?.ok_or(EINVAL)?,
                }),
                _ => return Err(EOPNOTSUPP),
            }
        };

        let keeper = Keeper::new()?;
        // SAFETY: The arguments are valid, and `ib_core` holds the PD. `keeper` is dropped before
        // the SRQ is freed: on the way out if this fails, and otherwise when it is destroyed.
        let (provider, mut init) = unsafe {
            let (provider, pd) = object::borrow::<T, _>((*srq).pd);
            let init = SrqInit {
                pd,
                local_dma_lkey: (*(*srq).pd).local_dma_lkey,
                xrc,
                handle: SrqHandle(keeper.link(srq)),
                owner: object::owner(&raw const (*srq).res),
                user: User::from_raw(udata)?,
                attr: SrqAttr {
                    max_wr: (*attr).attr.max_wr,
                    max_sge: (*attr).attr.max_sge,
                    limit: 0,
                },
                srq_num: 0,
            };
            (provider, init)
        };

        if let Some(user) = &init.user {
            user.refuse(&[bindings::UVERBS_ATTR_CREATE_SRQ_BUF_UMEM])?;
        }

        let data = provider.create_srq(&mut init);
        // SAFETY: The SRQ is being created, and `ib_core` destroys it before freeing it. Its
        // number and the sizes are outputs.
        unsafe {
            object::init::<T, _>(srq, Private::new(keeper), data)?;
            (*srq).ext.__bindgen_anon_1.xrc.srq_num = init.srq_num;
            (*attr).attr.max_wr = init.attr.max_wr;
            (*attr).attr.max_sge = init.attr.max_sge;
            (*object::private_ptr(srq)).keeper.admit_events();
        }
        Ok(())
    })
}

/// Calls [`Provider::modify_srq`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn modify_srq<T: Provider>(
    srq: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    _: *mut bindings::ib_udata,
) -> c_int {
    if mask & !(bindings::IB_SRQ_MAX_WR | bindings::IB_SRQ_LIMIT) != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: The SRQ is initialised, and so are the fields that the mask names.
    let ((provider, data), change) = unsafe {
        let change = SrqChange {
            max_wr: (mask & bindings::IB_SRQ_MAX_WR != 0).then(|| (*attr).max_wr),
            limit: (mask & bindings::IB_SRQ_LIMIT != 0).then(|| (*attr).srq_limit),
        };
        (object::borrow::<T, _>(srq), change)
    };
    errno(|| provider.modify_srq(data, &change))
}

/// Calls [`Provider::query_srq`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn query_srq<T: Provider>(
    srq: *mut bindings::ib_srq,
    out: *mut bindings::ib_srq_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The SRQ is initialised.
        let (provider, data) = unsafe { object::borrow::<T, _>(srq) };
        let attr = provider.query_srq(data)?;
        let raw = bindings::ib_srq_attr {
            max_wr: attr.max_wr,
            max_sge: attr.max_sge,
            srq_limit: attr.limit,
        };
        // SAFETY: `out` is the output.
        unsafe { out.write(raw) };
        Ok(())
    })
}
