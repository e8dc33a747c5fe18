// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes the frames in an Ethernet port's inbox to the receive queues that steering picks.
//!
//! A frame is steered when it leaves the inbox, so one that waits follows a change of the tables.

use std::time::Duration;

use hca::connectx::RuleType;
use hca::event::EventType;
use hca::multicast::Member;
use hca::qp::QpState;
use wire::offload::{self, Flow, Framing};
use wire::Frame;

use super::delivery::{check_srq_limit, fail_srq};
use super::qp::Qp;
use crate::config::Feature;
use crate::device::Device;
use crate::ethernet::{spread, Arrival};
use crate::injection::{Effect, Occasion};
use crate::memory::{AccessError, Accessor};
use crate::queue::{FrameInfo, ObjectTable, Outcome, Srq, WorkQueue};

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
        let (may_wait, targets) = (port.sends_pause, steer(qps, device, number, arrival));
        if may_wait && must_wait(qps, device, &targets) {
            break true;
        }
        let port = device.ethernet.port_mut(number);
        let Some(Arrival { frame, .. }) = port.and_then(|port| port.inbox.pop()) else {
            break false;
        };
        deliver_all(qps, device, targets, &frame);
    };
    let now = device.clock.now;
    if let Some(port) = device.ethernet.port_mut(number) {
        port.next_poll = is_held.then(|| now + POLL_INTERVAL);
        port.statistics.pauses_sent.set(is_held, now);
    }
}

/// Gives a copy of a frame to the QPs whose rules of these `kinds` watch port `number`. A port never
/// waits for those.
pub(crate) fn mirror(
    qps: &mut ObjectTable<Qp>,
    device: &mut Device,
    (number, kinds): (u8, &[RuleType]),
    frame: &Frame,
) {
    let rules = &device.ethernet.rules;
    let members = kinds
        .iter()
        .flat_map(|&kind| rules.unspecific(number, kind));
    let members = Vec::from_iter(members);
    if !members.is_empty() {
        let flow = offload::flow(frame.bytes());
        let targets = targets(qps, device, number, members, flow.as_ref());
        deliver_all(qps, device, targets, frame);
    }
}

/// The QPs that steering and RSS pick.
fn steer(qps: &ObjectTable<Qp>, device: &Device, number: u8, arrival: &Arrival) -> Vec<Target> {
    let Some(port) = device.ethernet.port(number) else {
        return Vec::new();
    };
    let (steering, flow) = (device.steering(), offload::flow(arrival.frame.bytes()));
    let mut members = steering.receivers((number, &port.filters), &arrival.frame, flow.as_ref());
    members.retain(|member| !member.block_loopback() || arrival.sender != Some(member.qpn()));
    targets(qps, device, number, members, flow.as_ref())
}

/// Where `members` put a frame that holds `flow`, as far as they can receive by port `number`.
fn targets(
    qps: &ObjectTable<Qp>,
    device: &Device,
    number: u8,
    members: Vec<Member>,
    flow: Option<&Flow>,
) -> Vec<Target> {
    let listening = |qpn| {
        let is_ready = |qp: &&Qp| !matches!(qp.state(), QpState::INIT | QpState::ERROR);
        let qp = qps
            .get(qpn)
            .filter(is_ready)
            .filter(|qp| qp.port() == number && device.memory.bus.mastering);
        qp?.resources.ethernet.as_ref()
    };
    let hashed = flow.filter(|flow| !flow.fragment || device.params.init.rss_ip_fragments());
    let target = |member: Member| {
        let rss = listening(member.qpn())?.rss.as_ref();
        let (qpn, hash) = rss.map_or((member.qpn(), 0), |rss| spread(rss, hashed));
        listening(qpn).map(|_| Target { qpn, hash })
    };
    members.into_iter().filter_map(target).collect()
}

fn srqn(qp: &Qp) -> Option<u32> {
    qp.context.has_srq().then(|| qp.context.srqn())
}

