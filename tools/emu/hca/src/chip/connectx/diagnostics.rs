// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DIAG_RPRT, which reports the counts of transport errors.

use hca::connectx::{modifier, Diagnostics};
use hca::wqe::Syndrome;
use hca::Field;

use crate::firmware::{Command, Hca, Reply};
use crate::ports::TransportError;

pub(super) fn diag_rprt(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[modifier::TRANSPORT_COUNTERS])?;
    if command.input_modifier != 0 {
        require!(
            hca.device.params.caps.diagnostics_per_port(),
            BadParameter,
            "counters for each port were not offered"
        );
        hca.port_of(command)?;
    }
    let mut report = Diagnostics::zeroed();
    for (error, count) in hca.device.ports.errors.of(command.input_modifier as u8) {
        if let Some(counter) = counter_of(error) {
            let word = &mut report.words_mut()[counter.word()];
            *word = u32::from_be(*word).wrapping_add(count).to_be();
        }
    }
    command.outbox(&hca.device)?.put(&report)
}

fn counter_of(error: TransportError) -> Option<Field> {
    let field = Diagnostics::FIELD;
    Some(match error {
        TransportError::Cqe { is_send, syndrome } => match (syndrome, is_send) {
            (Syndrome::LOCAL_LENGTH, true) => field.sq_num_lle,
            (Syndrome::LOCAL_LENGTH, false) => field.rq_num_lle,
            (Syndrome::LOCAL_QP_OPERATION, true) => field.sq_num_lqpoe,
            (Syndrome::LOCAL_QP_OPERATION, false) => field.rq_num_lqpoe,
            (Syndrome::LOCAL_PROTECTION, true) => field.sq_num_lpe,
            (Syndrome::LOCAL_PROTECTION, false) => field.rq_num_lpe,
            (Syndrome::FLUSHED, true) => field.sq_num_wrfe,
            (Syndrome::FLUSHED, false) => field.rq_num_wrfe,
            (Syndrome::WINDOW_BIND, _) => field.sq_num_mwbe,
            (Syndrome::LOCAL_ACCESS, _) => field.rq_num_rae,
            (Syndrome::REMOTE_INVALID_REQUEST, _) => field.sq_num_rire,
            (Syndrome::REMOTE_ACCESS, _) => field.sq_num_rae,
            (Syndrome::REMOTE_OPERATION, _) => field.sq_num_roe,
            (Syndrome::RETRY_EXCEEDED, _) => field.sq_num_tree,
            (Syndrome::RNR_RETRY_EXCEEDED, _) => field.sq_num_rree,
            _ => return None,
        },
        TransportError::CqOverrun => field.num_cqovf,
        TransportError::RnrNakReceived => field.sq_num_rnr,
        TransportError::SequenceNakReceived => field.sq_num_oos,
        TransportError::AckTimeout => field.sq_num_to,
        TransportError::RnrNakSent => field.rq_num_rnr,
        TransportError::OutOfSequence => field.rq_num_oos,
        TransportError::Duplicate => field.rq_num_dup,
        TransportError::InvalidRequest => field.rq_num_rire,
        TransportError::RemoteAccess => field.rq_num_rae,
        TransportError::DatagramDropped => field.rq_num_udsdprd,
    })
}
