// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's turn at its port.

use std::time::Duration;

use wire::Burst;

use super::qp::Qp;
use super::{requester, response};
use crate::device::Device;

/// The next packets of a QP, with their port. Responses go before requests.
pub(crate) fn next_burst(qp: &mut Qp, device: &mut Device) -> Option<(u8, Burst)> {
    let may_respond = qp.may_send_at(device) <= device.clock.now;
    let response = may_respond.then(|| response::next_burst(qp, device));
    let burst = response.flatten().or_else(|| {
        requester::next_burst(qp, device).unwrap_or_else(|error| {
            qp.lose_queues(device, error);
            None
        })
    })?;
    Some((qp.port(), burst))
}

/// Ends the turn, once all its packets have left.
pub(crate) fn end(qp: &mut Qp, device: &mut Device, has_sent: bool) {
    requester::complete_unreliable(qp, device);
    let is_held_up = has_sent && qp.may_send_at(device) > device.clock.now;
    if is_held_up {
        requester::allow_for_queueing(qp, device);
    }
    // The QPs that have been waiting for the link go first.
    qp.schedule(device, Duration::from_nanos(is_held_up.into()));
}
