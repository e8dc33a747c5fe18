// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a context knows of its device, and the verbs that query it.

use crate::abi::Facts;
use crate::av::Port;
use crate::buffer::{Allocator, Buffer};
use crate::chip::Model;
use crate::error::{check, ensure, Result, EINVAL, EOPNOTSUPP};
use crate::lock::wait_for;
use crate::object::{self, verb};
use crate::records::RecordTable;
use crate::sys::*;
use crate::uar::{BlueFlame, Clock, Page, Uar};
use crate::wc::Link;
use crate::wq_numbers::WqNumbers;
use hca::wqe::UNIT;
use queue::layout::{Transport, WqLimits};
use queue::segment::MAX_WQE_UNITS;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::sync::{Arc, Mutex};

pub struct Device {
    pub facts: Facts,
    pub limits: ibv_device_attr,
    /// The most entries in an indirection table.
    pub max_table_size: u32,
    pub doorbells: Page,
    pub blueflame: Option<Arc<BlueFlame>>,
    pub clock: Option<Clock>,
    pub records: Arc<RecordTable>,
    /// The PD of an InfiniHost's CQ rings, and its number. The kernel frees it with the context.
    pub ring_pd: (ibv_pd, u32),
    /// Held from freeing a QPN or SRQN until no CQ knows it, and while a new one is taken.
    pub numbers: Mutex<WqNumbers>,
    /// The ports as last queried, which spares each address handle a system call.
    pub ports: Mutex<BTreeMap<u8, Port>>,
}

pub fn verbs_context(context: *mut ibv_context) -> *mut verbs_context {
    context
        .wrapping_byte_sub(offset_of!(verbs_context, context))
        .cast()
}

impl Device {
    /// # Safety
    ///
    /// `context` is one of ours, and stays open during `'a`.
    pub unsafe fn of<'a>(context: *mut ibv_context) -> &'a Self {
        // SAFETY: By the safety requirements.
        unsafe { object::data(verbs_context(context)) }
    }

    pub fn model(&self) -> Model {
        self.facts.model
    }

    pub fn wq_limits(&self) -> WqLimits {
        WqLimits {
            max_wr: self.limits.max_qp_wr as u32,
            max_sge: self.limits.max_sge as u32,
            max_wqe_size: (MAX_WQE_UNITS * UNIT) as u32,
        }
    }

    pub fn link(&self, transport: Transport, is_ethernet: bool) -> Link {
        let capability = match (transport, is_ethernet) {
            (Transport::Ud, false) => IBV_DEVICE_UD_IP_CSUM,
            (Transport::RawPacket, true) => IBV_DEVICE_RAW_IP_CSUM,
            _ => 0,
        };
        Link::new(is_ethernet, self.limits.device_cap_flags & capability != 0)
    }

    /// # Safety
    ///
    /// The result goes into an object of this context.
    pub unsafe fn uar(&self) -> Uar {
        // SAFETY: The page stays until the context closes, after which its objects are not used.
        unsafe { self.doorbells.as_uar() }
    }

    /// Allocates a ring of `size` bytes, in the form that the kernel takes.
    ///
    /// # Safety
    ///
    /// `pd` is a PD of this context. The result goes into an object that keeps `allocator` valid.
    pub unsafe fn ring(
        &self,
        size: usize,
        allocator: Option<Allocator>,
        pd: *mut ibv_pd,
        access: u32,
    ) -> Result<Buffer> {
        // SAFETY: By the safety requirements.
        unsafe {
            let mut buffer = Buffer::allocated(size, allocator)?;
            if self.model().registers_rings() {
                buffer.register(pd, 0, access)?;
            }
            Ok(buffer)
        }
    }
}

#[derive(Default)]
#[repr(C)]
pub struct DeviceResponse {
    core: ib_uverbs_ex_query_device_resp,
    pub mlx4: mlx4_uverbs_ex_query_device_resp,
}

/// Fills the first `size` bytes of `attr`.
pub unsafe fn ask_kernel(
    context: *mut ibv_context,
    model: Model,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
    size: usize,
) -> Result<DeviceResponse> {
    let mut response = DeviceResponse::default();
    let mut room = match model {
        Model::ConnectX => size_of_val(&response),
        _ => size_of_val(&response.core),
    };
    let place = (&raw mut response).cast();
    // SAFETY: By the verbs contract, and `place` has that much room.
    check(unsafe { ibv_cmd_query_device_any(context, input, attr, size, place, &mut room) })?;
    Ok(response)
}

