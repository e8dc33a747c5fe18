// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state transitions that MODIFY_QP's opcodes ask for, and the attributes that they change.

use hca::command::Opcode;
use hca::qp::{OptionalParams, QpContext, QpMailbox, QpState};

use super::hal::{Path, Paths};
use super::migration::migrate;
use super::qp::Qp;
use crate::device::Device;
use crate::violation::Checked;

/// The state that a command needs, unless any will do, and the state that it leads to.
pub(crate) fn transition(opcode: Opcode) -> Option<(Option<QpState>, QpState)> {
    let (from, to) = match opcode {
        Opcode::INIT2INIT_QP => (QpState::INIT, QpState::INIT),
        Opcode::INIT2RTR_QP => (QpState::INIT, QpState::RTR),
        Opcode::RTR2RTS_QP => (QpState::RTR, QpState::RTS),
        Opcode::RTS2RTS_QP => (QpState::RTS, QpState::RTS),
        Opcode::SQERR2RTS_QP => (QpState::SQ_ERROR, QpState::RTS),
        Opcode::RTS2SQD_QP => (QpState::RTS, QpState::SQ_DRAINED),
        Opcode::SQD2SQD_QP => (QpState::SQ_DRAINED, QpState::SQ_DRAINED),
        Opcode::SQD2RTS_QP => (QpState::SQ_DRAINED, QpState::RTS),
        Opcode::TO_ERR_QP => return Some((None, QpState::ERROR)),
        _ => return None,
    };
    Some((Some(from), to))
}

/// Applies the attributes that the transition requires, and those in `request`'s optional mask.
pub(crate) fn modify(
    qp: &mut Qp,
    device: &mut Device,
    to: QpState,
    request: &QpMailbox,
    report_drained: bool,
) -> Checked {
    let (new, mut context) = (request.context(), qp.context);
    let mut mask = request.optional();
    match (qp.state(), to) {
        (QpState::INIT, QpState::RTR) => {
            require!(
                (1..=device.params.caps.max_mtu()).contains(&new.mtu()) || qp.is_ethernet(),
                BadParameter,
                "MTU code {}",
                new.mtu()
            );
            context = context
                .with_mtu(new.mtu())
                .with_log_max_message(new.log_max_message())
                .with_remote_qpn(new.remote_qpn())
                .with_receive_psn(new.receive_psn());
            mask = mask
                .with_primary_path(true)
                .with_schedule_queue(true)
                .with_responder_depth(true)
                .with_min_rnr_timer(true);
        }
        (QpState::RTR, QpState::RTS) => {
            context = context.with_send_psn(new.send_psn());
            mask = mask
                .with_ack_timeout(true)
                .with_retry_count(true)
                .with_rnr_retry(true)
                .with_primary_rnr_retry(true)
                .with_initiator_depth(true);
        }
        _ => {}
    }

    let mask = qp.hal.translate_mask(mask);
    let mask = mask
        .with_port(mask.port() && qp.special.is_none())
        .with_migration_state(mask.migration_state() && device.params.caps.path_migration());
    let wanted = qp.hal.decode_paths(&new);
    let mut paths = merge_paths(qp.paths, &wanted, mask);
    match (qp.state(), to) {
        (QpState::INIT, QpState::RTR) => {
            paths.roce.is_v2 = wanted.roce.is_v2;
            paths.primary.counter_index = wanted.primary.counter_index;
        }
        (QpState::RTR, QpState::RTS) => paths.roce.udp_source_port = wanted.roce.udp_source_port,
        _ => {}
    }
    require!(
        !paths.roce.is_v2 || device.params.caps.roce_v2(),
        BadParameter,
        "RoCE v2 was not offered"
    );
    let port = paths.primary.address.port();
    require!(
        to == QpState::INIT || device.port(port).is_some(),
        BadParameter,
        "there is no port {port}"
    );
    require!(
        to == QpState::INIT || !qp.is_ethernet() || device.ethernet.port(port).is_some(),
        BadParameter,
        "port {port} cannot be Ethernet"
    );
    for path in [paths.primary, paths.alternate] {
        let code = path.address.static_rate();
        qp.hal.check_static_rate(device, code)?;
    }

    let draining = qp.state() == QpState::RTS && to == QpState::SQ_DRAINED;
    let was_armed = qp.is_armed();
    qp.paths = paths;
    qp.context = merge_context(context, &new, mask).with_state(to);
    if was_armed && qp.is_migrated() {
        migrate(qp, device);
    }
    if draining {
        qp.context = qp.context.with_state(QpState::SQ_DRAINING);
        qp.report_drained = report_drained;
        qp.finish_draining(device);
    }
    qp.wake(device);
    Ok(())
}

fn pick<T>(changes: bool, new: T, old: T) -> T {
    if changes {
        new
    } else {
        old
    }
}

fn merge_context(old: QpContext, new: &QpContext, mask: OptionalParams) -> QpContext {
    let from = |changes| pick(changes, new, &old);
    old.with_remote_read(from(mask.remote_read()).remote_read())
        .with_remote_write(from(mask.remote_write()).remote_write())
        .with_remote_atomic(from(mask.remote_atomic()).remote_atomic())
        .with_qkey(from(mask.qkey()).qkey())
        .with_min_rnr_timer(from(mask.min_rnr_timer()).min_rnr_timer())
        .with_log_initiator_depth(from(mask.initiator_depth()).log_initiator_depth())
        .with_log_responder_depth(from(mask.responder_depth()).log_responder_depth())
        .with_migration_state(from(mask.migration_state()).migration_state())
        .with_retry_count(from(mask.retry_count()).retry_count())
}

fn merge_paths(old: Paths, new: &Paths, mask: OptionalParams) -> Paths {
    let from = |changes| pick(changes, new, &old);
    let port = from(mask.port()).primary.address.port();
    Paths {
        primary: Path {
            address: from(mask.primary_path()).primary.address.with_port(port),
            pkey_index: from(mask.pkey_index()).primary.pkey_index,
            ack_timeout: from(mask.ack_timeout()).primary.ack_timeout,
            counter_index: old.primary.counter_index,
            roce: from(mask.primary_path()).primary.roce,
        },
        alternate: from(mask.alternate_path()).alternate,
        rnr_retry: from(mask.rnr_retry()).rnr_retry,
        roce: old.roce,
    }
}
