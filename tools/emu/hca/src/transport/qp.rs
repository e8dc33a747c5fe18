// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair: its state, its completions, and how it fails and flushes.

use std::time::Duration;

use hca::event::EventType;
use hca::qp::{MigrationState, QpContext, QpState, Service};
use hca::wqe::Syndrome;

use super::hal::{Paths, QpHal, QpResources};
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

/// The progress of the oldest send WQE.
#[derive(Default)]
pub(super) struct SendProgress {
    /// Whether a message of the WQE has been sent.
    pub(super) started: bool,
    /// The datagrams of an LSO WQE that have been sent.
    pub(super) frames: usize,
    pub(super) timeouts: u8,
    pub(super) rnr_naks: u8,
    /// Whether the WQE waits for an RNR or ACK timer, which a doorbell does not cut short.
    pub(super) waiting: bool,
}

pub(crate) struct Qp {
    pub(super) number: u32,
    pub(super) hal: &'static dyn QpHal,
    /// The context, in which the state and the PSNs are kept up to date.
    pub(super) context: QpContext,
    pub(super) paths: Paths,
    pub(super) resources: QpResources,
    /// Which special QP this is, if any: 0 for QP0, or 1 for QP1.
    pub(super) special: Option<u32>,
    pub(super) progress: SendProgress,
    /// Whether any packet has arrived, since only the first raises an event.
    pub(super) established: bool,
    /// The result of the last atomic, with which a duplicate request is answered.
    pub(super) last_atomic: [u8; 8],
    /// Whether to raise an event when the send queue has drained.
    pub(super) report_drained: bool,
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
        require!(
            special.is_some() == (service == Service::MLX),
            BadParameter,
            "only QP0 and QP1 are of type MLX"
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
            resources: hal.decode_resources(device, &context, number)?,
            special,
            progress: SendProgress::default(),
            established: false,
            last_atomic: [0; 8],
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

    pub(super) fn is_reliable(&self) -> bool {
        matches!(self.context.service(), Service::RC | Service::XRC)
    }

    pub(super) fn is_datagram(&self) -> bool {
        matches!(self.context.service(), Service::UD | Service::MLX)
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
        if self.state() == QpState::SQ_DRAINING && !self.progress.started {
            self.context = self.context.with_state(QpState::SQ_DRAINED);
            if self.report_drained {
                device.raise_for(EventType::SQ_DRAINED, self.number);
            }
        }
    }

    /// Gives the QP a turn at once, unless it waits for a timer.
    pub(super) fn wake(&self, device: &mut Device) {
        if !self.progress.waiting {
            device.schedule_qp(self.number, Duration::ZERO);
        }
    }

    /// Moves to the error state, and raises `event` unless the QP was there already.
    pub(crate) fn fail(&mut self, device: &mut Device, event: Option<EventType>) {
        if self.state() != QpState::ERROR {
            self.context = self.context.with_state(QpState::ERROR);
            let last_wqe = self
                .context
                .has_srq()
                .then_some(EventType::LAST_WQE_REACHED);
            for event in event.into_iter().chain(last_wqe) {
                device.raise_for(event, self.number);
            }
        }
        self.progress = SendProgress::default();
        self.poll_interval = FIRST_POLL;
        self.wake(device);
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

    /// Completes the oldest WQE of a queue with an error, and says whether there was one.
    pub(super) fn fail_oldest(
        &mut self,
        device: &mut Device,
        is_send: bool,
        syndrome: Syndrome,
    ) -> Result<bool, AccessError> {
        let (queue, cqn) = match is_send {
            true => (&mut self.resources.sq, self.context.send_cqn()),
            false => (&mut self.resources.rq, self.context.receive_cqn()),
        };
        let Some(queue) = queue else { return Ok(false) };
        let Some(wqe) = queue.peek(&device.memory)? else {
            return Ok(false);
        };
        let doorbells = queue.abandon(&device.memory)?;
        let outcome = Outcome::Failed {
            is_send,
            syndrome,
            doorbells,
            srqn: 0,
        };
        self.complete(device, cqn, wqe.id, outcome);
        Ok(true)
    }

    /// Flushes one WQE from each queue that is in error, and schedules the QP's next turn.
    pub(super) fn flush(&mut self, device: &mut Device) -> Result<(), AccessError> {
        let whole = self.state() == QpState::ERROR;
        let sent = self.fail_oldest(device, true, Syndrome::FLUSHED)?;
        let received = whole && self.fail_oldest(device, false, Syndrome::FLUSHED)?;
        if sent || received {
            self.poll_interval = FIRST_POLL;
            self.wake(device);
        } else if whole && self.resources.rq.as_ref().is_some_and(|rq| rq.is_polled()) {
            device.schedule_qp(self.number, self.poll_interval);
            self.poll_interval = SLOWEST_POLL.min(self.poll_interval * 2);
        }
        Ok(())
    }
}
