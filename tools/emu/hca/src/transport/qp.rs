// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair: its state, its completions, and how it fails and flushes.

use std::time::{Duration, Instant};

use hca::event::EventType;
use hca::qp::{MigrationState, QpContext, QpState, Service};
use hca::wqe::Syndrome;
use wire::mtu_bytes;

use super::hal::{Paths, QpHal, QpResources};
use super::inbound::{Answer, Inbound, Taken};
use super::outstanding::{Outstanding, Timer};
use super::segments::Segments;
use crate::completion;
use crate::device::Device;
use crate::memory::{AccessError, Accessor};
use crate::ports::TransportError;
use crate::queue::{check_uar, Completion, Outcome};
use crate::violation::Checked;

/// The RQ doorbell record of a QP in error is polled this soon, and then ever less often.
/// `ib_drain_rq` posts a WQE just after the transition, and waits for it to be flushed.
const FIRST_POLL: Duration = Duration::from_micros(250);
const SLOWEST_POLL: Duration = Duration::from_millis(64);
/// How soon a RoCE QP tries again, after it has found its port's outbox full.
const OUTBOX_POLL: Duration = Duration::from_micros(100);

pub(crate) struct Qp {
    pub(super) number: u32,
    pub(super) hal: &'static dyn QpHal,
    /// The context, in which the state and the PSNs are kept up to date.
    pub(super) context: QpContext,
    pub(super) paths: Paths,
    pub(super) resources: QpResources,
    /// Which special QP this is, if any: 0 for QP0, or 1 for QP1.
    pub(super) special: Option<u32>,
    pub(super) outstanding: Outstanding,
    pub(super) inbound: Inbound,
    /// Whether there may be something to send, or in an error state something to flush.
    pub(super) has_work: bool,
    /// Whether its last burst was a response, and whether a request is therefore to go next.
    pub(super) has_responded: bool,
    pub(super) requests_first: bool,
    /// Whether to raise an event when the send queue has drained.
    pub(super) report_drained: bool,
    next_poll: Option<Instant>,
    poll_interval: Duration,
}

impl Qp {
    pub(crate) fn new(
        device: &Device,
        hal: &'static dyn QpHal,
        number: u32,
        context: QpContext,
    ) -> Checked<Self> {
        let service = context.service();
        let offered =
            service.name().is_some() && (service != Service::XRC || device.params.caps.xrc());
        require!(offered, BadParameter, "service type {service}");
        let special =
            (0..2).find(|&kind| device.ports.special_qps[kind as usize] == Some(number & !1));
        let resources = hal.decode_resources(device, &context, number)?;
        let builds_packets = service == Service::MLX && resources.ethernet.is_none();
        // RoCE v2 has a second QP for the packets that QP1 sends, with any number.
        let may_be_gsi = builds_packets && device.params.caps.roce_v2();
        require!(
            special.is_some() == builds_packets || may_be_gsi,
            BadParameter,
            "only QP0, QP1 and Ethernet QPs are of type MLX"
        );

        let mut paths = hal.decode_paths(&context);
        if special.is_some() {
            paths.primary.address = paths.primary.address.with_port(1 + (number % 2) as u8);
        }
        Ok(Self {
            number,
            hal,
            context: context
                .with_state(QpState::INIT)
                .with_migration_state(MigrationState::MIGRATED),
            paths,
            resources,
            special,
            outstanding: Outstanding::default(),
            inbound: Inbound::default(),
            has_work: false,
            has_responded: false,
            requests_first: false,
            next_poll: None,
            report_drained: false,
            poll_interval: FIRST_POLL,
        })
    }

    pub(crate) fn state(&self) -> QpState {
        self.context.state()
    }

    pub(crate) fn context(&self) -> QpContext {
        self.hal.encode_paths(self.context, &self.paths)
    }

    pub(super) fn port(&self) -> u8 {
        self.paths.primary.address.port()
    }

    pub(super) fn mtu(&self) -> usize {
        mtu_bytes(self.context.mtu())
    }

    pub(super) fn is_reliable(&self) -> bool {
        matches!(self.context.service(), Service::RC | Service::XRC)
    }

    pub(super) fn is_datagram(&self) -> bool {
        matches!(self.context.service(), Service::UD | Service::MLX)
    }

    pub(crate) fn is_ethernet(&self) -> bool {
        self.resources.ethernet.is_some()
    }

