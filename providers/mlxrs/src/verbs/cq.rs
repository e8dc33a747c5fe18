// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs of completion queues.

use super::cq_ex::{self, CqData};
use super::device::Device;
use super::pd::{Domain, Resource};
use crate::abi;
use crate::chip::{Format, Model};
use crate::cq::{self, Cq};
use crate::error::{check, ensure, Result, EINVAL, EOPNOTSUPP};
use crate::lock::Threads;
use crate::object::{self, create, verb, Blank};
use crate::poll::EntryRing;
use crate::records::Queue;
use crate::sys::*;
use queue::cqe::{Entries, Entry};
use std::ffi::c_int;
use std::{mem::MaybeUninit, ptr, slice};

/// The slots in a CQ that holds `entries` completions.
fn slots_for(device: &Device, entries: u32) -> Result<u32> {
    ensure(
        (1..=device.limits.max_cqe as u32).contains(&entries),
        EINVAL,
    )?;
    Ok((entries + 1).next_power_of_two())
}

/// The result goes into a CQ of `device` that holds `domain`.
unsafe fn new_ring<F: Format>(
    device: &Device,
    domain: Option<&Domain>,
    slots: u32,
) -> Result<Entries<EntryRing>> {
    let size = slots as usize * device.facts.cqe_size as usize;
    let allocator = domain.and_then(|domain| domain.allocator(Resource::Cq));
    let pd = ptr::from_ref(&device.ring_pd.0).cast_mut();
    // SAFETY: By the safety requirements. Registering only reads the PD.
    let buffer = unsafe { device.ring(size, allocator, pd, IBV_ACCESS_LOCAL_WRITE) }?;
    cq::entries::<F>(buffer, slots, device.facts.cqe_size)
}

/// Whether the completions of such a CQ can have these fields.
fn can_report(model: Model, fields: u64) -> bool {
    let mut possible = IBV_WC_EX_WITH_BYTE_LEN
        | IBV_WC_EX_WITH_IMM
        | IBV_WC_EX_WITH_QP_NUM
        | IBV_WC_EX_WITH_SRC_QP
        | IBV_WC_EX_WITH_DLID_PATH_BITS;
    // A timestamp takes the place of the other two.
    possible |= match fields & u64::from(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) {
        1.. if model == Model::ConnectX => IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
        _ => IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL,
    };
    fields & !u64::from(possible) == 0
}

