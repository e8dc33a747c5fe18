// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Opening and closing a device.

use super::device::{self, verbs_context, Device};
use super::{ah, cq, flow, mr, pd, post, qp, rss, srq};
use crate::abi::{ContextResponse, Facts};
use crate::chip::{Format, Model};
use crate::error::{check, Errno, Result};
use crate::object::{self, create, Blank};
use crate::records::RecordTable;
use crate::sys::*;
use crate::uar::{BlueFlame, Clock, Page};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

fn ops<F: Format>() -> verbs_context_ops {
    verbs_context_ops {
        alloc_parent_domain: Some(pd::alloc_parent_domain),
        alloc_pd: Some(pd::alloc_pd),
        alloc_td: Some(pd::alloc_td),
        async_event: Some(device::async_event),
        attach_mcast: Some(ibv_cmd_attach_mcast),
        cq_event: Some(cq::cq_event::<F>),
        create_ah: Some(ah::create_ah),
        create_cq: Some(cq::create_cq::<F>),
        create_cq_ex: Some(cq::create_cq_ex::<F>),
        create_qp: Some(qp::create_qp::<F>),
        create_qp_ex: Some(qp::create_qp_ex::<F>),
        create_srq: Some(srq::create_srq::<F>),
        create_srq_ex: Some(srq::create_srq_ex::<F>),
        dealloc_pd: Some(pd::dealloc_pd),
        dealloc_td: Some(pd::dealloc_td),
        dereg_mr: Some(mr::dereg_mr),
        destroy_ah: Some(ah::destroy_ah),
        destroy_cq: Some(cq::destroy_cq::<F>),
        destroy_qp: Some(qp::destroy_qp::<F>),
        destroy_srq: Some(srq::destroy_srq::<F>),
        detach_mcast: Some(ibv_cmd_detach_mcast),
        free_context: Some(free_context),
        modify_qp: Some(qp::modify_qp::<F>),
        modify_srq: Some(srq::modify_srq::<F>),
        poll_cq: Some(cq::poll_cq::<F>),
        post_recv: Some(post::post_recv::<F>),
        post_send: Some(post::post_send::<F>),
        post_srq_recv: Some(srq::post_srq_recv::<F>),
        query_device_ex: Some(device::query_device),
        query_port: Some(device::query_port),
        query_qp: Some(qp::query_qp::<F>),
        query_srq: Some(srq::query_srq),
        reg_mr: Some(mr::reg_mr),
        req_notify_cq: Some(cq::req_notify_cq::<F>),
        resize_cq: Some(cq::resize_cq::<F>),
        ..Default::default()
    }
}

fn ops_of(model: Model) -> verbs_context_ops {
    type F = queue::ConnectX;
    match model {
        Model::Tavor => ops::<queue::Tavor>(),
        Model::Arbel => ops::<queue::Arbel>(),
        Model::ConnectX => verbs_context_ops {
            alloc_mw: Some(mr::alloc_mw),
            bind_mw: Some(post::bind_mw::<F>),
            close_xrcd: Some(pd::close_xrcd),
            create_flow: Some(flow::create_flow),
            create_rwq_ind_table: Some(rss::create_rwq_ind_table),
            create_wq: Some(rss::create_wq),
            dealloc_mw: Some(mr::dealloc_mw),
            destroy_flow: Some(flow::destroy_flow),
            destroy_rwq_ind_table: Some(rss::destroy_rwq_ind_table),
            destroy_wq: Some(rss::destroy_wq),
            get_srq_num: Some(srq::get_srq_num::<F>),
            modify_cq: Some(cq::modify_cq),
            modify_wq: Some(rss::modify_wq),
            open_qp: Some(qp::open_qp::<F>),
            open_xrcd: Some(pd::open_xrcd),
            query_rt_values: Some(device::query_rt_values),
            rereg_mr: Some(mr::rereg_mr),
            ..ops::<F>()
        },
    }
}

/// Creates the kernel's context for `verbs`, and maps its pages.
unsafe fn open(verbs: *mut verbs_context, driver: rdma_driver_id) -> Result<Device> {
    const HAS_CLOCK: u32 = 1;
    #[derive(Default)]
    #[repr(C)]
    struct Response(ib_uverbs_get_context_resp, ContextResponse);

    // SAFETY: libibverbs has initialised `verbs`, and each size is that of the structure before it.
    unsafe {
        let (context, mut response) = (&raw mut (*verbs).context, Response::default());
        check(ibv_cmd_get_context(
            verbs,
            &mut Default::default(),
            size_of::<ibv_get_context>(),
            #[cfg(context_fds)]
            ptr::null_mut(),
            (&raw mut response).cast(),
            size_of::<Response>(),
        ))?;
        let sysfs = (*(*context).device.cast::<verbs_device>()).sysfs;
        let facts = match driver {
            RDMA_DRIVER_MLX4 => Facts::of_mlx4((*sysfs).abi_ver, response.1),
            _ => Facts::of_mthca(response.1),
        };

        let (fd, mut attr) = ((*context).cmd_fd, ibv_device_attr_ex::default());
        let mlx4 = device::ask_kernel(
            context,
            facts.model,
            ptr::null(),
            &mut attr,
            size_of::<ibv_device_attr_ex>(),
        )?
        .mlx4;
        let mut ring_pd = (ibv_pd::default(), 0);
        if facts.model.registers_rings() {
            ring_pd.1 = pd::allocate(context, &mut ring_pd.0)?;
        }
        Ok(Device {
            limits: attr.orig_attr,
            max_table_size: attr.rss_caps.max_rwq_indirection_table_size,
            doorbells: Page::doorbells(fd)?,
            blueflame: BlueFlame::map(fd, facts.blueflame_size).map(Arc::new),
            clock: (mlx4.comp_mask & HAS_CLOCK != 0)
                .then(|| Clock::map(fd, mlx4.hca_core_clock_offset))
                .flatten(),
            records: RecordTable::new(facts.model, facts.record_table_size)?,
            ring_pd,
            numbers: Mutex::default(),
            ports: Mutex::default(),
            facts,
        })
    }
}

pub unsafe extern "C" fn alloc_context<const DRIVER: rdma_driver_id>(
    device: *mut ibv_device,
    fd: c_int,
    _private: *mut c_void,
) -> *mut verbs_context {
    // SAFETY: libibverbs gives us the device and the file. It allocates with `calloc`, and a null
    // offset puts its structure first.
    create(|| unsafe {
        let size = Blank::<verbs_context, Device>::SIZE;
        let memory = _verbs_init_and_alloc_context(device, fd, size, ptr::null_mut(), DRIVER);
        let context = Blank::<verbs_context, _>::adopt(memory.cast())?;
        let device = open(context.verbs(), DRIVER)
            .inspect_err(|_: &Errno| verbs_uninit_context(context.verbs()))?;
        verbs_set_ops(context.verbs(), &ops_of(device.model()));
        Ok(context.finish(device))
    })
}

unsafe extern "C" fn free_context(context: *mut ibv_context) {
    // SAFETY: By the verbs contract.
    unsafe {
        let memory = object::destroy::<_, Device>(verbs_context(context));
        verbs_uninit_context(memory.verbs());
    }
}
