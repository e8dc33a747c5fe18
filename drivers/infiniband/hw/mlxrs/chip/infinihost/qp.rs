// SPDX-License-Identifier: GPL-2.0

//! The layout and context of an InfiniHost QP.

use super::{
    Generation,
    Hca,
    InfiniHost, //
};
use crate::{
    ah,
    firmware::Command,
    icm::Kind,
    log2,
    mr::Region,
    qp::{
        Geometry,
        Paths,
        QueuePairs,
        Shape,
        Transition,
        Transport,
        Wanted, //
    }, //
};
use hca::{
    command::{
        modifier::{
            NO_OUTPUT,
            RESET_FROM_ANY_STATE, //
        },
        Opcode, //
    },
    infinihost::{
        NextSegment,
        Path,
        QpContext,
        LINK_SHIFT, //
    },
    qp::{
        QpContext as SharedContext,
        QpMailbox, //
    },
    wqe::{
        AtomicSegment,
        BindSegment,
        DatagramSegment,
        InlineSegment,
        RemoteSegment,
        UNIT, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    ah::AhAttr,
    port::Mtu,
    qp::{
        AltPath,
        QpState, //
    }, //
};

/// The room for the packet headers of one request of QP0 or QP1. They follow the send queue.
pub(super) const HEADER_STRIDE: u32 = 128;

/// Allows 2^9 packets in flight.
const FLIGHT_LIMIT: u8 = 9;

/// Kernel and user RC QPs are scheduled apart, so that neither starves the other.
const KERNEL_SCHEDULE_QUEUE: u8 = 1;
const USER_SCHEDULE_QUEUE: u8 = 2;

/// Lays a QP out as the library does, with `slots_for` giving the slots for a number of requests.
pub(super) fn shape<G: Generation>(
    hardware: &Hca<G>,
    wanted: &Wanted,
    slots_for: impl Fn(u32) -> u32,
) -> Result<Shape> {
    let (limits, cap) = (hardware.limits(), &wanted.cap);
    let (unit, header) = (UNIT as u32, NextSegment::SIZE as u32);
    let (overhead, least) = match wanted.transport {
        Transport::Rc => (
            RemoteSegment::SIZE,
            RemoteSegment::SIZE + AtomicSegment::SIZE + UNIT,
        ),
        Transport::Uc => (RemoteSegment::SIZE, BindSegment::SIZE),
        Transport::Ud => (DatagramSegment::SIZE, BindSegment::SIZE),
        // An entry for the headers, and one for the CRC.
        Transport::Smi | Transport::Gsi => (2 * UNIT, BindSegment::SIZE),
        Transport::XrcInitiator | Transport::XrcTarget => return Err(EOPNOTSUPP),
    };
    let overhead = overhead as u32;

    let inline_header = InlineSegment::SIZE as u32;
    let gather =
        (cap.max_send_sge * unit).max((cap.max_inline_data + inline_header).next_multiple_of(unit));
    let queue = |requests, size: u32, overhead: u32| {
        let log_stride = log2(size.next_power_of_two().max(1 << LINK_SHIFT));
        let room = limits
            .max_wqe_size
            .min(1 << log_stride)
            .saturating_sub(overhead);
        let slots = slots_for(requests);
        let geometry = Geometry {
            offset: 0,
            slots,
            log_stride,
            capacity: slots,
            max_sge: limits.max_sge.min(room / unit),
        };
        (size <= limits.max_wqe_size)
            .then_some((geometry, room))
            .ok_or(EINVAL)
    };
    let (receive, _) = queue(cap.max_recv_wr, header + cap.max_recv_sge * unit, header)?;
    let send_size = header + (overhead + gather).max(least as u32);
    let (mut send, room) = queue(cap.max_send_wr, send_size, header + overhead)?;

    send.offset = receive.size().next_multiple_of(1 << send.log_stride);
    Ok(Shape {
        send,
        receive,
        size: send.offset + send.size(),
        max_inline: room.saturating_sub(inline_header),
        ..Shape::default()
    })
}

fn encode_path<G: Generation>(hardware: &Hca<G>, attr: Option<&AhAttr>, port: u8) -> Result<Path> {
    let address = match attr {
        Some(attr) => ah::encode(hardware, attr)?.with_service_level(attr.sl),
        None => Default::default(),
    };
    Ok(Path::zeroed().with_address(address.with_port(port)))
}

fn decode_path<G: Generation>(hardware: &Hca<G>, path: &Path) -> AltPath {
    let address = path.address();
    AltPath {
        path: ah::decode(hardware, &address, address.port(), address.service_level()),
        pkey_index: path.pkey_index().into(),
        timeout: path.ack_timeout(),
    }
}

impl<G: Generation> QueuePairs for InfiniHost<G> {
    const EXTENDED: bool = false;
    const LOG_ACK_REQUEST_FREQUENCY: u8 = 10;
    const MAX_READ_SGE: u32 = u32::MAX;

    fn has_checksum_offload(hardware: &Hca<G>) -> bool {
        G::MEM_FREE && hardware.about.caps.ipoib_checksum()
    }

    fn has_large_sends(_hardware: &Hca<G>) -> bool {
        false
    }

    fn kernel_shape(hardware: &Hca<G>, wanted: &Wanted) -> Result<Shape> {
        // A request is linked from the slot before it, which must be another one.
        let mut shape = shape(hardware, wanted, |requests| match requests {
            0 => 0,
            _ => requests.max(2).next_power_of_two(),
        })?;
        shape.max_inline = 0;
        shape.send.capacity = shape.send.capacity.min(hardware.limits().max_wr);
        shape.receive.capacity = shape.receive.capacity.min(hardware.limits().max_wr);
        if wanted.transport.is_special() {
            shape.size =
                shape.size.next_multiple_of(HEADER_STRIDE) + shape.send.slots * HEADER_STRIDE;
        }
        // Even a QP without queues needs a region.
        shape.size = shape.size.max(1);
        Ok(shape)
    }

    fn reset_command(qpn: u32) -> Command {
        Command::on(Opcode::TO_RST_QP, qpn).with_modifier(RESET_FROM_ANY_STATE | NO_OUTPUT)
    }

    fn amend_transition(
        hardware: &Hca<G>,
        mailbox: QpMailbox,
        map: &Arc<Region>,
        transition: &Transition<'_>,
    ) -> Result<QpMailbox> {
        let (setup, change) = (transition.setup, transition.change);
        let mut shared = mailbox.context().with_uar(setup.doorbells.uar);
        if G::MEM_FREE {
            shared = transition.with_ring_sizes(shared);
        }
        if !setup.transport.is_connected() {
            shared = shared
                .with_mtu(Mtu::Bytes2048 as u8)
                .with_log_max_message(11);
        } else if let Some(mtu) = change.path_mtu {
            if mtu > Mtu::Bytes2048 {
                return Err(EINVAL);
            }
            shared = shared.with_mtu(mtu as u8).with_log_max_message(31);
        }

        let rnr_retry = change.rnr_retry.unwrap_or(0);
        let names_port = setup.transport.is_special() || change.port.is_some();
        let path = encode_path(
            hardware,
            change.path.as_ref(),
            if names_port { transition.port } else { 0 },
        )?
        .with_pkey_index(change.pkey_index.unwrap_or(0).try_into()?)
        .with_ack_timeout(change.timeout.unwrap_or(0));
        let alternate = match &change.alt_path {
            Some(alternate) => encode_path(hardware, Some(&alternate.path), alternate.path.port)?
                .with_pkey_index(alternate.pkey_index.try_into()?)
                .with_ack_timeout(alternate.timeout),
            None => Path::zeroed(),
        };

        let responder = &hardware.about.plan[Kind::Responder];
        let responder = responder.base + responder.offset(hardware.limits().qp_index(setup.qpn));
        let initiates = change.max_rd_atomic.is_some_and(|depth| depth != 0);
        let mut context = QpContext::zeroed()
            .with_shared(shared)
            .with_descriptor_events(true)
            .with_primary_path(path.with_rnr_retry(rnr_retry))
            .with_alternate_path(alternate.with_rnr_retry(rnr_retry))
            .with_pd(setup.pd)
            .with_wqe_key(map.key)
            .with_flight_limit(FLIGHT_LIMIT)
            .with_may_write(true)
            .with_may_read(initiates)
            .with_may_use_atomics(initiates)
            .with_signal_all_sends(setup.signal_all)
            .with_signal_all_receives(true)
            // CAST: INIT_HCA has given the upper half.
            .with_responder_address(responder as u32);
        if G::MEM_FREE {
            let [receive_record, send_record] = setup.doorbells.records;
            context = context
                .with_sq_start(setup.shape.send.offset)
                .with_sq_record(send_record.try_into()?)
                .with_rq_record(receive_record.try_into()?);
        }

        let schedules =
            setup.transport == Transport::Rc && transition.is(QpState::Init, QpState::Rtr);
        if schedules {
            let queue = if setup.is_user {
                USER_SCHEDULE_QUEUE
            } else {
                KERNEL_SCHEDULE_QUEUE
            };
            context = match G::MEM_FREE {
                true => context.with_arbel_schedule_queue(queue),
                false => context.with_tavor_schedule_queue(queue),
            };
        }

        let optional = mailbox
            .optional()
            .with_schedule_queue(schedules)
            .with_primary_rnr_retry(change.rnr_retry.is_some())
            .with_port(change.port.is_some());
        Ok(mailbox
            .with_optional(optional)
            .with_context(context.shared()))
    }

    fn paths(hardware: &Hca<G>, context: &SharedContext) -> Paths {
        let context = QpContext::zeroed().with_shared(*context);
        Paths {
            primary: decode_path(hardware, &context.primary_path()),
            alternate: decode_path(hardware, &context.alternate_path()),
            rnr_retry: context.primary_path().rnr_retry(),
        }
    }
}
