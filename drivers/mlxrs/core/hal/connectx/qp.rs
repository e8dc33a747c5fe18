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

fn decode_path(path: &wire::Path) -> FullPath {
    FullPath {
        path: Path {
            address: path.address(),
            port: 1 + u8::from(path.second_port()),
            service_level: path.service_level(),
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

        let mut shared = transition
            .with_ring_sizes(mailbox.context())
            .with_log_ack_request_frequency(LOG_ACK_REQUEST_FREQUENCY)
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
            (None, Transport::Gsi | Transport::Ud) if gets_ready => {
                schedule(DEFAULT_SCHEDULE_QUEUE, port)
            }
            (None, _) if moves_port => schedule(0, port),
            (None, _) => wire::Path::zeroed(),
        };
        let path = path
            .with_pkey_index(change.pkey_index.unwrap_or(0).try_into()?)
            .with_counter_index(if gets_ready { NO_COUNTER } else { 0 })
            .with_ack_timeout(change.timeout.unwrap_or(0));

        let mut context = wire::QpContext::zeroed()
            .with_shared(shared)
            .with_pd(setup.pd)
            .with_primary_path(path)
            .with_rnr_retry(change.rnr_retry.unwrap_or(0))
            .with_fast_registration(!setup.is_user);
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
                .with_xrcd(setup.xrcd)
                .with_record(if has_record {
                    setup.doorbells.records[0]
                } else {
                    0
                })
                .with_pages(ring_pages(setup.ring.mtt));
        }
        let optional = mailbox
            .optional()
            .with_schedule_queue(change.path.is_some() || moves_port);
        Ok(mailbox
            .with_optional(optional)
            .with_context(context.shared()))
    }

    fn paths(&self, context: &QpContext) -> Paths {
        let context = wire::QpContext::zeroed().with_shared(*context);
        Paths {
            primary: decode_path(&context.primary_path()),
            alternate: decode_path(&context.alternate_path()),
            rnr_retry: context.rnr_retry(),
        }
    }
}
