// SPDX-License-Identifier: GPL-2.0

//! The table of C callbacks through which `ib_core` calls a [`Provider`].
//!
//! Unless it says otherwise, a callback converts its arguments and calls the matching verb.

use crate::{
    bindings,
    device::{
        common::ResizeFn,
        info::{
            DeviceInfo,
            Feature, //
        }, //
    },
    layout::size,
    Provider, //
};

mod ah;
pub(crate) mod client;
mod counters;
mod cq;
mod device;
mod flow;
mod mr;
mod object;
mod pd;
mod port;
mod post;
mod prelude;
mod qp;
mod rss;
mod srq;
mod sysfs;
mod user;

/// Fills in the operations of a new device. Those that it or its provider lacks stay null.
///
/// # Safety
///
/// `ops` is of a device that will be an initialised `Object` of `T` while it is registered.
pub(crate) unsafe fn install<T: Provider>(
    ops: &mut bindings::ib_device_ops,
    info: &DeviceInfo<'_>,
) {
    // This crate is linked into the provider's module.
    ops.owner = &raw mut bindings::__this_module;
    ops.driver_id = T::DRIVER_ID as u32;
    ops.uverbs_abi_ver = info.uverbs_abi_version;
    ops.set_uverbs_no_driver_id_binding(T::UVERBS_NO_DRIVER_ID_BINDING.into());

    ops.device_group = sysfs::group();
    ops.get_dev_fw_str = Some(sysfs::get_dev_fw_str);
    ops.enable_driver = Some(device::enable_driver);
    ops.query_device = Some(device::query_device::<T>);
    ops.modify_device = T::HAS_MODIFY_DEVICE.then_some(device::modify_device::<T>);
    if T::HAS_READ_COUNTERS {
        ops.get_hw_stats = Some(counters::get_hw_stats::<T>);
        if !info.device_counters.is_empty() {
            ops.alloc_hw_device_stats = Some(counters::alloc_hw_device_stats);
        }
        if !info.port_counters.is_empty() {
            ops.alloc_hw_port_stats = Some(counters::alloc_hw_port_stats);
        }
    }

    ops.get_port_immutable = Some(port::get_port_immutable::<T>);
    ops.get_link_layer = Some(port::get_link_layer::<T>);
    ops.get_netdev = Some(bindings::ib_find_interface);
    ops.query_port = Some(port::query_port::<T>);
    ops.query_gid = Some(port::query_gid::<T>);
    ops.query_pkey = Some(port::query_pkey::<T>);
    if T::HAS_ADD_GID {
        ops.add_gid = Some(port::add_gid::<T>);
        ops.del_gid = Some(port::del_gid::<T>);
    }
    ops.modify_port = T::HAS_MODIFY_PORT.then_some(port::modify_port::<T>);
    ops.process_mad = T::HAS_PROCESS_MAD.then_some(port::process_mad::<T>);

    ops.size_ib_ucontext = size::<T, bindings::ib_ucontext>();
    ops.alloc_ucontext = Some(user::alloc_ucontext::<T>);
    ops.dealloc_ucontext = Some(user::dealloc_ucontext::<T>);
    ops.disassociate_ucontext = Some(user::disassociate_ucontext);
    ops.mmap = Some(user::mmap::<T>);

    ops.size_ib_pd = size::<T, bindings::ib_pd>();
    ops.alloc_pd = Some(pd::alloc_pd::<T>);
    ops.dealloc_pd = Some(object::destroy::<T, _, _>);
    if T::HAS_ALLOC_XRCD && info.supports(Feature::Xrc) {
        ops.size_ib_xrcd = size::<T, bindings::ib_xrcd>();
        ops.alloc_xrcd = Some(pd::alloc_xrcd::<T>);
        ops.dealloc_xrcd = Some(object::destroy::<T, _, _>);
    }

    ops.size_ib_ah = size::<T, bindings::ib_ah>();
    ops.create_ah = Some(ah::create_ah::<T>);
    ops.create_user_ah = T::USER_AH.then_some(ah::create_ah::<T>);
    ops.query_ah = T::HAS_QUERY_AH.then_some(ah::query_ah::<T>);
    ops.destroy_ah = Some(object::destroy::<T, _, _>);

    ops.size_ib_cq = size::<T, bindings::ib_cq>();
    ops.create_cq = Some(cq::create_cq::<T>);
    // Without `create_user_cq`, `ib_core` refuses the older of the attributes that name a buffer.
    ops.create_user_cq = Some(cq::create_cq::<T>);
    ops.pre_destroy_cq = Some(cq::pre_destroy_cq);
    ops.destroy_cq = Some(cq::destroy_cq::<T>);
    ops.poll_cq = Some(cq::poll_cq::<T>);
    ops.req_notify_cq = Some(cq::req_notify_cq::<T>);
    if T::HAS_MODERATE_CQ && info.supports(Feature::CqModeration) {
        ops.modify_cq = Some(cq::modify_cq::<T>);
    }
    if T::HAS_RESIZE_USER_CQ && info.supports(Feature::CqResize) {
        ops.resize_user_cq = Some(cq::resize_user_cq::<T>);
    }

    ops.size_ib_qp = size::<T, bindings::ib_qp>();
    ops.create_qp = Some(qp::create_qp::<T>);
    ops.modify_qp = Some(qp::modify_qp::<T>);
    ops.query_qp = T::HAS_QUERY_QP.then_some(qp::query_qp::<T>);
    ops.destroy_qp = Some(object::destroy::<T, _, _>);
    ops.post_send = Some(post::post_send::<T>);
    ops.post_recv = Some(post::post_recv::<T>);
    if T::HAS_ATTACH_MCAST && info.supports(Feature::Multicast) {
        ops.attach_mcast = Some(qp::multicast::<T, true>);
        ops.detach_mcast = Some(qp::multicast::<T, false>);
    }

    if T::HAS_CREATE_SRQ && info.supports(Feature::Srq) {
        ops.size_ib_srq = size::<T, bindings::ib_srq>();
        ops.create_srq = Some(srq::create_srq::<T>);
        ops.modify_srq = Some(srq::modify_srq::<T>);
        ops.query_srq = Some(srq::query_srq::<T>);
        ops.destroy_srq = Some(object::destroy::<T, _, _>);
        ops.post_srq_recv = Some(post::post_srq_recv::<T>);
    }

    if T::HAS_CREATE_WQ && info.supports(Feature::Rss) {
        ops.create_wq = Some(rss::create_wq::<T>);
        ops.modify_wq = Some(rss::modify_wq);
        ops.destroy_wq = Some(rss::destroy_wq::<T>);
        ops.size_ib_rwq_ind_table = size_of::<bindings::ib_rwq_ind_table>();
        ops.create_rwq_ind_table = Some(rss::create_rwq_ind_table::<T>);
        ops.destroy_rwq_ind_table = Some(rss::destroy_rwq_ind_table);
    }
    if T::HAS_CREATE_FLOW && info.supports(Feature::Flows) {
        ops.create_flow = Some(flow::create_flow::<T>);
        ops.destroy_flow = Some(flow::destroy_flow::<T>);
    }

    ops.get_dma_mr = Some(mr::get_dma_mr::<T>);
    ops.reg_user_mr = Some(mr::reg_user_mr::<T>);
    ops.dereg_mr = Some(mr::dereg_mr::<T>);
    if T::HAS_REREG_USER_MR && info.supports(Feature::Reregistration) {
        ops.rereg_user_mr = Some(mr::rereg_user_mr::<T>);
    }
    if T::HAS_ALLOC_MR && info.supports(Feature::FastRegistration) {
        ops.alloc_mr = Some(mr::alloc_mr::<T>);
        ops.map_mr_sg = Some(mr::map_mr_sg::<T>);
    }
    if T::HAS_ALLOC_MW && info.supports(Feature::MemoryWindows) {
        ops.size_ib_mw = size::<T, bindings::ib_mw>();
        ops.alloc_mw = Some(mr::alloc_mw::<T>);
        ops.dealloc_mw = Some(mr::dealloc_mw::<T>);
    }
}

/// Returns the callback that resizes a kernel CQ, for which `ib_device_ops` has no field.
pub(crate) fn kernel_cq_resizer<T: Provider>(info: &DeviceInfo<'_>) -> Option<ResizeFn> {
    (T::HAS_RESIZE_KERNEL_CQ && info.supports(Feature::CqResize))
        .then_some(cq::resize_kernel_cq::<T>)
}
