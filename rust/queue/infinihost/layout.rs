// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The layout of an InfiniHost QP.

use crate::{
    layout::{log2, QpLayout, QpParams, Transport, WqLayout, WqLimits, HEADER_STRIDE},
    Error, Result,
};
use hca::{
    infinihost::{NextSegment, LINK_SHIFT},
    wqe::{AtomicSegment, BindSegment, DatagramSegment, InlineSegment, RemoteSegment, UNIT},
};

/// Lays a QP out as libmthca does. `slots_for` gives the slots for a number of requests.
pub fn of_library(
    limits: &WqLimits,
    params: &QpParams,
    slots_for: impl Fn(u32) -> u32,
) -> Result<QpLayout> {
    let (unit, header) = (UNIT as u32, NextSegment::SIZE as u32);
    let (overhead, least) = match params.transport {
        Transport::Rc => (
            RemoteSegment::SIZE,
            RemoteSegment::SIZE + AtomicSegment::SIZE + UNIT,
        ),
        Transport::Uc => (RemoteSegment::SIZE, BindSegment::SIZE),
        Transport::Ud => (DatagramSegment::SIZE, BindSegment::SIZE),
        // One data segment for the packet headers, and one for the CRC.
        Transport::Smi | Transport::Gsi => (2 * UNIT, BindSegment::SIZE),
        Transport::XrcInitiator | Transport::XrcTarget | Transport::RawPacket => {
            return Err(Error::Unsupported)
        }
    };
    let (overhead, inline_header) = (overhead as u32, InlineSegment::SIZE as u32);
    let inline = (params.max_inline + inline_header).next_multiple_of(unit);
    let gather = inline.max(params.send.max_sge * unit);

    // Returns a queue for WQEs of `size` bytes, and the room for data segments in each.
    let queue = |requests, size: u32, overhead: u32| {
        let log_stride = log2(size.next_power_of_two().max(1 << LINK_SHIFT));
        let room = limits
            .max_wqe_size
            .min(1 << log_stride)
            .saturating_sub(overhead);
        let slots = slots_for(requests);
        let layout = WqLayout {
            offset: 0,
            slots,
            log_stride,
            capacity: slots,
            max_sge: limits.max_sge.min(room / unit),
        };
        (size <= limits.max_wqe_size)
            .then_some((layout, room))
            .ok_or(Error::Invalid)
    };
    let receive_size = header + params.receive.max_sge * unit;
    let (receive, _) = queue(params.receive.max_wr, receive_size, header)?;
    let send_size = header + (overhead + gather).max(least as u32);
    let (mut send, room) = queue(params.send.max_wr, send_size, header + overhead)?;
    send.offset = receive.size().next_multiple_of(1 << send.log_stride);
    Ok(QpLayout {
        send,
        receive,
        size: send.offset + send.size(),
        max_inline: room.saturating_sub(inline_header),
        ..QpLayout::default()
    })
}

/// Lays out a QP of our own provider, which has inline data. Asking for its limits gives it again.
pub fn for_provider(limits: &WqLimits, params: &QpParams) -> Result<QpLayout> {
    // A WQE is linked from the slot before it, which must not be the same slot.
    let mut layout = of_library(limits, params, |requests| match requests {
        0 => 0,
        _ => requests.max(2).next_power_of_two(),
    })?;

    layout.send.capacity = layout.send.capacity.min(limits.max_wr);
    layout.receive.capacity = layout.receive.capacity.min(limits.max_wr);
    Ok(layout)
}

/// Lays out a kernel QP.
pub(crate) fn own(limits: &WqLimits, params: &QpParams) -> Result<QpLayout> {
    let mut layout = for_provider(limits, params)?;
    layout.max_inline = 0;
    if params.transport.is_special() {
        let start = layout.size.next_multiple_of(HEADER_STRIDE);
        layout.packet_headers = Some(start);
        layout.size = start + layout.send.slots * HEADER_STRIDE;
    }
    // The context names the rings by a region, so even a QP without any needs memory.
    layout.size = layout.size.max(1);
    Ok(layout)
}