pub unsafe extern "C" fn query_device(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    verb(|| {
        // SAFETY: By the verbs contract. The query has checked that `size` covers `orig_attr`.
        let (device, version, attr) = unsafe {
            let device = Device::of(context);
            let response = ask_kernel(context, device.model(), input, attr, size)?;
            if size >= offset_of!(ibv_device_attr_ex, rss_caps) + size_of::<ibv_rss_caps>() {
                let (caps, own) = (&mut (*attr).rss_caps, response.mlx4.rss_caps);
                caps.rx_hash_fields_mask = own.rx_hash_fields_mask;
                caps.rx_hash_function = own.rx_hash_function;
            }
            (device, response.core.base.fw_ver, &mut (*attr).orig_attr)
        };
        let [major, minor, patch] = [32, 16, 0].map(|shift| (version >> shift) as u16);
        // As each stock library prints it.
        let digits = if device.model() == Model::ConnectX {
            3
        } else {
            1
        };
        let text = format!("{major}.{minor}.{patch:0digits$}\0");
        for (place, byte) in attr.fw_ver.iter_mut().zip(text.bytes()) {
            *place = byte as c_char;
        }
        attr.device_cap_flags &= !IBV_DEVICE_SRQ_RESIZE;
        if device.facts.srqs_grow {
            attr.device_cap_flags |= IBV_DEVICE_SRQ_RESIZE;
        }
        Ok(())
    })
}

/// Decodes the width and the speed, which are as PortInfo has them.
fn describe(attr: &ibv_port_attr) -> Port {
    let lanes = match attr.active_width {
        1 => 1,
        4 => 8,
        8 => 12,
        _ => 4,
    };
    let lane = match attr.active_speed {
        1 => 2_500,
        2 => 5_000,
        4 | 8 => 10_000,
        _ => 14_000,
    };
    Port {
        gids: attr.gid_tbl_len as u32,
        mbps: lanes * lane,
        is_ethernet: u32::from(attr.link_layer) == IBV_LINK_LAYER_ETHERNET,
    }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    number: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    verb(|| {
        let mut request = ibv_query_port::default();
        // SAFETY: By the verbs contract.
        let (device, attr) = unsafe {
            check(ibv_cmd_query_port(
                context,
                number,
                attr,
                &mut request,
                size_of::<ibv_query_port>(),
            ))?;
            (Device::of(context), &*attr)
        };
        // A link that is down has no rate worth keeping.
        if attr.state != IBV_PORT_DOWN {
            wait_for(&device.ports).insert(number, describe(attr));
        }
        Ok(())
    })
}

pub unsafe extern "C" fn async_event(context: *mut ibv_context, event: *mut ibv_async_event) {
    // SAFETY: By the verbs contract.
    let (device, kind) = unsafe { (Device::of(context), (*event).event_type) };
    if matches!(kind, IBV_EVENT_PORT_ACTIVE | IBV_EVENT_PORT_ERR) {
        wait_for(&device.ports).clear();
    }
}

/// What address vectors need to know of port `number`.
pub unsafe fn port(context: *mut ibv_context, number: u8) -> Result<Port> {
    // SAFETY: By the verbs contract.
    let device = unsafe { Device::of(context) };
    if let Some(port) = wait_for(&device.ports).get(&number) {
        return Ok(*port);
    }
    let mut attr = ibv_port_attr::default();
    // SAFETY: By the verbs contract.
    check(unsafe { query_port(context, number, &mut attr) })?;
    Ok(describe(&attr))
}

pub unsafe extern "C" fn query_rt_values(
    context: *mut ibv_context,
    values: *mut ibv_values_ex,
) -> c_int {
    verb(|| {
        // SAFETY: By the verbs contract.
        let (device, values) = unsafe { (Device::of(context), &mut *values) };
        ensure(values.comp_mask & !IBV_VALUES_MASK_RAW_CLOCK == 0, EINVAL)?;
        if std::mem::take(&mut values.comp_mask) != 0 {
            let ticks = device.clock.as_ref().ok_or(EOPNOTSUPP)?.read();
            (values.raw_clock.tv_sec, values.raw_clock.tv_nsec) = (0, ticks as i64);
            values.comp_mask = IBV_VALUES_MASK_RAW_CLOCK;
        }
        Ok(())
    })
}
