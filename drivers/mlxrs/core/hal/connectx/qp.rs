// SPDX-License-Identifier: GPL-2.0

//! The QP context of a ConnectX.

use super::{
    ring_pages,
    ConnectX,
    LOG_PAGES_PER_HOST_PAGE,
    NO_COUNTER, //
};
use crate::{
    caps::Caps,
    qp::transition::{
        FullPath,
        Path,
        Paths,
        QpHal,
        RoceRoute,
        Transition, //
    }, //
};
use hca::{
    command::modifier::RESET_FROM_ANY_STATE,
    connectx::{
        self as wire,
        DEFAULT_SCHEDULE_QUEUE,
        QP0_SCHEDULE_QUEUE, //
    },
    qp::{
        QpContext,
        QpMailbox,
        QpState, //
    }, //
};
use queue::{
    connectx::roce::FIRST_UDP_SOURCE_PORT,
    layout::{
        log2,
        Transport, //
    },
    Result, //
};

/// The code of an MTU of 4096 bytes.
const MTU_4096: u8 = 5;

/// The logarithm of the packets between two requests for an acknowledgement.
const LOG_ACK_REQUEST_FREQUENCY: u8 = 8;

fn schedule(queue: u8, port: u8) -> wire::Path {
    wire::Path::zeroed()
        .with_schedule_queue(queue)
        .with_second_port(port == 2)
}

fn encode_path(path: &Path, port: u8) -> wire::Path {
    wire::Path::zeroed()
        .with_address(path.address)
        .with_schedule_queue(DEFAULT_SCHEDULE_QUEUE)
        .with_second_port(port == 2)
        .with_service_level(path.service_level)
}

/// Adds what the path of a QP on an Ethernet port has besides.
fn amend_for_roce(path: wire::Path, transition: &Transition<'_>) -> wire::Path {
    let (change, mut roce) = (transition.change, wire::RocePath::zeroed().with_path(path));
    if let Some(source) = change.roce_source {
        let address = path.address().with_has_grh(true);
        let path = path.with_address(address.with_source_path_bits(source.mac_index));
        roce = roce
            .with_path(path.with_link_type(wire::LINK_TYPE_ETHERNET))
            .with_tagged(source.vlan_index.is_some())
            .with_forces_vlan(source.vlan_index.is_some())
            .with_vlan_index(source.vlan_index.unwrap_or(0));
    }
    if let Some((path, route)) = change.path.and_then(|it| Some((it, it.roce?))) {
        roce = roce
            .with_path(roce.path().with_service_level(0))
            .with_priority(path.service_level)
            .with_forces_priority(true)
            .with_destination_mac(route.destination);
    }
    let is_gsi = transition.setup.transport == Transport::Gsi;
    roce.with_keeps_source_mac(is_gsi && transition.states.1 == QpState::RTR)
        .path()
}

/// Adds the version of RoCE, and the UDP port, in the transitions that set them.
fn with_roce_v2(context: wire::QpContext, transition: &Transition<'_>) -> wire::QpContext {
    let route = transition.change.path.and_then(|path| path.roce);
    let is_v2 = transition.setup.sends_v2 || route.is_some_and(|route| route.is_v2);
    let (context, flow) = (
        wire::RoceContext::zeroed().with_qp(context),
        transition.next.flow,
    );
    // CAST: Linux folds a flow label into the 14 free bits in this way.
    let udp_port = FIRST_UDP_SOURCE_PORT | (flow ^ (flow >> 14)) as u16;
    match transition.states {
        (QpState::INIT, QpState::RTR) if is_v2 => context.with_version(wire::RoceVersion::V2),
        (QpState::RTR, QpState::RTS) => context.with_udp_source_port(udp_port),
        _ => context,
    }
    .qp()
}

fn decode_path(path: &wire::Path, caps: &Caps) -> FullPath {
    let (port, roce) = (
        1 + u8::from(path.second_port()),
        wire::RocePath::zeroed().with_path(*path),
    );
    let is_roce = caps.port(port).is_ok_and(|port| port.roce);
    FullPath {
        path: Path {
            address: path.address(),
            port,
            service_level: match is_roce {
                true => roce.priority(),
                false => path.service_level(),
            },
            roce: is_roce.then(|| RoceRoute {
                destination: roce.destination_mac(),
                is_v2: false,
            }),
        },
        pkey_index: path.pkey_index().into(),
        timeout: path.ack_timeout(),
    }
}

