// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs of shared receive queues.

use super::cq_ex::CqData;
use super::device::Device;
use super::pd::Domain;
use crate::abi::{self, Request};
use crate::buffer::Buffer;
use crate::chip::{Format, Model};
use crate::error::{check, ensure, EINVAL, EOPNOTSUPP};
use crate::lock::wait_for;
use crate::object::{self, create, verb, Blank};
use crate::records::Queue;
use crate::request::RecvWr;
use crate::srq::{self, SharedQueue};
use crate::sys::*;
use queue::layout::WqParams;
use queue::wq::Doorbells;
use std::ffi::c_int;
use std::sync::Arc;

pub struct SrqData<F> {
    pub queue: Arc<SharedQueue<F>>,
    /// The CQ of an XRC SRQ.
    cq: Option<*mut ibv_cq>,
    _domain: Arc<Domain>,
}

impl<F: Format> SrqData<F> {
    /// # Safety
    ///
    /// `srq` is one of ours for `F`, and is alive during `'a`.
    #[inline(always)]
    pub unsafe fn of<'a>(srq: *mut ibv_srq) -> &'a Self {
        // SAFETY: By the safety requirements.
        unsafe { object::data(srq.cast::<verbs_srq>()) }
    }
}

pub unsafe extern "C" fn create_srq_ex<F: Format>(
    context: *mut ibv_context,
    attr: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    #[derive(Default)]
    #[repr(C)]
    struct Response(ib_uverbs_create_srq_resp, mthca_create_srq_resp);

    // SAFETY: By the verbs contract. Only the fields of `attr` that its mask names are read.
    create(|| unsafe {
        let device = Device::of(context);
        let has = |field| (*attr).comp_mask & field != 0;
        let cq = match has(IBV_SRQ_INIT_ATTR_TYPE).then(|| (*attr).srq_type) {
            None | Some(IBV_SRQT_BASIC) => None,
            Some(IBV_SRQT_XRC) if device.model() == Model::ConnectX => {
                ensure(has(IBV_SRQ_INIT_ATTR_CQ) && !(*attr).cq.is_null(), EINVAL)?;
                Some((*attr).cq)
            }
            Some(_) => return Err(EOPNOTSUPP),
        };
        ensure(has(IBV_SRQ_INIT_ATTR_PD), EINVAL)?;
        let (pd, asked) = ((*attr).pd, (*attr).attr);
        let (domain, most) = (Domain::of(pd)?.clone(), device.limits.max_srq_wr as u32);
        ensure(
            asked.max_wr <= most && asked.max_sge <= device.limits.max_srq_sge as u32,
            EINVAL,
        )?;

        let layout_for = |max_wr| {
            let params = WqParams {
                max_wr,
                max_sge: asked.max_sge,
            };
            queue::srq::layout::<F>(params, false)
        };
        let layout = layout_for(asked.max_wr.max(1));
        let (size, can_grow) = (layout.size() as usize, device.facts.srqs_grow);
        let buffer = Arc::new(match can_grow {
            true => Buffer::with_room(size, layout_for(most).size() as usize)?,
            false => device.ring(size, None, pd, 0)?,
        });
        let slots = srq::slots::<F>(&buffer, layout)?;
        let records = device.records.alloc(Queue::Srq)?;
        let mut request = abi::create_srq(device.model(), &buffer, &records, can_grow);

        let (srq, mut response) = (Blank::<verbs_srq, _>::new()?, Response::default());
        let (size, place) = (request.size, (&raw mut response).cast());
        let _numbers = cq.map(|_| wait_for(&device.numbers));
        // Tavor takes the count as it is, and must be told of all the slots that it can have.
        (*attr).attr.max_wr = layout.capacity.min(most);
        let created = ibv_cmd_create_srq_ex(
            context,
            srq.verbs(),
            attr,
            request.as_mut_ptr(),
            size,
            place,
            size_of::<Response>(),
        );
        (*attr).attr = asked;
        check(created)?;
        (*attr).attr.max_wr = layout.capacity.min(most);

        let (uar, number) = (device.uar(), response.1.srqn);
        records.assign(number);
        let doorbells = Doorbells {
            uar,
            records,
            number,
        };
        let queue = Arc::new(SharedQueue::new(slots, buffer, doorbells));
        if let Some(cq) = cq {
            wait_for(&CqData::<F>::of(cq).cq.joining)
                .srqs
                .insert(number, queue.clone());
        }
        ((*srq.verbs()).srq.pd, (*srq.verbs()).srq.srq_context) = (pd, (*attr).srq_context);
        Ok(srq
            .finish(SrqData {
                queue,
                cq,
                _domain: domain,
            })
            .cast())
    })
}

