// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair: its attributes, its states, and how it fails and flushes.

use std::time::Duration;

use hca::{
    command::Opcode,
    event::EventType,
    qp::{AddressVector, MigrationState, OptionalParams, QpContext, QpMailbox, QpState, Service},
    wqe::Syndrome,
};

use super::WorkQueue;
use crate::{
    adapter::{check_uar, Adapter, Completion, Device, Fault, Outcome, Requester},
    violation::Checked,
};

/// A failed QP's receive record is looked at this soon, then ever less often. Draining posts a
/// request just after the failure, and waits for it to be flushed.
const FIRST_POLL: Duration = Duration::from_micros(250);
const SLOWEST_POLL: Duration = Duration::from_millis(64);

#[derive(Clone, Copy, Default)]
pub(crate) struct Path {
    /// With its port and service level, wherever the chip keeps those.
    pub(crate) address: AddressVector,
    pub(crate) pkey_index: u8,
    pub(crate) ack_timeout: u8,
}

/// The attributes that can change and that the chips lay out differently.
#[derive(Clone, Copy, Default)]
pub(crate) struct Paths {
    pub(crate) primary: Path,
    pub(crate) alternate: Path,
    pub(crate) rnr_retry: u8,
}

/// What is fixed when a QP leaves the reset state.
pub(crate) struct Resources {
    pub(crate) pd: u32,
    pub(crate) xrcd: u16,
    pub(crate) fast_registration: bool,
    pub(crate) signal_all: bool,
    /// The address of a receive request, and the wrong one that its error completion gives.
    pub(crate) misnamed_receive: Option<(u32, u32)>,
    pub(crate) sq: Option<Box<dyn WorkQueue>>,
    pub(crate) rq: Option<Box<dyn WorkQueue>>,
}

/// The progress of the oldest send request.
#[derive(Default)]
pub(super) struct Attempts {
    /// Part of it has been sent.
    pub(super) started: bool,
    /// Of a large send: the datagrams sent.
    pub(super) frames: usize,
    pub(super) timeouts: u8,
    pub(super) not_ready: u8,
    /// It waits for a timer, which a doorbell does not cut short.
    pub(super) waiting: bool,
}

pub(crate) struct Qp {
    pub(super) number: u32,
    /// Kept current, the state and sequence numbers too.
    pub(super) context: QpContext,
    pub(super) paths: Paths,
    pub(super) resources: Resources,
    /// 0 or 1 for QP0 or QP1.
    pub(super) special: Option<u32>,
    pub(super) attempts: Attempts,
    /// A packet has arrived.
    pub(super) established: bool,
    /// The result of the last atomic, in case it is asked for again.
    pub(super) last_atomic: [u8; 8],
    /// An event is due when the send queue has drained.
    report_drained: bool,
    poll_interval: Duration,
}

/// The state that a command needs, unless any will do, and the state that it leads to.
pub(crate) fn transition(opcode: Opcode) -> Option<(Option<QpState>, QpState)> {
    let (from, to) = match opcode {
        Opcode::INIT2INIT_QP => (QpState::INIT, QpState::INIT),
        Opcode::INIT2RTR_QP => (QpState::INIT, QpState::RTR),
        Opcode::RTR2RTS_QP => (QpState::RTR, QpState::RTS),
        Opcode::RTS2RTS_QP => (QpState::RTS, QpState::RTS),
        Opcode::SQERR2RTS_QP => (QpState::SQ_ERROR, QpState::RTS),
        Opcode::RTS2SQD_QP => (QpState::RTS, QpState::SQ_DRAINED),
        Opcode::SQD2SQD_QP => (QpState::SQ_DRAINED, QpState::SQ_DRAINED),
        Opcode::SQD2RTS_QP => (QpState::SQ_DRAINED, QpState::RTS),
        Opcode::TO_ERR_QP => return Some((None, QpState::ERROR)),
        _ => return None,
    };
    Some((Some(from), to))
}

