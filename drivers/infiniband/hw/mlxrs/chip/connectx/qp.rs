// SPDX-License-Identifier: GPL-2.0

//! The layout and context of a ConnectX QP.

use super::{
    ConnectX,
    RingMap,
    LOG_UARS_PER_PAGE, //
};
use crate::{
    ah,
    firmware::Command,
    hardware::Hardware,
    log2,
    qp::{
        Geometry,
        Paths,
        QueuePairs,
        Shape,
        Transition,
        Transport,
        Wanted,
        LARGE_SEND_ROOM, //
    }, //
};
use hca::{
    command::{
        modifier::RESET_FROM_ANY_STATE,
        Opcode, //
    },
    connectx::{
        ControlSegment,
        MaskedAtomicSegment,
        Path,
        QpContext,
        DEFAULT_SCHEDULE_QUEUE,
        PREFETCH_SIZE,
        QP0_SCHEDULE_QUEUE, //
    },
    qp::{
        QpContext as SharedContext,
        QpMailbox, //
    },
    wqe::{
        DatagramSegment,
        RemoteSegment,
        UNIT, //
    }, //
};
use kernel::prelude::*;
use rdma::{
    ah::AhAttr,
    port::Mtu,
    qp::{
        AltPath,
        QpFlag,
        QpState, //
    }, //
};

pub(super) const MIN_LOG_SEND_STRIDE: u8 = log2(PREFETCH_SIZE as u32);
pub(super) const MAX_SPARE_SENDS: u32 = spare_sends(MIN_LOG_SEND_STRIDE);

/// The room for the packet headers of QP0 and QP1 as inline data, and for their CRC.
const SPECIAL_ROOM: usize = 96 + UNIT;

/// The PCI revision of the first silicon, whose large sends are broken.
const REVISION_A0: u8 = 0xa0;

/// Selects no traffic counter.
const NO_COUNTER: u8 = 0xff;

/// The slots that stay unused, as the adapter reads up to 2 KiB past the last request.
const fn spare_sends(log_stride: u8) -> u32 {
    (2048 >> log_stride) + 1
}

/// Lays out a receive queue whose slots have at least `min_stride` bytes.
pub(super) fn receive_queue(hardware: &Hardware<ConnectX>, wanted: &Wanted) -> Geometry {
    if !wanted.own_receives {
        return Geometry::default();
    }
    let slots = wanted.cap.max_recv_wr.next_power_of_two();
    let sges = wanted.cap.max_recv_sge.next_power_of_two();
    Geometry {
        offset: 0,
        slots,
        log_stride: log2(sges * UNIT as u32),
        capacity: slots.min(hardware.limits().max_wr),
        max_sge: sges.min(hardware.limits().max_sge),
    }
}

/// Puts the queue with the larger stride first, so that both are aligned.
pub(super) fn arrange(mut send: Geometry, mut receive: Geometry) -> Shape {
    if receive.log_stride > send.log_stride {
        send.offset = receive.size();
    } else {
        receive.offset = send.size();
    }
    Shape {
        send,
        receive,
        size: send.size() + receive.size(),
        ..Shape::default()
    }
}

fn schedule(path: Path, queue: u8, port: u8) -> Path {
    path.with_schedule_queue(queue).with_second_port(port == 2)
}

fn encode_path(hardware: &Hardware<ConnectX>, attr: &AhAttr, port: u8) -> Result<Path> {
    let path = Path::zeroed().with_address(ah::encode(hardware, attr)?);
    Ok(schedule(path, DEFAULT_SCHEDULE_QUEUE, port).with_service_level(attr.sl))
}

fn decode_path(hardware: &Hardware<ConnectX>, path: &Path) -> AltPath {
    let port = 1 + u8::from(path.second_port());
    AltPath {
        path: ah::decode(hardware, &path.address(), port, path.service_level()),
        pkey_index: path.pkey_index().into(),
        timeout: path.ack_timeout(),
    }
}

/// The MTU and the logarithm of the largest message, if the transition sets them.
fn message_limits(hardware: &Hardware<ConnectX>, transition: &Transition<'_>) -> Option<(Mtu, u8)> {
    let setup = transition.setup;
    Some(match setup.transport {
        Transport::Smi | Transport::Gsi => (Mtu::Bytes4096, 11),
        Transport::Ud if setup.flags.contains(QpFlag::IpoibUdLso) => {
            (Mtu::Bytes4096, hardware.about.caps.log_max_lso_size())
        }
        Transport::Ud => (Mtu::Bytes4096, 13),
        Transport::Rc | Transport::Uc | Transport::XrcInitiator | Transport::XrcTarget => (
            transition.change.path_mtu?,
            log2(hardware.limits().max_message),
        ),
    })
}

impl QueuePairs for ConnectX {
    const EXTENDED: bool = true;
    const LOG_ACK_REQUEST_FREQUENCY: u8 = 8;
    /// The adapter keeps 512 bytes of a read request while it waits for the data.
    const MAX_READ_SGE: u32 = ((512 - ControlSegment::SIZE - RemoteSegment::SIZE) / UNIT) as u32;

    fn has_checksum_offload(hardware: &Hardware<Self>) -> bool {
        hardware.about.caps.ipoib_checksum()
    }

