// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive work queues and their indirection tables, which only ConnectX has.

use super::cq_ex::CqData;
use super::device::Device;
use super::pd::{Domain, Resource};
use crate::abi;
use crate::cq::Cq;
use crate::error::{check, ensure, Result, EINVAL, EOPNOTSUPP};
use crate::lock::wait_for;
use crate::object::{self, create, verb, Blank};
use crate::qp::{Queues, Setup};
use crate::receive;
use crate::records::Queue;
use crate::request::RecvWr;
use crate::sys::*;
use queue::connectx::layout;
use queue::layout::{Transport, WqParams};
use queue::wq::Doorbells;
use queue::ConnectX;
use std::ffi::c_int;
use std::sync::{Arc, Weak};

/// The fields are in the order of teardown.
struct WqData {
    queues: Arc<Queues<ConnectX>>,
    _domain: Arc<Domain>,
}

unsafe fn parts<'a>(wq: *mut ibv_wq) -> (&'a Queues<ConnectX>, &'a Cq<ConnectX>) {
    // SAFETY: By the verbs contract, under which its CQ outlives a queue.
    unsafe {
        (
            &object::data::<_, WqData>(wq).queues,
            &CqData::of((*wq).cq).cq,
        )
    }
}

pub unsafe extern "C" fn create_wq(
    context: *mut ibv_context,
    attr: *mut ibv_wq_init_attr,
) -> *mut ibv_wq {
    // SAFETY: By the verbs contract, and each size is that of the structure before it. The ring and
    // the UAR go into the new queue, with the domain.
    create(|| unsafe {
        let device = Device::of(context);
        ensure((*attr).wq_type == IBV_WQT_RQ, EOPNOTSUPP)?;
        ensure(!(*attr).cq.is_null(), EINVAL)?;
        let (domain, cq) = (Domain::of((*attr).pd)?.clone(), &CqData::of((*attr).cq).cq);
        let size = WqParams {
            max_wr: (*attr).max_wr.max(1),
            max_sge: (*attr).max_sge.max(1),
        };
        let layout = layout::without_sends(&device.wq_limits(), Some(size))?;
        let allocator = domain.allocator(Resource::Qp);
        let buffer = Arc::new(device.ring(layout.size as usize, allocator, (*attr).pd, 0)?);
        let records = device.records.alloc(Queue::Qp)?;

        let (wq, mut numbers) = (Blank::<ibv_wq, _>::new()?, wait_for(&device.numbers));
        let range = numbers.wanted(device.max_table_size);
        let mut request = abi::create_wq(&buffer, &records, range);
        ((*attr).max_wr, (*attr).max_sge) = (size.max_wr, size.max_sge);
        check(ibv_cmd_create_wq(
            context,
            attr,
            wq.verbs(),
            request.as_mut_ptr(),
            request.size,
            &mut Default::default(),
            size_of::<ib_uverbs_ex_create_wq_resp>(),
        ))?;
        let (uar, number) = (device.uar(), (*wq.verbs()).wq_num);
        numbers.created(number, range);

        let setup = Setup {
            transport: Transport::RawPacket,
            signal_all: false,
            threads: domain.threads,
            srq: None,
            blueflame: Weak::new(),
        };
        let complete = || -> Result<_> {
            let doorbells = Doorbells {
                uar,
                records,
                number,
            };
            let queues = Arc::new(Queues::new(&buffer, &layout, doorbells, setup)?);
            queues.set_link(device.link(Transport::RawPacket, true));
            queues.receives.allow_posting(true);
            let mut joining = wait_for(&cq.joining);
            joining.reserve().map(|()| joining.add(&queues))?;
            Ok(queues)
        };
        let queues = complete().inspect_err(|_| {
            ibv_cmd_destroy_wq(wq.verbs());
            numbers.destroyed(number);
        })?;
        ((*attr).max_wr, (*attr).max_sge) = (layout.receive.capacity, layout.receive.max_sge);
        (*wq.verbs()).post_recv = Some(post_wq_recv);
        Ok(wq.finish(WqData {
            queues,
            _domain: domain,
        }))
    })
}

unsafe extern "C" fn post_wq_recv(
    wq: *mut ibv_wq,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        let refusal = receive::post(parts(wq).0, RecvWr::new(wr)).err();
        refusal.map_or(0, |(error, refused)| {
            *bad = refused.as_ptr();
            error.0
        })
    }
}

pub unsafe extern "C" fn modify_wq(wq: *mut ibv_wq, attr: *mut ibv_wq_attr) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        let mut request = abi::modify_wq();
        check(ibv_cmd_modify_wq(
            wq,
            attr,
            request.as_mut_ptr(),
            request.size,
        ))?;
        if (*attr).attr_mask & IBV_WQ_ATTR_STATE != 0 && (*attr).wq_state == IBV_WQS_RESET {
            let (queues, cq) = parts(wq);
            cq.clean_qp(queues);
            queues.reset();
        }
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_wq(wq: *mut ibv_wq) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        let mut numbers = wait_for(&Device::of((*wq).context).numbers);
        check(ibv_cmd_destroy_wq(wq))?;
        let (queues, cq) = parts(wq);
        cq.remove_qp(queues);
        numbers.destroyed(queues.qpn());
        drop(numbers);
        object::destroy::<_, WqData>(wq);
        Ok(())
    })
}

pub unsafe extern "C" fn create_rwq_ind_table(
    context: *mut ibv_context,
    attr: *mut ibv_rwq_ind_table_init_attr,
) -> *mut ibv_rwq_ind_table {
    create(|| {
        let table = Blank::new()?;
        // SAFETY: By the verbs contract, and the size is that of the structure before it.
        check(unsafe {
            ibv_cmd_create_rwq_ind_table(
                context,
                attr,
                table.verbs(),
                &mut Default::default(),
                size_of::<ib_uverbs_ex_create_rwq_ind_table_resp>(),
            )
        })?;
        Ok(table.finish(()))
    })
}

pub unsafe extern "C" fn destroy_rwq_ind_table(table: *mut ibv_rwq_ind_table) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe { object::destroy_after::<_, ()>(table, ibv_cmd_destroy_rwq_ind_table) })
}