pub unsafe extern "C" fn create_cq_ex<F: Format>(
    context: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    #[derive(Default)]
    #[repr(C)]
    struct Response(ib_uverbs_ex_create_cq_resp, mthca_create_cq_resp);

    // SAFETY: By the verbs contract. An older program's `attr` ends after the last field that its
    // mask names.
    create(|| unsafe {
        let (device, mask) = (Device::of(context), (*attr).comp_mask);
        ensure(
            mask & !(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) == 0,
            EINVAL,
        )?;
        let slots = slots_for(device, (*attr).cqe)?;
        ensure(can_report(device.model(), (*attr).wc_flags), EOPNOTSUPP)?;
        let domain =
            (mask & IBV_CQ_INIT_ATTR_MASK_PD != 0).then(|| Domain::of((*attr).parent_domain));
        let domain = domain.transpose()?.cloned();
        ensure(
            domain.as_ref().is_none_or(|domain| domain.is_parent()),
            EINVAL,
        )?;
        let threads = domain
            .as_ref()
            .map_or(Threads::MANY, |domain| domain.threads);
        let install = match (mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0).then(|| (*attr).flags) {
            None | Some(0) => cq_ex::install::<F, true>,
            Some(IBV_CREATE_CQ_ATTR_SINGLE_THREADED) => cq_ex::install::<F, false>,
            Some(_) => return Err(EOPNOTSUPP),
        };

        let entries = new_ring::<F>(device, domain.as_deref(), slots)?;
        let records = device.records.alloc(Queue::Cq)?;
        let mut request = abi::create_cq(
            device.model(),
            entries.0.buffer(),
            &records,
            device.ring_pd.1,
        );
        let for_kernel = ibv_cq_init_attr_ex {
            cqe: slots - 1,
            channel: (*attr).channel,
            comp_vector: (*attr).comp_vector,
            wc_flags: (*attr).wc_flags,
            ..Default::default()
        };
        let (cq, mut response) = (Blank::<verbs_cq, _>::new()?, Response::default());
        let size = request.size;
        check(ibv_cmd_create_cq_ex(
            context,
            &for_kernel,
            #[cfg(cq_provider_attr)]
            ptr::null_mut(),
            cq.verbs(),
            request.as_mut_ptr(),
            size,
            (&raw mut response).cast(),
            size_of::<Response>(),
            0,
        ))?;

        install(&mut *cq.verbs().cast());
        let data = CqData {
            cq: Cq::<F>::new(entries, device.uar(), records, response.1.cqn, threads),
            current: (MaybeUninit::zeroed(), Entry::default()).into(),
            has_timestamps: for_kernel.wc_flags & u64::from(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
                != 0,
            domain,
        };
        Ok(cq.finish(data).cast())
    })
}

pub unsafe extern "C" fn create_cq<F: Format>(
    context: *mut ibv_context,
    entries: c_int,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    let mut attr = ibv_cq_init_attr_ex {
        cqe: entries as u32,
        channel,
        comp_vector: vector as u32,
        ..Default::default()
    };
    // SAFETY: By the verbs contract.
    unsafe { create_cq_ex::<F>(context, &mut attr).cast() }
}

pub unsafe extern "C" fn resize_cq<F: Format>(cq: *mut ibv_cq, entries: c_int) -> c_int {
    // SAFETY: By the verbs contract, and each size is that of the structure before it.
    verb(|| unsafe {
        let (device, data) = (Device::of((*cq).context), CqData::<F>::of(cq));
        let slots = slots_for(device, entries as u32)?;
        let allocate = || new_ring::<F>(device, data.domain.as_deref(), slots);
        data.cq.resize(slots, allocate, |ring| {
            let (mut request, mut response) =
                (abi::resize_cq(device.model(), ring), Default::default());
            let (size, room) = (request.size, size_of::<ib_uverbs_resize_cq_resp>());
            check(ibv_cmd_resize_cq(
                cq,
                slots as c_int - 1,
                request.as_mut_ptr(),
                size,
                &mut response,
                room,
            ))
        })
    })
}

pub unsafe extern "C" fn modify_cq(cq: *mut ibv_cq, attr: *mut ibv_modify_cq_attr) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe {
        ibv_cmd_modify_cq(
            cq,
            attr,
            &mut Default::default(),
            size_of::<ibv_modify_cq>(),
        )
    }
}

pub unsafe extern "C" fn destroy_cq<F: Format>(cq: *mut ibv_cq) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        check(ibv_cmd_destroy_cq(cq))?;
        object::destroy::<verbs_cq, CqData<F>>(cq.cast());
        Ok(())
    })
}

pub unsafe extern "C" fn poll_cq<F: Format>(
    cq: *mut ibv_cq,
    room: c_int,
    out: *mut ibv_wc,
) -> c_int {
    if room <= 0 {
        return 0;
    }
    // SAFETY: By the verbs contract.
    unsafe {
        CqData::<F>::of(cq)
            .cq
            .poll(slice::from_raw_parts_mut(out.cast(), room as usize))
    }
}

pub unsafe extern "C" fn req_notify_cq<F: Format>(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: By the verbs contract.
    unsafe { CqData::<F>::of(cq) }.cq.arm(solicited_only != 0);
    0
}

pub unsafe extern "C" fn cq_event<F: Format>(cq: *mut ibv_cq) {
    // SAFETY: By the verbs contract.
    unsafe { CqData::<F>::of(cq) }.cq.count_event();
}