    fn has_large_sends(hardware: &Hardware<Self>) -> bool {
        let caps = &hardware.about.caps;
        caps.log_max_lso_size() != 0
            && caps.big_lso_headers()
            && hardware.function().revision_id() != REVISION_A0
    }

    fn kernel_shape(hardware: &Hardware<Self>, wanted: &Wanted) -> Result<Shape> {
        let limits = hardware.limits();
        let overhead = ControlSegment::SIZE
            + match wanted.transport {
                Transport::Rc => RemoteSegment::SIZE + MaskedAtomicSegment::SIZE,
                Transport::Uc => RemoteSegment::SIZE,
                Transport::Ud if wanted.large_sends => DatagramSegment::SIZE + LARGE_SEND_ROOM,
                Transport::Ud => DatagramSegment::SIZE,
                Transport::Smi | Transport::Gsi => SPECIAL_ROOM,
                Transport::XrcInitiator | Transport::XrcTarget => 0,
            };
        // The headers and the CRC of a ready-made packet count as two entries.
        let max_sge = limits
            .max_sge
            .saturating_sub(2 * u32::from(wanted.transport.is_special()));
        let size = overhead as u32 + wanted.cap.max_send_sge.max(1) * UNIT as u32;
        if size > limits.max_wqe_size || wanted.cap.max_send_sge > max_sge {
            return Err(EINVAL);
        }

        let log_stride = log2(size.next_power_of_two()).max(MIN_LOG_SEND_STRIDE);
        let spare = spare_sends(log_stride);
        let slots = (wanted.cap.max_send_wr + spare).next_power_of_two();
        let room = limits.max_wqe_size.min(1 << log_stride) - overhead as u32;
        let send = Geometry {
            offset: 0,
            slots,
            log_stride,
            capacity: slots - spare,
            max_sge: max_sge.min(room / UNIT as u32),
        };
        Ok(arrange(send, receive_queue(hardware, wanted)))
    }

    fn reset_command(qpn: u32) -> Command {
        Command::on(Opcode::TO_RST_QP, qpn).with_modifier(RESET_FROM_ANY_STATE)
    }

    fn amend_transition(
        hardware: &Hardware<Self>,
        mailbox: QpMailbox,
        map: &RingMap,
        transition: &Transition<'_>,
    ) -> Result<QpMailbox> {
        let (setup, change, port) = (transition.setup, transition.change, transition.port);
        let shape = &setup.shape;
        let leaves_reset = transition.is(QpState::Reset, QpState::Init);
        let gets_ready = transition.is(QpState::Init, QpState::Rtr);

        let mut shared = transition
            .with_ring_sizes(mailbox.context())
            .with_uar(setup.doorbells.uar << LOG_UARS_PER_PAGE)
            .with_reserved_lkey(leaves_reset && !setup.is_user);
        if let Some((mtu, log_max_message)) = message_limits(hardware, transition) {
            shared = shared
                .with_mtu(mtu as u8)
                .with_log_max_message(log_max_message);
        }

        // The port is part of the schedule queue, which comes with a path or else by itself.
        let moves_port = change.port.is_some() && transition.is(QpState::Sqd, QpState::Sqd);
        let path = match (&change.path, setup.transport) {
            (Some(attr), _) => encode_path(hardware, attr, port)?,
            (None, Transport::Smi) if gets_ready => {
                schedule(Path::zeroed(), QP0_SCHEDULE_QUEUE, port)
            }
            (None, Transport::Gsi | Transport::Ud) if gets_ready => {
                schedule(Path::zeroed(), DEFAULT_SCHEDULE_QUEUE, port)
            }
            (None, _) if moves_port => schedule(Path::zeroed(), 0, port),
            (None, _) => Path::zeroed(),
        };
        let path = path
            .with_pkey_index(change.pkey_index.unwrap_or(0).try_into()?)
            .with_counter_index(if gets_ready { NO_COUNTER } else { 0 })
            .with_ack_timeout(change.timeout.unwrap_or(0));

        let mut context = QpContext::zeroed()
            .with_shared(shared)
            .with_pd(setup.pd)
            .with_primary_path(path)
            .with_rnr_retry(change.rnr_retry.unwrap_or(0))
            .with_fast_registration(!setup.is_user);
        if let Some(alternate) = &change.alt_path {
            let path = encode_path(hardware, &alternate.path, alternate.path.port)?
                .with_pkey_index(alternate.pkey_index.try_into()?)
                .with_ack_timeout(alternate.timeout);
            context = context.with_alternate_path(path);
        }
        if leaves_reset {
            let has_record = shape.receive.slots != 0;
            context = context
                .with_no_prefetch(shape.no_prefetch)
                .with_xrcd(setup.xrcd)
                .with_record(if has_record {
                    setup.doorbells.records[0]
                } else {
                    0
                })
                .with_pages(map.pages());
        }

        let optional = mailbox
            .optional()
            .with_schedule_queue(change.path.is_some() || moves_port);
        Ok(mailbox
            .with_optional(optional)
            .with_context(context.shared()))
    }

    fn paths(hardware: &Hardware<Self>, context: &SharedContext) -> Paths {
        let context = QpContext::zeroed().with_shared(*context);
        Paths {
            primary: decode_path(hardware, &context.primary_path()),
            alternate: decode_path(hardware, &context.alternate_path()),
            rnr_retry: context.rnr_retry(),
        }
    }
}
