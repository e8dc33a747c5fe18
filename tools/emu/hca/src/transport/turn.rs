// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's turn at its port.

use std::time::Duration;

use wire::Burst;

use super::qp::Qp;
use super::{requester, response};
use crate::device::Device;

/// The next packets of a QP, with their port.
///
/// Responses go before requests. If one has filled the link, a request goes next, so that a peer
/// that keeps reading cannot starve the send queue.
pub(crate) fn next_burst(qp: &mut Qp, device: &mut Device) -> Option<(u8, Burst)> {
    let early = qp.requests_first.then(|| request(qp, device)).flatten();
    let burst = early.or_else(|| respond(qp, device).or_else(|| request(qp, device)))?;
    Some((qp.port(), burst))
}

fn respond(qp: &mut Qp, device: &mut Device) -> Option<Burst> {
    let may_respond = qp.may_send_at(device) <= device.clock.now;
    let burst = may_respond.then(|| response::next_burst(qp, device))??;
    qp.has_responded = true;
    Some(burst)
}

fn request(qp: &mut Qp, device: &mut Device) -> Option<Burst> {
    let burst = requester::next_burst(qp, device).unwrap_or_else(|error| {
        qp.lose_queues(device, error);
        None
    })?;
    (qp.has_responded, qp.requests_first) = (false, false);
    Some(burst)
}

/// Ends the turn, once all its packets have left.
pub(crate) fn end(qp: &mut Qp, device: &mut Device, has_sent: bool) {
    requester::complete_unreliable(qp, device);
    let is_held_up = has_sent && qp.may_send_at(device) > device.clock.now;
    if has_sent {
        qp.requests_first = is_held_up && qp.has_responded;
    }
    if is_held_up {
        requester::allow_for_queueing(qp, device);
    }
    // The QPs that have been waiting for the link go first.
    qp.schedule(device, Duration::from_nanos(is_held_up.into()));
}
