// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands about QPs.

use hca::command::{input_modifier, modifier, Status};
use hca::qp::{QpMailbox, QpState};

use super::command::{existing, Command, CommandError, Reply};
use super::hal::Hal;
use super::state::Hca;
use crate::device::Device;
use crate::memory::ObjectKind;
use crate::transport::{self, transition, Qp};
use crate::violation::Checked;

/// Reads and traces the mailbox of a transition.
fn read_mailbox(device: &Device, hal: Hal, command: &Command) -> Checked<QpMailbox> {
    let request: QpMailbox = command.inbox(device)?.memory.load();
    device.monitor.tracer.input(request.optional());
    hal.qp
        .trace_context(device.monitor.tracer, request.context());
    Ok(request)
}

pub(super) fn rst2init_qp(hca: &mut Hca, command: &Command) -> Reply {
    let qpn = command.number();
    hca.check_free(ObjectKind::Qp, qpn)?;
    let context = read_mailbox(&hca.device, hca.hal, command)?.context();
    let queues = &hca.device.queues;
    existing(ObjectKind::Cq, queues.cqs.get(context.send_cqn()))?;
    existing(ObjectKind::Cq, queues.cqs.get(context.receive_cqn()))?;
    if context.has_srq() {
        existing(ObjectKind::Srq, queues.srqs.get(context.srqn()))?;
    }
    let qp = Qp::new(&hca.device, hca.hal.qp, qpn, context)?;
    for cqn in [context.send_cqn(), context.receive_cqn()] {
        if let Some(cq) = hca.device.queues.cqs.get_mut(cqn) {
            cq.is_ethernet |= qp.is_ethernet();
        }
    }
    hca.qps.insert(qpn, qp);
    Ok(0)
}

pub(super) fn modify_qp(hca: &mut Hca, command: &Command) -> Reply {
    let qp = existing(ObjectKind::Qp, hca.qps.get_mut(command.number()))?;
    let (from, to) = transition(command.opcode).unwrap_or_default();
    let state = qp.state();
    if from.is_some_and(|from| from != state) {
        // The driver cannot know that a QP has just failed, or has yet to drain.
        return Err(match state {
            QpState::ERROR | QpState::SQ_ERROR | QpState::SQ_DRAINING => {
                Status::BAD_QP_STATE.into()
            }
            _ => CommandError::blaming(
                Status::BAD_QP_STATE,
                violation!(ObjectState, "the QP is in {state}"),
            ),
        });
    }
    if to == QpState::ERROR {
        qp.stop(&mut hca.device);
        return Ok(0);
    }
    let request = read_mailbox(&hca.device, hca.hal, command)?;
    let report_drained = command.input_modifier & input_modifier::SQ_DRAINED_EVENT != 0;
    transport::modify(qp, &mut hca.device, to, &request, report_drained)?;
    Ok(0)
}

pub(super) fn query_qp(hca: &mut Hca, command: &Command) -> Reply {
    let context = hca.qps.get(command.number()).map(Qp::context);
    command
        .outbox(&hca.device)?
        .put(&QpMailbox::zeroed().with_context(context.unwrap_or_default()))
}

/// Removes a QP, since one in the reset state has no context. With `has_output` the command returns
/// the last context, unless its modifier declines that.
pub(crate) fn to_rst_qp(hca: &mut Hca, command: &Command, has_output: bool) -> Reply {
    let qpn = command.number();
    let state = hca.qps.get(qpn).map(Qp::state);
    let allowed =
        command.modifier & modifier::RESET_FROM_ANY_STATE != 0 || state == Some(QpState::ERROR);
    require!(allowed, ObjectState, "the QP is not in error");
    if has_output && command.modifier & modifier::NO_OUTPUT == 0 {
        query_qp(hca, command)?;
    }
    hca.qps.remove(qpn);
    hca.device.queues.qp_timers.cancel(qpn);
    Ok(0)
}