pub unsafe extern "C" fn create_srq<F: Format>(
    pd: *mut ibv_pd,
    attr: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    // SAFETY: By the verbs contract.
    unsafe {
        let mut extended = ibv_srq_init_attr_ex {
            srq_context: (*attr).srq_context,
            attr: (*attr).attr,
            comp_mask: IBV_SRQ_INIT_ATTR_PD,
            pd,
            ..Default::default()
        };
        let srq = create_srq_ex::<F>((*pd).context, &mut extended);
        (*attr).attr = extended.attr;
        srq
    }
}

pub unsafe extern "C" fn modify_srq<F: Format>(
    srq: *mut ibv_srq,
    attr: *mut ibv_srq_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: By the verbs contract, and each request knows its size.
    verb(|| unsafe {
        let command = |mut request: Request<_>| {
            let size = request.size;
            check(ibv_cmd_modify_srq(
                srq,
                attr,
                mask,
                request.as_mut_ptr(),
                size,
            ))
        };
        if mask as u32 & IBV_SRQ_MAX_WR == 0 {
            return command(Request::bare());
        }
        // `EINVAL`, as every driver without `IBV_DEVICE_SRQ_RESIZE` answers.
        let (device, max_wr) = (Device::of((*srq).context), (*attr).max_wr);
        ensure(device.facts.srqs_grow, EINVAL)?;
        let queue = &SrqData::<F>::of(srq).queue;
        (*attr).max_wr = queue.grow(max_wr, device.limits.max_srq_wr as u32, |ring| {
            command(abi::grow_srq(ring))
        })?;
        Ok(())
    })
}

pub unsafe extern "C" fn query_srq(srq: *mut ibv_srq, attr: *mut ibv_srq_attr) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        ibv_cmd_query_srq(
            srq,
            attr,
            &mut Default::default(),
            size_of::<ibv_query_srq>(),
        )
    }
}

pub unsafe extern "C" fn get_srq_num<F: Format>(srq: *mut ibv_srq, number: *mut u32) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        let data = SrqData::<F>::of(srq);
        *number = data.cq.map(|_| data.queue.number()).ok_or(EOPNOTSUPP)?;
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_srq<F: Format>(srq: *mut ibv_srq) -> c_int {
    // SAFETY: By the verbs contract, under which an XRC SRQ's CQ outlives it.
    verb(|| unsafe {
        let (device, data) = (Device::of((*srq).context), SrqData::<F>::of(srq));
        let _numbers = data.cq.map(|_| wait_for(&device.numbers));
        check(ibv_cmd_destroy_srq(srq))?;
        if let Some(cq) = data.cq {
            CqData::<F>::of(cq).cq.remove_srq(&data.queue);
        }
        object::destroy::<verbs_srq, SrqData<F>>(srq.cast());
        Ok(())
    })
}

pub unsafe extern "C" fn post_srq_recv<F: Format>(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: By the verbs contract.
    let usual = || unsafe { SrqData::<F>::of(srq).queue.post_usual(RecvWr::new(wr)?) };
    // SAFETY: By the verbs contract.
    usual().map_or_else(|| unsafe { post_any_recv::<F>(srq, wr, bad) }, |()| 0)
}

#[inline(never)]
unsafe extern "C" fn post_any_recv<F: Format>(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        let Err((error, refused)) = SrqData::<F>::of(srq).queue.post(RecvWr::new(wr)) else {
            return 0;
        };
        *bad = refused.as_ptr();
        error.0
    }
}