impl Qp {
    pub(crate) fn new(device: &Device, number: u32, context: QpContext) -> Checked<Self> {
        let service = context.service();
        let offered = service.name().is_some() && (service != Service::XRC || device.caps.xrc());
        require!(offered, BadParameter, "service type {service}");
        let special = (0..2).find(|&kind| device.special_qps[kind as usize] == Some(number & !1));
        require!(
            special.is_some() == (service == Service::MLX),
            BadParameter,
            "only QP0 and QP1 are of type MLX"
        );

        let mut paths = device.front_end.decode_paths(&context);
        if special.is_some() {
            paths.primary.address = paths.primary.address.with_port(1 + (number % 2) as u8);
        }
        Ok(Self {
            number,
            context: context
                .with_state(QpState::INIT)
                .with_migration_state(MigrationState::MIGRATED),
            paths,
            resources: device
                .front_end
                .decode_resources(device, &context, number)?,
            special,
            attempts: Attempts::default(),
            established: false,
            last_atomic: [0; 8],
            report_drained: false,
            poll_interval: FIRST_POLL,
        })
    }

    pub(crate) fn state(&self) -> QpState {
        self.context.state()
    }

    pub(crate) fn context(&self, device: &Device) -> QpContext {
        device.front_end.encode_paths(self.context, &self.paths)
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

    pub(super) fn offloads_checksums(&self, device: &Device) -> bool {
        self.context.service() == Service::UD && device.init.ipoib_checksum()
    }

    pub(super) fn requester(&self) -> Requester {
        Requester {
            pd: self.resources.pd,
            qpn: self.number,
            privileged: self.context.reserved_lkey(),
        }
    }

    /// Applies what the transition requires, and what else `request` marks.
    pub(crate) fn modify(
        &mut self,
        device: &mut Device,
        to: QpState,
        request: &QpMailbox,
        report_drained: bool,
    ) -> Checked {
        let (new, mut context) = (request.context(), self.context);
        let mut marked = request.optional();
        match (self.state(), to) {
            (QpState::INIT, QpState::RTR) => {
                require!(
                    (1..=device.config.family().max_mtu()).contains(&new.mtu()),
                    BadParameter,
                    "MTU code {}",
                    new.mtu()
                );
                context = context
                    .with_mtu(new.mtu())
                    .with_log_max_message(new.log_max_message())
                    .with_remote_qpn(new.remote_qpn())
                    .with_receive_psn(new.receive_psn());
                marked = marked
                    .with_primary_path(true)
                    .with_schedule_queue(true)
                    .with_responder_depth(true)
                    .with_min_rnr_timer(true);
            }
            (QpState::RTR, QpState::RTS) => {
                context = context.with_send_psn(new.send_psn());
                marked = marked
                    .with_ack_timeout(true)
                    .with_retry_count(true)
                    .with_rnr_retry(true)
                    .with_primary_rnr_retry(true)
                    .with_initiator_depth(true);
            }
            _ => {}
        }

        let marked = device.front_end.translate_marks(marked);
        let marked = marked
            .with_port(marked.port() && self.special.is_none())
            .with_migration_state(marked.migration_state() && device.caps.path_migration());
        let paths = merge_paths(self.paths, &device.front_end.decode_paths(&new), marked);
        let port = paths.primary.address.port();
        require!(
            to == QpState::INIT || device.agent.port(port).is_some(),
            BadParameter,
            "there is no port {port}"
        );
        for path in [paths.primary, paths.alternate] {
            let code = path.address.static_rate();
            device.front_end.check_static_rate(device, code)?;
        }

        let draining = self.state() == QpState::RTS && to == QpState::SQ_DRAINED;
        let was_armed = self.is_armed();
        self.paths = paths;
        self.context = merge_context(context, &new, marked).with_state(to);
        if was_armed && self.is_migrated() {
            self.migrate(device);
        }
        if draining {
            self.context = self.context.with_state(QpState::SQ_DRAINING);
            self.report_drained = report_drained;
            self.finish_draining(device);
        }
        self.wake(device);
        Ok(())
    }

    /// A send queue has drained once no request is under way.
    pub(super) fn finish_draining(&mut self, device: &mut Device) {
        if self.state() == QpState::SQ_DRAINING && !self.attempts.started {
            self.context = self.context.with_state(QpState::SQ_DRAINED);
            if self.report_drained {
                device.raise_for(EventType::SQ_DRAINED, self.number);
            }
        }
    }

    pub(super) fn wake(&self, device: &mut Device) {
        if !self.attempts.waiting {
            device.schedule.set(self.number, device.now);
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
        self.attempts = Attempts::default();
        self.poll_interval = FIRST_POLL;
        self.wake(device);
    }

    /// Gives up on queues that cannot be read, since their requests cannot even be flushed.
    pub(super) fn lose_queues(&mut self, device: &mut Device, fault: Fault) {
        device.note(fault);
        self.resources.sq = None;
        self.resources.rq = None;
        self.fail(device, Some(EventType::QP_FATAL));
    }

    /// Writes a completion. A CQ that cannot take it takes the QP down with it.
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
            device.errors.count_failure(self.port(), is_send, syndrome);
            match self.resources.misnamed_receive {
                Some((right, wrong)) if !is_send && wqe == right => wqe = wrong,
                _ => {}
            }
        }
        let written = device.complete(
            cqn,
            Completion {
                qpn: self.number,
                wqe,
                outcome,
            },
        );
        if !written {
            self.fail(device, Some(EventType::QP_FATAL));
        }
        written
    }

