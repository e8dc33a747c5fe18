// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes the frames in an Ethernet port's inbox to the receive queues that steering picks.
//!
//! A frame is steered when it leaves the inbox, so one that waits follows a change of the tables.

use std::time::Duration;

use hca::qp::QpState;
use wire::offload::{self, Framing};
use wire::Frame;

use super::qp::Qp;
use crate::config::Feature;
use crate::device::Device;
use crate::ethernet::{spread, Arrival};
use crate::injection::{Effect, Occasion};
use crate::memory::AccessError;
use crate::queue::{FrameInfo, ObjectTable, Outcome};

/// How long a port that sends pause frames waits for a receive WQE. It is long, because a guest
/// may have no CPU for a while. After that the QP's frames are dropped until it has a WQE again.
pub const PAUSE_LIMIT: Duration = Duration::from_secs(2);
/// How often an empty receive queue is looked at meanwhile, since no doorbell announces a WQE.
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// A QP that is to get a frame.
struct Target {
    qpn: u32,
    /// From the RSS QP that the frame came through, or else 0.
    hash: u32,
}

/// Empties the inbox of port `number`, up to any frame that must wait.
pub(crate) fn drain(qps: &mut ObjectTable<Qp>, device: &mut Device, number: u8) {
    let is_held = loop {
        let port = device.ethernet.port(number);
        let Some((port, arrival)) = port.and_then(|port| Some((port, port.inbox.front()?))) else {
            break false;
        };
        let (may_wait, targets) = (port.sends_pause, targets(qps, device, number, arrival));
        let is_awaited = |it: &Target| qps.get_mut(it.qpn).is_some_and(|qp| is_awaited(qp, device));
        if may_wait && targets.iter().any(is_awaited) {
            break true;
        }
        let port = device.ethernet.port_mut(number);
        let Some(Arrival { frame, .. }) = port.and_then(|port| port.inbox.pop()) else {
            break false;
        };
        for Target { qpn, hash } in targets {
            let Some(qp) = qps.get_mut(qpn) else { continue };
            if let Err(error) = deliver(qp, device, &frame, hash) {
                qp.lose_queues(device, error);
            }
        }
    };
    let now = device.clock.now;
    if let Some(port) = device.ethernet.port_mut(number) {
        port.next_poll = is_held.then(|| now + POLL_INTERVAL);
        port.statistics.pauses_sent.set(is_held, now);
    }
}

/// The QPs that steering and RSS pick, as far as they can receive by this port.
fn targets(qps: &ObjectTable<Qp>, device: &Device, number: u8, arrival: &Arrival) -> Vec<Target> {
    let port = device.ethernet.port(number);
    let Some(port) = port.filter(|_| device.memory.bus.mastering) else {
        return Vec::new();
    };
    let listening = |qpn| {
        let is_ready = |qp: &&Qp| !matches!(qp.state(), QpState::INIT | QpState::ERROR);
        let qp = qps
            .get(qpn)
            .filter(is_ready)
            .filter(|qp| qp.port() == number);
        qp?.resources.ethernet.as_ref()
    };
    let flow = offload::flow(arrival.frame.bytes());
    let hashed = flow.as_ref();
    let hashed = hashed.filter(|flow| !flow.fragment || device.params.init.rss_ip_fragments());
    let steering = device.steering();
    let members = steering.receivers((number, &port.filters), &arrival.frame, flow.as_ref());
    members
        .into_iter()
        .filter(|member| !member.block_loopback() || arrival.sender != Some(member.qpn()))
        .filter_map(|member| {
            let rss = listening(member.qpn())?.rss.as_ref();
            let (qpn, hash) = rss.map_or((member.qpn(), 0), |rss| spread(rss, hashed));
            listening(qpn).map(|_| Target { qpn, hash })
        })
        .collect()
}

/// Whether the QP has no receive WQE, and may yet get one in time.
fn is_awaited(qp: &mut Qp, device: &Device) -> bool {
    let (Some(ethernet), Some(rq)) = (&mut qp.resources.ethernet, &qp.resources.rq) else {
        return false;
    };
    let now = device.clock.now;
    rq.posted(&device.memory) == Ok(0)
        && now < *ethernet.empty_since.get_or_insert(now) + PAUSE_LIMIT
}

/// A frame that is dropped takes neither a WQE nor a CQE.
fn deliver(qp: &mut Qp, device: &mut Device, frame: &Frame, hash: u32) -> Result<(), AccessError> {
    let number = qp.port();
    let (Some(ethernet), Some(rq)) = (&mut qp.resources.ethernet, &mut qp.resources.rq) else {
        return Ok(());
    };
    let Some(port) = device.ethernet.port_mut(number) else {
        return Ok(());
    };
    let Some(wqe) = rq.peek(&device.memory)? else {
        port.statistics.count_overflow();
        return Ok(());
    };
    ethernet.empty_since = None;
    let mut bytes = match ethernet.keep_vlan {
        true => frame.bytes().to_vec(),
        false => frame.without_tag().concat(),
    };
    bytes.extend(ethernet.keep_fcs.then(|| frame.fcs()).into_iter().flatten());
    let counter_index = ethernet.counter_index;

    let tracer = device.monitor.tracer;
    tracer.line(format_args!("receive Ethernet qpn={:#x}", qp.number));
    let list = qp.segments(device, &wqe.body).scatter_list();
    if let Some(port) = device
        .ethernet
        .port_mut(number)
        .filter(|_| list.len() < bytes.len())
    {
        port.statistics.count_length_drop();
        return Ok(());
    }
    let placed = list.scatter(device, qp.accessor(), 0..bytes.len());
    if let Some(rq) = &mut qp.resources.rq {
        rq.advance(&device.memory)?;
    }
    let outcome = match &placed {
        Ok(buffer) => {
            buffer.write(0, &bytes);
            device.ethernet.count_received(counter_index, frame);
            describe(device, frame, bytes.len(), hash)
        }
        &Err(syndrome) => Outcome::Failed {
            is_send: false,
            syndrome,
            doorbells: 0,
            srqn: 0,
        },
    };
    qp.complete(device, qp.context.receive_cqn(), wqe.id, outcome);
    if placed.is_err() {
        qp.fail(device, None);
    }
    Ok(())
}

/// What the CQE of a frame says, unless a fault makes it lie.
fn describe(device: &mut Device, frame: &Frame, length: usize, hash: u32) -> Outcome {
    let mut ip = offload::inspect(frame.bytes(), Framing::Ethernet);
    if !ip.all_ok && !device.params.config.has(Feature::ChecksumModes) {
        ip.sum = 0;
    }
    let fault = device.monitor.injector.strike(Occasion::FrameCompletion);
    Outcome::Frame(FrameInfo {
        length: match fault {
            Some(Effect::FrameLength(length)) => length,
            _ => length as u32,
        },
        hash,
        tag: frame.tag(),
        ip,
        garbled: fault == Some(Effect::GarbleCqe),
    })
}
