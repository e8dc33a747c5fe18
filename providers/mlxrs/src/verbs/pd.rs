// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection, parent, thread and XRC domains.

use super::device::Device;
use crate::av;
use crate::buffer::Allocator;
use crate::chip::Model;
use crate::error::{check, ensure, Result, EBUSY, EINVAL, EOPNOTSUPP};
use crate::lock::Threads;
use crate::object::{self, create, verb, Blank};
use crate::sys::*;
use std::ffi::c_int;
use std::sync::Arc;

/// The low half of the `resource_type` that a parent domain's allocator is given.
#[derive(Clone, Copy)]
pub enum Resource {
    Qp = 1,
    Cq = 2,
}

/// A thread domain, which only counts its users.
type Td = Arc<()>;

/// A PD or a parent domain. Queues hold it, so that its allocator outlives their rings.
pub struct Domain {
    pub number: u32,
    pub threads: Threads,
    pub avs: Arc<av::Pool>,
    allocator: Option<Allocator>,
    /// What a parent domain is made of.
    parts: Option<(Arc<Domain>, Option<Td>)>,
}

// SAFETY: Any thread may call an allocator.
unsafe impl Send for Domain {}
// SAFETY: As above.
unsafe impl Sync for Domain {}

impl Domain {
    /// # Safety
    ///
    /// `pd` is null, or one of ours that is alive during `'a`.
    pub unsafe fn of<'a>(pd: *mut ibv_pd) -> Result<&'a Arc<Self>> {
        ensure(!pd.is_null(), EINVAL)?;
        // SAFETY: By the safety requirements.
        Ok(unsafe { object::data(pd) })
    }

    pub fn is_parent(&self) -> bool {
        self.parts.is_some()
    }

    pub fn allocator(&self, resource: Resource) -> Option<Allocator> {
        self.allocator.map(|allocator| Allocator {
            resource_type: allocator.resource_type | resource as u64,
            ..allocator
        })
    }
}

/// Has the kernel allocate a PD into `pd`, and returns its number.
pub unsafe fn allocate(context: *mut ibv_context, pd: *mut ibv_pd) -> Result<u32> {
    #[derive(Default)]
    #[repr(C)]
    struct Response(ib_uverbs_alloc_pd_resp, mthca_alloc_pd_resp);

    let (mut request, mut response) = (ibv_alloc_pd::default(), Response::default());
    let (size, place) = (size_of_val(&request), (&raw mut response).cast());
    // SAFETY: By the verbs contract, and each size is that of the structure before it.
    check(unsafe {
        ibv_cmd_alloc_pd(
            context,
            pd,
            &mut request,
            size,
            place,
            size_of::<Response>(),
        )
    })?;
    Ok(response.1.pdn)
}

pub unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    create(|| {
        let pd = Blank::new()?;
        let domain = Domain {
            // SAFETY: By the verbs contract.
            number: unsafe { allocate(context, pd.verbs()) }?,
            threads: Threads::MANY,
            avs: Arc::default(),
            allocator: None,
            parts: None,
        };
        Ok(pd.finish(Arc::new(domain)))
    })
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    // SAFETY: By the verbs contract. It promises one thread at a time in a thread domain, and that
    // the fields which `comp_mask` names are set.
    create(|| unsafe {
        let (mask, inner) = ((*attr).comp_mask, Domain::of((*attr).pd)?);
        let known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
        ensure(mask & !known == 0, EOPNOTSUPP)?;
        ensure(!inner.is_parent(), EINVAL)?;
        let td = (!(*attr).td.is_null()).then(|| object::data::<_, Td>((*attr).td).clone());

        let pd = Blank::<ibv_pd, _>::new()?;
        pd.verbs().write((*attr).pd.read());
        let driver = match Device::of(context).model() {
            Model::ConnectX => RDMA_DRIVER_MLX4,
            _ => RDMA_DRIVER_MTHCA,
        };
        let allocator = match mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS {
            0 => None,
            _ => Some(Allocator {
                pd: pd.verbs(),
                context: match mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT {
                    0 => std::ptr::null_mut(),
                    _ => (*attr).pd_context,
                },
                resource_type: u64::from(driver) << 32,
                alloc: (*attr).alloc.ok_or(EINVAL)?,
                free: (*attr).free.ok_or(EINVAL)?,
            }),
        };
        Ok(pd.finish(Arc::new(Domain {
            number: inner.number,
            threads: if td.is_some() {
                Threads::one()
            } else {
                Threads::MANY
            },
            avs: inner.avs.clone(),
            allocator,
            parts: Some((inner.clone(), td)),
        })))
    })
}

pub unsafe extern "C" fn dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        let domain = Domain::of(pd)?;
        ensure(Arc::strong_count(domain) == 1, EBUSY)?;
        if !domain.is_parent() {
            check(ibv_cmd_dealloc_pd(pd))?;
        }
        object::destroy::<_, Arc<Domain>>(pd);
        Ok(())
    })
}

pub unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    attr: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    // SAFETY: By the verbs contract, and the new object is ours alone.
    create(|| unsafe {
        ensure((*attr).comp_mask == 0, EINVAL)?;
        let td = Blank::<ibv_td, _>::new()?;
        (*td.verbs()).context = context;
        Ok(td.finish(Td::default()))
    })
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        ensure(Arc::strong_count(object::data::<_, Td>(td)) == 1, EBUSY)?;
        object::destroy::<_, Td>(td);
        Ok(())
    })
}

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    attr: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    create(|| {
        let xrcd = Blank::<verbs_xrcd, ()>::new()?;
        let (mut request, mut response) = Default::default();
        // SAFETY: By the verbs contract, and each size is that of the structure before it.
        check(unsafe {
            ibv_cmd_open_xrcd(
                context,
                xrcd.verbs(),
                size_of::<verbs_xrcd>() as c_int,
                attr,
                &mut request,
                size_of::<ibv_open_xrcd>(),
                &mut response,
                size_of::<ib_uverbs_open_xrcd_resp>(),
            )
        })?;
        Ok(xrcd.finish(()).cast())
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe { object::destroy_after::<verbs_xrcd, ()>(xrcd.cast(), ibv_cmd_close_xrcd) })
}
