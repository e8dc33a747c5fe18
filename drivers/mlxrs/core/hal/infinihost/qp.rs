// SPDX-License-Identifier: GPL-2.0

//! The QP context of an InfiniHost.

use super::InfiniHost;
use crate::{
    caps::Caps,
    icm::plan::Kind,
    qp::transition::{
        FullPath,
        Path,
        Paths,
        QpHal,
        Transition, //
    }, //
};
use hca::{
    command::modifier::{
        NO_OUTPUT,
        RESET_FROM_ANY_STATE, //
    },
    infinihost as wire,
    qp::{
        QpContext,
        QpMailbox,
        QpState, //
    }, //
};
use queue::{
    layout::Transport,
    Error,
    Result, //
};

/// Allows 2^9 packets in flight.
const FLIGHT_LIMIT: u8 = 9;

/// The logarithm of the packets between two requests for an acknowledgement.
const LOG_ACK_REQUEST_FREQUENCY: u8 = 10;

/// The code of an MTU of 2048 bytes, the largest that these chips have.
const MTU_2048: u8 = 4;

/// Kernel and user RC QPs are scheduled apart, so that neither starves the other.
const KERNEL_SCHEDULE_QUEUE: u8 = 1;
const USER_SCHEDULE_QUEUE: u8 = 2;

fn encode_path(
    FullPath {
        path,
        pkey_index,
        timeout,
    }: FullPath,
    rnr_retry: u8,
) -> Result<wire::Path> {
    let address = path
        .address
        .with_service_level(path.service_level)
        .with_port(path.port);
    Ok(wire::Path::zeroed()
        .with_address(address)
        .with_pkey_index(pkey_index.try_into()?)
        .with_ack_timeout(timeout)
        .with_rnr_retry(rnr_retry))
}

fn decode_path(path: &wire::Path) -> FullPath {
    let address = path.address();
    FullPath {
        path: Path {
            address,
            port: address.port(),
            service_level: address.service_level(),
            roce: None,
        },
        pkey_index: path.pkey_index().into(),
        timeout: path.ack_timeout(),
    }
}

impl QpHal for InfiniHost {
    fn reset_modifier(&self) -> u8 {
        RESET_FROM_ANY_STATE | NO_OUTPUT
    }

    fn amend(
        &self,
        mailbox: QpMailbox,
        transition: &Transition<'_>,
        caps: &Caps,
    ) -> Result<QpMailbox> {
        let (setup, change) = (transition.setup, transition.change);
        let mut shared = mailbox
            .context()
            .with_log_ack_request_frequency(LOG_ACK_REQUEST_FREQUENCY)
            .with_uar(setup.doorbells.uar);
        if self.is_mem_free() {
            shared = transition.with_ring_sizes(shared);
        }
        if !setup.transport.is_connected() {
            shared = shared.with_mtu(MTU_2048).with_log_max_message(11);
        } else if let Some(mtu) = change.path_mtu {
            if mtu > MTU_2048 {
                return Err(Error::Invalid);
            }
            shared = shared.with_mtu(mtu).with_log_max_message(31);
        }

        let names_port = setup.transport.is_special() || change.port.is_some();
        let primary = FullPath {
            path: Path {
                port: if names_port { transition.next.port } else { 0 },
                ..change.path.unwrap_or_default()
            },
            pkey_index: change.pkey_index.unwrap_or(0),
            timeout: change.timeout.unwrap_or(0),
        };
        let rnr_retry = change.rnr_retry.unwrap_or(0);
        let rdmarc = &caps.plan[Kind::Rdmarc];
        let rdmarc = rdmarc.base + rdmarc.offset(caps.limits.qp_index(setup.qpn));
        let initiates = change.max_rd_atomic.is_some_and(|depth| depth != 0);
        let mut context = wire::QpContext::zeroed()
            .with_shared(shared)
            .with_descriptor_events(true)
            .with_primary_path(encode_path(primary, rnr_retry)?)
            .with_alternate_path(encode_path(change.alt_path.unwrap_or_default(), rnr_retry)?)
            .with_pd(setup.pd)
            .with_wqe_key(setup.ring.key)
            .with_flight_limit(FLIGHT_LIMIT)
            .with_may_write(true)
            .with_may_read(initiates)
            .with_may_use_atomics(initiates)
            .with_signal_all_sends(setup.signal_all)
            .with_signal_all_receives(true)
            // CAST: INIT_HCA has given the upper half.
            .with_responder_address(rdmarc as u32);
        if self.is_mem_free() {
            let [receive_record, send_record] = setup.doorbells.records;
            context = context
                .with_sq_start(setup.layout.send.offset)
                .with_sq_record(send_record.try_into()?)
                .with_rq_record(receive_record.try_into()?);
        }

        let schedules =
            setup.transport == Transport::Rc && transition.states == (QpState::INIT, QpState::RTR);
        if schedules {
            let queue = if setup.is_user {
                USER_SCHEDULE_QUEUE
            } else {
                KERNEL_SCHEDULE_QUEUE
            };
            context = match self.is_mem_free() {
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

    fn paths(&self, context: &QpContext, _caps: &Caps) -> Paths {
        let context = wire::QpContext::zeroed().with_shared(*context);
        Paths {
            primary: decode_path(&context.primary_path()),
            alternate: decode_path(&context.alternate_path()),
            rnr_retry: context.primary_path().rnr_retry(),
        }
    }
}