    /// Completes the oldest request of a queue in error, and says whether there was one.
    pub(super) fn retire(
        &mut self,
        device: &mut Device,
        is_send: bool,
        syndrome: Syndrome,
    ) -> Result<bool, Fault> {
        let (queue, cqn) = match is_send {
            true => (&mut self.resources.sq, self.context.send_cqn()),
            false => (&mut self.resources.rq, self.context.receive_cqn()),
        };
        let Some(queue) = queue else { return Ok(false) };
        let Some(wqe) = queue.peek(&device.memory)? else {
            return Ok(false);
        };
        let doorbells = queue.abandon(&device.memory)?;
        self.complete(
            device,
            cqn,
            wqe.id,
            Outcome::Failed {
                is_send,
                syndrome,
                doorbells,
                srqn: 0,
            },
        );
        Ok(true)
    }

    /// Flushes one request from each queue that is in error, and plans the next look.
    pub(super) fn flush(&mut self, device: &mut Device) -> Result<(), Fault> {
        let whole = self.state() == QpState::ERROR;
        let sent = self.retire(device, true, Syndrome::FLUSHED)?;
        let received = whole && self.retire(device, false, Syndrome::FLUSHED)?;
        if sent || received {
            self.poll_interval = FIRST_POLL;
            self.wake(device);
        } else if whole && self.resources.rq.as_ref().is_some_and(|rq| rq.is_polled()) {
            device
                .schedule
                .set(self.number, device.now + self.poll_interval);
            self.poll_interval = SLOWEST_POLL.min(self.poll_interval * 2);
        }
        Ok(())
    }
}

fn pick<T>(marked: bool, new: T, old: T) -> T {
    if marked {
        new
    } else {
        old
    }
}

fn merge_context(old: QpContext, new: &QpContext, marked: OptionalParams) -> QpContext {
    let from = |marked| pick(marked, new, &old);
    old.with_remote_read(from(marked.remote_read()).remote_read())
        .with_remote_write(from(marked.remote_write()).remote_write())
        .with_remote_atomic(from(marked.remote_atomic()).remote_atomic())
        .with_qkey(from(marked.qkey()).qkey())
        .with_min_rnr_timer(from(marked.min_rnr_timer()).min_rnr_timer())
        .with_log_initiator_depth(from(marked.initiator_depth()).log_initiator_depth())
        .with_log_responder_depth(from(marked.responder_depth()).log_responder_depth())
        .with_migration_state(from(marked.migration_state()).migration_state())
        .with_retry_count(from(marked.retry_count()).retry_count())
}

fn merge_paths(old: Paths, new: &Paths, marked: OptionalParams) -> Paths {
    let from = |marked| pick(marked, new, &old);
    let port = from(marked.port()).primary.address.port();
    Paths {
        primary: Path {
            address: from(marked.primary_path()).primary.address.with_port(port),
            pkey_index: from(marked.pkey_index()).primary.pkey_index,
            ack_timeout: from(marked.ack_timeout()).primary.ack_timeout,
        },
        alternate: from(marked.alternate_path()).alternate,
        rnr_retry: from(marked.rnr_retry()).rnr_retry,
    }
}

impl Adapter {
    /// Passes a doorbell to one of a QP's queues. A QP in the reset state ignores it.
    pub(crate) fn ring(&mut self, uar: u32, qpn: u32, is_send: bool, words: [u32; 2]) -> Checked {
        let Some(qp) = self.qps.get_mut(qpn) else {
            return Ok(());
        };
        check_uar(qpn, qp.context.uar(), uar)?;
        if let Some(queue) = pick(is_send, &mut qp.resources.sq, &mut qp.resources.rq) {
            queue.doorbell(&self.device.memory, words)?;
        }
        qp.wake(&mut self.device);
        Ok(())
    }
}
