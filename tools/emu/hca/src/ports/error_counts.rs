// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts of transport errors, for chips that report them.

use hca::wqe::Syndrome;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum TransportError {
    /// A WQE has completed with this error.
    Cqe {
        is_send: bool,
        syndrome: Syndrome,
    },
    CqOverrun,
    // The requester's errors.
    RnrNakReceived,
    SequenceNakReceived,
    AckTimeout,
    // The responder's errors.
    RnrNakSent,
    OutOfSequence,
    Duplicate,
    InvalidRequest,
    RemoteAccess,
    /// A datagram has found no receive WQE.
    DatagramDropped,
}

/// Wrapping counts, by port and error. Port 0 has the errors that belong to no port.
#[derive(Default)]
pub(crate) struct ErrorCounts(FxHashMap<(u8, TransportError), u32>);

impl ErrorCounts {
    pub(crate) fn count(&mut self, port: u8, error: TransportError) {
        let count = self.0.entry((port, error)).or_default();
        *count = count.wrapping_add(1);
    }

    /// The counts of `port`, or all counts if it is 0. An error may come up more than once.
    pub(crate) fn of(&self, port: u8) -> impl Iterator<Item = (TransportError, u32)> + '_ {
        let counts = self.0.iter();
        counts.filter_map(move |(&(own, error), &count)| {
            (port == 0 || own == port).then_some((error, count))
        })
    }
}