/// The queue that has a QP's receive WQEs, and the PD of their keys.
fn receive_queue<'a>(
    qp: &'a mut Qp,
    srqs: &'a mut ObjectTable<Srq>,
) -> Option<(&'a mut dyn WorkQueue, u32)> {
    match srqn(qp) {
        Some(srqn) => {
            let srq = srqs.get_mut(srqn).filter(|srq| !srq.failed)?;
            Some((&mut *srq.queue, srq.pd))
        }
        None => Some((qp.resources.rq.as_deref_mut()?, qp.resources.pd)),
    }
}

/// Whether a target has no receive WQE, and may yet get one in time. They all wait at once.
fn must_wait(qps: &mut ObjectTable<Qp>, device: &mut Device, targets: &[Target]) -> bool {
    let (now, mut waits) = (device.clock.now, false);
    // An SRQ is listed once for each WQE that the targets so far will take.
    let mut taken = Vec::new();
    for target in targets {
        let Some(qp) = qps.get_mut(target.qpn) else {
            continue;
        };
        let earlier = taken.iter().filter(|&&it| Some(it) == srqn(qp)).count();
        taken.extend(srqn(qp));
        let queue = receive_queue(qp, &mut device.queues.srqs);
        let posted = queue.and_then(|(queue, _)| queue.posted(&device.memory).ok());
        let is_empty = posted.is_some_and(|posted| posted as usize <= earlier);
        let ethernet = qp.resources.ethernet.as_mut().filter(|_| is_empty);
        waits |= ethernet.is_some_and(|it| now < *it.empty_since.get_or_insert(now) + PAUSE_LIMIT);
    }
    waits
}

fn deliver_all(
    qps: &mut ObjectTable<Qp>,
    device: &mut Device,
    targets: Vec<Target>,
    frame: &Frame,
) {
    for Target { qpn, hash } in targets {
        let Some(qp) = qps.get_mut(qpn) else { continue };
        match (deliver(qp, device, frame, hash), srqn(qp)) {
            (Ok(()), None) => {}
            (Ok(()), Some(srqn)) => check_srq_limit(device, srqn),
            (Err(error), None) => qp.lose_queues(device, error),
            (Err(error), Some(srqn)) => {
                fail_srq(device, srqn, error);
                qp.fail(device, Some(EventType::QP_FATAL));
            }
        }
    }
}

/// A frame that is dropped takes neither a WQE nor a CQE.
fn deliver(qp: &mut Qp, device: &mut Device, frame: &Frame, hash: u32) -> Result<(), AccessError> {
    let number = qp.port();
    let Some((queue, pd)) = receive_queue(qp, &mut device.queues.srqs) else {
        if qp.context.has_srq() {
            qp.fail(device, Some(EventType::QP_FATAL));
        }
        return Ok(());
    };
    let wqe = queue.peek(&device.memory)?;
    let (Some(ethernet), Some(port)) =
        (&mut qp.resources.ethernet, device.ethernet.port_mut(number))
    else {
        return Ok(());
    };
    let Some(wqe) = wqe else {
        port.statistics.count_overflow();
        return Ok(());
    };
    ethernet.empty_since = None;
    let mut bytes = match ethernet.keep_vlan {
        true => frame.bytes().to_vec(),
        false => frame.without_tag().concat(),
    };
    bytes.extend(ethernet.keep_fcs.then(|| frame.fcs()).into_iter().flatten());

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
    let placed = list.scatter(
        device,
        Accessor {
            pd,
            ..qp.accessor()
        },
        0..bytes.len(),
    );
    if let Some((queue, _)) = receive_queue(qp, &mut device.queues.srqs) {
        queue.advance(&device.memory)?;
    }
    let outcome = match &placed {
        Ok(buffer) => {
            buffer.write(0, &bytes);
            let counter_index = qp.paths.primary.counter_index;
            device.ethernet.count_received(counter_index, frame);
            describe(device, frame, bytes.len(), hash)
        }
        &Err(syndrome) => Outcome::Failed {
            is_send: false,
            syndrome,
            doorbells: 0,
            srqn: srqn(qp).unwrap_or(0),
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
