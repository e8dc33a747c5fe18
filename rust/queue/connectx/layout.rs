// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The layout of a ConnectX QP.

use super::{ConnectX, LSO_ROOM};
use crate::{
    inline,
    layout::{log2, QpFormat, QpLayout, QpParams, Transport, WqLayout, WqLimits, WqParams},
    Error, Result,
};
use hca::{
    connectx::{ControlSegment, MaskedAtomicSegment, PREFETCH_SIZE},
    wqe::{DatagramSegment, RemoteSegment, UNIT},
};

const MIN_LOG_SEND_STRIDE: u8 = log2(PREFETCH_SIZE as u32);

/// The most slots of a send queue that stay unused.
pub const MAX_SPARE_SENDS: u32 = spare_sends(MIN_LOG_SEND_STRIDE);

/// The room for the packet headers of QP0 and QP1 as inline data, and for their CRC.
const PACKET_ROOM: usize = 96 + UNIT;

/// The slots that stay unused, because the adapter reads up to 2 KiB past the last WQE.
const fn spare_sends(log_stride: u8) -> u32 {
    (2048 >> log_stride) + 1
}

fn receive_queue(limits: &WqLimits, params: &QpParams) -> WqLayout {
    if !params.has_rq {
        return WqLayout::default();
    }
    let slots = params.receive.max_wr.next_power_of_two();
    let sges = params.receive.max_sge.next_power_of_two();
    WqLayout {
        offset: 0,
        slots,
        log_stride: log2(sges * UNIT as u32),
        capacity: slots.min(limits.max_wr),
        max_sge: sges.min(limits.max_sge),
    }
}

/// Puts the queue with the larger stride first, so that both are aligned.
fn arrange(mut send: WqLayout, mut receive: WqLayout) -> QpLayout {
    if receive.log_stride > send.log_stride {
        send.offset = receive.size();
    } else {
        receive.offset = send.size();
    }
    QpLayout {
        send,
        receive,
        size: send.size() + receive.size(),
        ..QpLayout::default()
    }
}

/// The layout of a QP of libmlx4, which chooses the size and stride of the send queue itself.
pub fn of_library(
    limits: &WqLimits,
    params: &QpParams,
    log_slots: u8,
    log_stride: u8,
) -> Result<QpLayout> {
    let strides = MIN_LOG_SEND_STRIDE..=log2(limits.max_wqe_size.next_power_of_two());
    if !strides.contains(&log_stride)
        || log_slots > log2(limits.max_wr + MAX_SPARE_SENDS)
        || params.has_rq && (params.receive.max_wr == 0 || params.receive.max_sge == 0)
    {
        return Err(Error::Invalid);
    }
    let send = WqLayout {
        offset: 0,
        slots: 1 << log_slots,
        log_stride,
        capacity: params.send.max_wr,
        max_sge: params.send.max_sge,
    };
    // The library takes the size of its receive ring from the capacity that it is told.
    let mut receive = receive_queue(limits, params);
    receive.capacity = receive.slots;
    Ok(QpLayout {
        max_inline: params.max_inline,
        ..arrange(send, receive)
    })
}

/// The layout of a QP that never sends, which still has a send queue of one block.
///
/// It is a receive work queue if it has `receive`, and otherwise spreads frames over such queues.
pub fn without_sends(limits: &WqLimits, receive: Option<WqParams>) -> Result<QpLayout> {
    let params = QpParams {
        transport: Transport::RawPacket,
        send: WqParams::default(),
        receive: receive.unwrap_or_default(),
        max_inline: 0,
        has_rq: receive.is_some(),
        lso: false,
    };
    if params.receive.max_wr > limits.max_wr || params.receive.max_sge > limits.max_sge {
        return Err(Error::Invalid);
    }
    Ok(QpLayout {
        no_prefetch: true,
        ..of_library(limits, &params, 0, MIN_LOG_SEND_STRIDE)?
    })
}

/// Lays out a QP of our own provider, which has inline data. Asking for its limits gives it again.
pub fn for_provider(limits: &WqLimits, params: &QpParams) -> Result<QpLayout> {
    // An atomic, a bind and an invalidation all fit the smallest slot.
    let header = ControlSegment::SIZE as u32
        + match params.transport {
            Transport::Ud => DatagramSegment::SIZE as u32,
            Transport::RawPacket => 0,
            _ => RemoteSegment::SIZE as u32,
        };
    let room = |log_stride: u8| {
        let end = limits.max_wqe_size.min(1 << log_stride);
        let sges = end.saturating_sub(header) / UNIT as u32;
        (log_stride, sges, inline::capacity_in_blocks(header, end))
    };
    let (log_stride, max_sge, max_inline) = (MIN_LOG_SEND_STRIDE
        ..=log2(limits.max_wqe_size.next_power_of_two()))
        .map(room)
        .find(|&(_, sges, bytes)| sges >= params.send.max_sge.max(1) && bytes >= params.max_inline)
        .ok_or(Error::Invalid)?;
    let spare = spare_sends(log_stride);
    let slots = (params.send.max_wr + spare).next_power_of_two();
    let send = WqLayout {
        offset: 0,
        slots,
        log_stride,
        capacity: limits.max_wr.min(slots - spare),
        max_sge: limits.max_sge.min(max_sge),
    };
    Ok(QpLayout {
        max_inline,
        ..arrange(send, receive_queue(limits, params))
    })
}

impl QpFormat for ConnectX {
    fn qp_layout(limits: &WqLimits, params: &QpParams) -> Result<QpLayout> {
        let segments = match params.transport {
            Transport::Rc => RemoteSegment::SIZE + MaskedAtomicSegment::SIZE,
            Transport::Uc => RemoteSegment::SIZE,
            Transport::Ud if params.lso => DatagramSegment::SIZE + LSO_ROOM,
            Transport::Ud => DatagramSegment::SIZE,
            Transport::Smi | Transport::Gsi => PACKET_ROOM,
            Transport::XrcInitiator | Transport::XrcTarget => 0,
            Transport::RawPacket => return Err(Error::Unsupported),
        };
        let overhead = (ControlSegment::SIZE + segments) as u32;
        // The headers and the CRC of a ready-made packet count as two entries.
        let max_sge = limits
            .max_sge
            .saturating_sub(2 * u32::from(params.transport.is_special()));
        let size = overhead + params.send.max_sge.max(1) * UNIT as u32;
        if size > limits.max_wqe_size || params.send.max_sge > max_sge {
            return Err(Error::Invalid);
        }
        let log_stride = log2(size.next_power_of_two()).max(MIN_LOG_SEND_STRIDE);
        let spare = spare_sends(log_stride);
        let slots = (params.send.max_wr + spare).next_power_of_two();
        let room = limits.max_wqe_size.min(1 << log_stride) - overhead;
        let send = WqLayout {
            offset: 0,
            slots,
            log_stride,
            capacity: slots - spare,
            max_sge: max_sge.min(room / UNIT as u32),
        };
        Ok(arrange(send, receive_queue(limits, params)))
    }
}