    pub(super) fn is_migrated(&self) -> bool {
        self.context.migration_state() == MigrationState::MIGRATED
    }

    pub(super) fn is_armed(&self) -> bool {
        self.context.migration_state() == MigrationState::ARMED
    }

    pub(super) fn offloads_checksums(&self, device: &Device) -> bool {
        self.context.service() == Service::UD && device.params.init.ipoib_checksum()
    }

    pub(super) fn accessor(&self) -> Accessor {
        Accessor {
            pd: self.resources.pd,
            qpn: self.number,
            privileged: self.context.reserved_lkey(),
        }
    }

    pub(super) fn segments<'a>(&self, device: &Device, bytes: &'a [u8]) -> Segments<'a> {
        Segments::new(bytes, device.monitor.tracer, self.hal.zero_byte_count())
    }

    /// Passes a doorbell that came through `uar` to the send or the receive queue.
    pub(crate) fn ring(
        &mut self,
        device: &mut Device,
        uar: u32,
        is_send: bool,
        words: [u32; 2],
    ) -> Checked {
        check_uar(self.number, self.context.uar(), uar)?;
        let QpResources { sq, rq, .. } = &mut self.resources;
        if let Some(queue) = if is_send { sq } else { rq } {
            queue.doorbell(&device.memory, words)?;
        }
        self.wake(device);
        Ok(())
    }

    /// Ends the draining of the send queue once no WQE is under way.
    pub(super) fn finish_draining(&mut self, device: &mut Device) {
        if self.state() == QpState::SQ_DRAINING && self.outstanding.requests.is_empty() {
            self.context = self.context.with_state(QpState::SQ_DRAINED);
            if self.report_drained {
                device.raise_for(EventType::SQ_DRAINED, self.number);
            }
        }
    }

    /// When the link next has credits for this QP.
    pub(super) fn may_send_at(&self, device: &Device) -> Instant {
        if let Some(port) = device
            .roce_port(self.port())
            .filter(|_| !self.is_ethernet())
        {
            return device.clock.now + OUTBOX_POLL * port.outbox.is_congested().into();
        }
        let port = device.port(self.port()).filter(|_| self.special != Some(0));
        let paused = port.and_then(|port| port.paused_until);
        paused.map_or(device.clock.now, |end| end.max(device.clock.now))
    }

    /// Gives the QP a turn when it next has something to do, but a `delay` later if that is to send.
    pub(super) fn schedule(&self, device: &mut Device, delay: Duration) {
        let free = self.may_send_at(device) + delay;
        let (mut send, mut alarm) = (self.has_work.then_some(free), None);
        match (self.state(), self.outstanding.timer) {
            (QpState::SQ_ERROR | QpState::ERROR, _) => {
                (send, alarm) = (self.has_work.then_some(device.clock.now), self.next_poll)
            }
            (_, Some(Timer::Rnr(end))) => (send, alarm) = (None, Some(end)),
            (_, Some(Timer::Ack(end))) => alarm = Some(end),
            (_, None) => {}
        }
        let respond = self.inbound.responses.front().map(|_| free);
        let timers = &mut device.queues.qp_timers;
        match [send, alarm, respond].into_iter().flatten().min() {
            Some(time) => timers.set_unless_sooner(self.number, time),
            None => timers.cancel(self.number),
        }
    }

    /// Has the QP look at its queues.
    pub(super) fn wake(&mut self, device: &mut Device) {
        self.has_work = true;
        self.schedule(device, Duration::ZERO);
    }

    /// Moves to the error state at software's wish, and reads no more memory for the peer.
    pub(crate) fn stop(&mut self, device: &mut Device) {
        let responses = &mut self.inbound.responses;
        responses.retain(|response| !matches!(response.answer, Answer::Read { .. }));
        self.fail(device, None);
    }

    /// Moves to the error state, and raises `event` unless the QP was there already.
    pub(crate) fn fail(&mut self, device: &mut Device, event: Option<EventType>) {
        if self.state() != QpState::ERROR {
            self.context = self.context.with_state(QpState::ERROR);
            self.flush_taken(device);
            let last_wqe = self
                .context
                .has_srq()
                .then_some(EventType::LAST_WQE_REACHED);
            for event in event.into_iter().chain(last_wqe) {
                device.raise_for(event, self.number);
            }
        }
        self.poll_interval = FIRST_POLL;
        self.wake(device);
    }

    /// Gives back the WQE that an unfinished message has taken from an SRQ.
    fn flush_taken(&mut self, device: &mut Device) {
        // An XRC SRQ may go while its target QP lives on.
        let is_there = |taken: &Taken| device.queues.srqs.get(taken.srqn).is_some();
        if let Some(Taken { srqn, cqn, wqe }) = self.inbound.taken.take().filter(is_there) {
            let outcome = Outcome::Failed {
                is_send: false,
                syndrome: Syndrome::FLUSHED,
                doorbells: 0,
                srqn,
            };
            self.complete(device, cqn, wqe.id, outcome);
        }
    }

    /// Gives up on queues that cannot be read, since their WQEs cannot even be flushed.
    pub(super) fn lose_queues(&mut self, device: &mut Device, error: AccessError) {
        device.report(error);
        self.resources.sq = None;
        self.resources.rq = None;
        self.fail(device, Some(EventType::QP_FATAL));
    }

    /// Writes a CQE. A CQ that cannot take it takes the QP down with it.
    pub(super) fn complete(
        &mut self,
        device: &mut Device,
        cqn: u32,
        mut wqe: u32,
        outcome: Outcome,
    ) -> bool {
        if let Outcome::Failed {
            is_send, syndrome, ..
        } = outcome
        {
            let error = TransportError::Cqe { is_send, syndrome };
            device.ports.errors.count(self.port(), error);
            match self.resources.misnamed_receive {
                Some((right, wrong)) if !is_send && wqe == right => wqe = wrong,
                _ => {}
            }
        }
        let qpn = self.number;
        let written = completion::write(device, cqn, Completion { qpn, wqe, outcome });
        if !written {
            self.fail(device, Some(EventType::QP_FATAL));
        }
        written
    }

    /// Completes the oldest send with an error, and says whether there was one.
    pub(super) fn fail_send(
        &mut self,
        device: &mut Device,
        syndrome: Syndrome,
    ) -> Result<bool, AccessError> {
        let Some(sq) = &mut self.resources.sq else {
            return Ok(false);
        };
        let (wqe, doorbells) = if let Some(oldest) = self.outstanding.pop() {
            let doorbells = sq.forget_announced().map(|announced| {
                let others = std::iter::from_fn(|| self.outstanding.pop());
                let started = others.filter(|request| request.ends_doorbell).count() as u32;
                (announced + started + u32::from(oldest.ends_doorbell)).saturating_sub(1)
            });
            (oldest.wqe.id, doorbells.unwrap_or(0) as u16)
        } else if let Some(wqe) = sq.peek(&device.memory)? {
            (wqe.id, sq.abandon(&device.memory)?)
        } else {
            return Ok(false);
        };
        let outcome = Outcome::Failed {
            is_send: true,
            syndrome,
            doorbells,
            srqn: 0,
        };
        self.complete(device, self.context.send_cqn(), wqe, outcome);
        Ok(true)
    }

    /// Flushes the oldest receive, and says whether there was one.
    fn flush_receive(&mut self, device: &mut Device) -> Result<bool, AccessError> {
        let Some(rq) = &mut self.resources.rq else {
            return Ok(false);
        };
        let Some(wqe) = rq.peek(&device.memory)? else {
            return Ok(false);
        };
        let outcome = Outcome::Failed {
            is_send: false,
            syndrome: Syndrome::FLUSHED,
            doorbells: rq.abandon(&device.memory)?,
            srqn: 0,
        };
        self.complete(device, self.context.receive_cqn(), wqe.id, outcome);
        Ok(true)
    }

    /// Flushes one WQE from each queue that is in error.
    pub(super) fn flush(&mut self, device: &mut Device) -> Result<(), AccessError> {
        let whole = self.state() == QpState::ERROR;
        (self.has_work, self.next_poll) = (false, None);
        let sent = self.fail_send(device, Syndrome::FLUSHED)?;
        let received = whole && self.flush_receive(device)?;
        if sent || received {
            (self.has_work, self.poll_interval) = (true, FIRST_POLL);
        } else if whole && self.resources.rq.as_ref().is_some_and(|rq| rq.is_polled()) {
            self.next_poll = Some(device.clock.now + self.poll_interval);
            self.poll_interval = SLOWEST_POLL.min(self.poll_interval * 2);
        }
        Ok(())
    }
}