/// The MTU and the logarithm of the largest message, if the transition sets them.
fn message_limits(transition: &Transition<'_>, caps: &Caps) -> Option<(u8, u8)> {
    Some(match transition.setup.transport {
        Transport::Smi | Transport::Gsi => (MTU_4096, 11),
        Transport::Ud if transition.setup.lso => (MTU_4096, caps.dev.log_max_lso_size()),
        Transport::Ud => (MTU_4096, 13),
        // Ethernet has neither limit, so both fields are all ones.
        Transport::RawPacket => (u8::MAX, u8::MAX),
        _ => (transition.change.path_mtu?, log2(caps.limits.max_message)),
    })
}

impl QpHal for ConnectX {
    fn reset_modifier(&self) -> u8 {
        RESET_FROM_ANY_STATE
    }

    fn amend(
        &self,
        mailbox: QpMailbox,
        transition: &Transition<'_>,
        caps: &Caps,
    ) -> Result<QpMailbox> {
        let (setup, change, port) = (transition.setup, transition.change, transition.next.port);
        let leaves_reset = transition.states == (QpState::RESET, QpState::INIT);
        let gets_ready = transition.states == (QpState::INIT, QpState::RTR);
        let stays_drained = transition.states == (QpState::SQ_DRAINED, QpState::SQ_DRAINED);
        let is_raw = setup.transport == Transport::RawPacket;

        let mut shared = transition
            .with_ring_sizes(mailbox.context())
            .with_log_ack_request_frequency(match change.spread {
                None => LOG_ACK_REQUEST_FREQUENCY,
                Some(_) => 0,
            })
            .with_uar(setup.doorbells.uar << LOG_PAGES_PER_HOST_PAGE)
            .with_reserved_lkey(leaves_reset && !setup.is_user);
        if let Some((mtu, log_max_message)) = message_limits(transition, caps) {
            shared = shared.with_mtu(mtu).with_log_max_message(log_max_message);
        }

        // The port is part of the schedule queue, which comes with a path or else by itself.
        let moves_port = change.port.is_some() && stays_drained;
        let path = match (&change.path, setup.transport) {
            (Some(path), _) => encode_path(path, port),
            (None, Transport::Smi) if gets_ready => schedule(QP0_SCHEDULE_QUEUE, port),
            (None, Transport::Gsi | Transport::Ud | Transport::RawPacket) if gets_ready => {
                schedule(DEFAULT_SCHEDULE_QUEUE, port)
            }
            (None, _) if moves_port => schedule(0, port),
            (None, _) => wire::Path::zeroed(),
        };
        let (is_roce, counter) = (caps.port(port)?.roce, caps.roce_counter(port));
        let path = if is_raw {
            path.with_link_type(wire::LINK_TYPE_ETHERNET)
        } else if is_roce {
            amend_for_roce(path, transition)
        } else {
            path
        };
        let path = path
            .with_pkey_index(change.pkey_index.unwrap_or(0).try_into()?)
            .with_counter_index(if gets_ready {
                counter.unwrap_or(NO_COUNTER)
            } else {
                0
            })
            .with_ack_timeout(change.timeout.unwrap_or(0));

        let mut context = wire::QpContext::zeroed()
            .with_shared(shared)
            .with_pd(setup.pd)
            .with_primary_path(path)
            .with_rnr_retry(change.rnr_retry.unwrap_or(0))
            .with_fast_registration(!setup.is_user)
            .with_keep_fcs(setup.keeps_fcs);
        if let Some(alternate) = &change.alt_path {
            let path = encode_path(&alternate.path, alternate.path.port)
                .with_pkey_index(alternate.pkey_index.try_into()?)
                .with_ack_timeout(alternate.timeout);
            context = context.with_alternate_path(path);
        }
        if leaves_reset {
            let has_record = setup.layout.receive.slots != 0;
            context = context
                .with_no_prefetch(setup.layout.no_prefetch)
                .with_keep_vlan(is_raw)
                .with_xrcd(setup.xrcd)
                .with_record(if has_record {
                    setup.doorbells.records[0]
                } else {
                    0
                })
                .with_pages(ring_pages(setup.ring.mtt));
            context = change.spread.map_or(context, |it| it.amend(context));
        }
        if is_roce && caps.dev.roce_v2() {
            context = with_roce_v2(context, transition);
        }
        let optional = mailbox.optional();
        let optional = optional
            .with_primary_path(optional.primary_path() || change.roce_source.is_some())
            .with_counter_index(gets_ready && counter.is_some())
            .with_schedule_queue(change.path.is_some() || moves_port);
        Ok(mailbox
            .with_optional(optional)
            .with_context(context.shared()))
    }

    fn paths(&self, context: &QpContext, caps: &Caps) -> Paths {
        let context = wire::QpContext::zeroed().with_shared(*context);
        Paths {
            primary: decode_path(&context.primary_path(), caps),
            alternate: decode_path(&context.alternate_path(), caps),
            rnr_retry: context.rnr_retry(),
        }
    }
}
