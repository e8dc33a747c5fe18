// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The counts of transport errors that DIAG_RPRT reports.

use hca::{connectx::Diagnostics, wqe::Syndrome, Field};

/// Those of the whole adapter, then those of each port.
#[derive(Default)]
pub(crate) struct ErrorCounts([Diagnostics; 3]);

impl ErrorCounts {
    /// Port 0 is the whole adapter.
    pub(crate) fn of(&self, port: u8) -> Diagnostics {
        self.0.get(usize::from(port)).copied().unwrap_or_default()
    }

    /// Counts for the whole adapter, and for `port` too unless that is 0.
    pub(crate) fn count(&mut self, port: u8, counter: Field) {
        for (index, counts) in self.0.iter_mut().enumerate() {
            if index == 0 || index == usize::from(port) {
                let word = &mut counts.words_mut()[counter.word()];
                *word = u32::from_be(*word).wrapping_add(1).to_be();
            }
        }
    }

    /// Counts a request that completed in error.
    pub(crate) fn count_failure(&mut self, port: u8, is_send: bool, syndrome: Syndrome) {
        let field = Diagnostics::FIELD;
        let counter = match (syndrome, is_send) {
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
            _ => return,
        };
        self.count(port, counter);
    }
}
