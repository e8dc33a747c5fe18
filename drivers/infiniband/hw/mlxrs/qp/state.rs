// SPDX-License-Identifier: GPL-2.0

//! Changing and querying the state of a QP.

use super::{
    Owner,
    Qp,
    Setup,
    Transport, //
};
use crate::{
    chip::Chip,
    firmware::{
        Command,
        Failure,
        Undo, //
    },
    hardware::Hardware,
    log2, //
};
use hca::{
    command::{
        input_modifier::SQ_DRAINED_EVENT,
        Opcode, //
    },
    qp::{
        self as wire,
        OptionalParams,
        QpContext,
        QpMailbox,
        Service, //
    }, //
};
use kernel::prelude::*;
use rdma::{
    mr::{
        Access,
        AccessFlag, //
    },
    qp::{
        AltPath,
        MigrationState,
        QpAttr,
        QpChange,
        QpEvent,
        QpState, //
    }, //
};

const STATES: [(QpState, wire::QpState); 8] = [
    (QpState::Reset, wire::QpState::RESET),
    (QpState::Init, wire::QpState::INIT),
    (QpState::Rtr, wire::QpState::RTR),
    (QpState::Rts, wire::QpState::RTS),
    (QpState::Sqd, wire::QpState::SQ_DRAINED),
    (QpState::Sqd, wire::QpState::SQ_DRAINING),
    (QpState::Sqe, wire::QpState::SQ_ERROR),
    (QpState::Error, wire::QpState::ERROR),
];

const MIGRATION_STATES: [(MigrationState, wire::MigrationState); 3] = [
    (MigrationState::Migrated, wire::MigrationState::MIGRATED),
    (MigrationState::Rearm, wire::MigrationState::REARM),
    (MigrationState::Armed, wire::MigrationState::ARMED),
];

fn encode<T: PartialEq, W: Copy + Default>(table: &[(T, W)], value: T) -> W {
    let row = table.iter().find(|(known, _)| *known == value);
    row.map(|&(_, code)| code).unwrap_or_default()
}

fn decode<T: Copy, W: PartialEq>(table: &[(T, W)], code: W) -> Result<T> {
    let row = table.iter().find(|(_, known)| *known == code);
    row.map(|&(value, _)| value).ok_or(EIO)
}

/// What software has to remember between transitions.
pub(super) struct State {
    /// Set while QP0 is ready to receive, as the link is up for just that long.
    link: Option<Undo>,
    /// Set in every state but reset.
    reset: Option<Undo>,
    /// The adapter may have moved on to an error state since.
    state: QpState,
    port: u8,
    access: Access,
    responder_depth: u8,
}

impl State {
    pub(super) fn new(port: u8) -> Self {
        Self {
            link: None,
            reset: None,
            state: QpState::Reset,
            port,
            access: Access::empty(),
            responder_depth: 0,
        }
    }
}

/// A change of state that has been checked.
pub(crate) struct Transition<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) change: &'a QpChange,
    pub(crate) from: QpState,
    pub(crate) to: QpState,
    /// The QP's port, once the change is made.
    pub(crate) port: u8,
    /// The remote operations to allow, if the change affects them.
    access: Option<Access>,
}

/// The attributes of a QP's context that the families encode differently.
pub(crate) struct Paths {
    pub(crate) primary: AltPath,
    pub(crate) alternate: AltPath,
    pub(crate) rnr_retry: u8,
}

impl Transition<'_> {
    pub(crate) fn is(&self, from: QpState, to: QpState) -> bool {
        (self.from, self.to) == (from, to)
    }

    /// Adds the sizes of both queues, on chips that index them and do not only follow links.
    pub(crate) fn with_ring_sizes(&self, context: QpContext) -> QpContext {
        let (send, receive) = (&self.setup.shape.send, &self.setup.shape.receive);
        context
            .with_log_sq_size(log2(send.slots))
            .with_log_sq_stride(send.log_stride.saturating_sub(wire::LOG_STRIDE_BASE))
            .with_log_rq_size(log2(receive.slots))
            .with_log_rq_stride(receive.log_stride.saturating_sub(wire::LOG_STRIDE_BASE))
    }

    /// Timers and retry counts are not checked. Old programs pass too many bits, of which each
    /// field keeps the low ones.
    fn check<C: Chip>(&self, hardware: &Hardware<C>) -> Result {
        let (change, limits) = (self.change, hardware.limits());
        let within =
            |value: Option<u8>, limit: u32| value.is_none_or(|value| u32::from(value) <= limit);
        let port = hardware.port(self.port)?;
        if let Some(alternate) = &change.alt_path {
            if alternate.pkey_index >= hardware.port(alternate.path.port)?.pkeys {
                return Err(EINVAL);
            }
        }
        let valid = change.pkey_index.is_none_or(|index| index < port.pkeys)
            && within(change.max_rd_atomic, limits.initiator_depth)
            && within(change.max_dest_rd_atomic, limits.responder_depth);
        valid.then_some(()).ok_or(EINVAL)
    }

    fn command(&self) -> Result<Command> {
        use QpState::*;
        let mut object = self.setup.qpn;
        let opcode = match (self.from, self.to) {
            (_, Error) => Opcode::TO_ERR_QP,
            (Reset, Init) => Opcode::RST2INIT_QP,
            (Init, Init) => Opcode::INIT2INIT_QP,
            (Init, Rtr) => Opcode::INIT2RTR_QP,
            (Rtr, Rts) => Opcode::RTR2RTS_QP,
            (Rts, Rts) => Opcode::RTS2RTS_QP,
            (Rts, Sqd) => {
                if self.change.notify_drained == Some(true) {
                    object |= SQ_DRAINED_EVENT;
                }
                Opcode::RTS2SQD_QP
            }
            (Sqd, Rts) => Opcode::SQD2RTS_QP,
            (Sqd, Sqd) => Opcode::SQD2SQD_QP,
            (Sqe, Rts) => Opcode::SQERR2RTS_QP,
            _ => return Err(EINVAL),
        };
        Ok(Command::on(opcode, object))
    }

    /// The fields that all chips have in the same place.
    fn mailbox<C: Chip>(&self) -> QpMailbox {
        let (setup, change) = (self.setup, self.change);
        let log_depth = |depth: Option<u8>| log2(u32::from(depth.unwrap_or(0)).next_power_of_two());
        let allows = |flag| self.access.is_some_and(|access| access.contains(flag));
        let service = match setup.transport {
            Transport::Rc => Service::RC,
            Transport::Uc => Service::UC,
            Transport::Ud => Service::UD,
            Transport::XrcInitiator | Transport::XrcTarget => Service::XRC,
            Transport::Smi | Transport::Gsi => Service::MLX,
        };

        let context = QpContext::zeroed()
            .with_state(encode(&STATES, self.to))
            .with_service(service)
            .with_migration_state(encode(
                &MIGRATION_STATES,
                change.migration_state.unwrap_or_default(),
            ))
            .with_qpn(setup.qpn)
            .with_remote_qpn(change.dest_qp_num.unwrap_or(0))
            .with_log_ack_request_frequency(C::LOG_ACK_REQUEST_FREQUENCY)
            .with_log_initiator_depth(log_depth(change.max_rd_atomic))
            .with_retry_count(change.retry_count.unwrap_or(0))
            .with_send_psn(change.sq_psn.unwrap_or(0))
            .with_send_cqn(setup.send_cqn)
            .with_log_responder_depth(log_depth(change.max_dest_rd_atomic))
            .with_remote_read(allows(AccessFlag::RemoteRead))
            .with_remote_write(allows(AccessFlag::RemoteWrite))
            .with_remote_atomic(allows(AccessFlag::RemoteAtomic))
            .with_no_receive_credits(setup.srqn.is_some())
            .with_min_rnr_timer(change.min_rnr_timer.unwrap_or(0))
            .with_receive_psn(change.rq_psn.unwrap_or(0))
            .with_receive_cqn(setup.receive_cqn)
            .with_qkey(change.qkey.unwrap_or(0))
            .with_has_srq(setup.srqn.is_some())
            .with_srqn(setup.srqn.unwrap_or(0));
        let optional = OptionalParams::zeroed()
            .with_ack_timeout(change.timeout.is_some())
            .with_rnr_retry(change.rnr_retry.is_some())
            .with_retry_count(change.retry_count.is_some())
            .with_migration_state(change.migration_state.is_some())
            .with_responder_depth(change.max_dest_rd_atomic.is_some())
            .with_initiator_depth(change.max_rd_atomic.is_some())
            .with_primary_path(change.path.is_some())
            .with_min_rnr_timer(change.min_rnr_timer.is_some())
            .with_qkey(change.qkey.is_some())
            .with_pkey_index(change.pkey_index.is_some())
            .with_remote_read(self.access.is_some())
            .with_remote_write(self.access.is_some())
            .with_remote_atomic(self.access.is_some())
            .with_alternate_path(change.alt_path.is_some());
        QpMailbox::zeroed()
            .with_optional(optional)
            .with_context(context)
    }
}

impl<C: Chip> Qp<C> {
    pub(crate) fn modify(&self, hardware: &Hardware<C>, change: &QpChange) -> Result {
        let mut state = self.control.state.lock();
        let (from, to) = change.transition(state.state)?;
        if to == QpState::Reset {
            self.reset(&mut state);
            return Ok(());
        }

        let access = change.access.unwrap_or(state.access);
        let responder_depth = change.max_dest_rd_atomic.unwrap_or(state.responder_depth);
        // The context has no depth of zero, so that is expressed by refusing reads and atomics.
        let effective = match responder_depth {
            0 => access & AccessFlag::RemoteWrite,
            _ => access,
        };
        let affects_access = change.access.is_some() || change.max_dest_rd_atomic.is_some();
        // A migration may have changed the port since it was set, but a new path says which it is.
        let path_port = change
            .path
            .filter(|_| from == QpState::Sqd)
            .map(|path| path.port);
        let transition = Transition {
            setup: &self.control.setup,
            change,
            from,
            to,
            port: change.port.or(path_port).unwrap_or(state.port),
            access: affects_access.then_some(effective),
        };
        transition.check(hardware)?;

        let map = match &self.owner {
            Owner::Kernel(qp) => &qp.queues.map,
            Owner::User(queue) => &queue.map,
        };
        let mailbox = C::amend_transition(hardware, transition.mailbox::<C>(), map, &transition)?;
        let firmware = &hardware.firmware;
        match firmware.send(transition.command()?, &mailbox) {
            // Its requests are being flushed already, and `ib_drain_qp()` must not fail.
            Err(Failure::Dead) if to == QpState::Error => self.announce_last_request(),
            result => drop(result?),
        }

        if let (Owner::Kernel(qp), QpState::Error) = (&self.owner, to) {
            qp.queues.note_error();
        }

        let reset = || Undo::new(firmware, C::reset_command(self.control.setup.qpn));
        state.reset.get_or_insert_with(reset);
        state.state = to;
        state.port = transition.port;
        state.access = access;
        state.responder_depth = responder_depth;

        if self.control.setup.transport.is_special() {
            self.queues()?
                .set_special_keys(change.qkey, change.pkey_index);
        }
        match (self.control.setup.transport, to) {
            (Transport::Smi, QpState::Rtr) => {
                state.link = Some(hardware.port(state.port)?.open(hardware)?)
            }
            (Transport::Smi, QpState::Error) => state.link = None,
            _ => {}
        }
        Ok(())
    }

    fn announce_last_request(&self) {
        if let Some(queues) = self.queues().ok().filter(|queues| queues.srq.is_some()) {
            queues.handle.event(QpEvent::LastWqeReached);
        }
    }

    fn reset(&self, state: &mut State) {
        *state = State::new(state.port);
        if let Owner::Kernel(qp) = &self.owner {
            qp.attachments
                .iter()
                .flatten()
                .for_each(|attachment| attachment.reset());
            C::clear_queues(&qp.queues);
        }
    }

    pub(crate) fn query(&self, hardware: &Hardware<C>) -> Result<QpAttr> {
        let setup = &self.control.setup;
        let mut state = self.control.state.lock();
        let fixed = QpAttr {
            cap: setup.shape.cap(),
            flags: setup.flags,
            signal_all: setup.signal_all,
            port: state.port,
            ..QpAttr::default()
        };
        if state.reset.is_none() {
            return Ok(fixed);
        }

        let mailbox: QpMailbox = hardware
            .firmware
            .query(Command::on(Opcode::QUERY_QP, setup.qpn))?;
        let context = mailbox.context();
        let paths = C::paths(hardware, &context);
        state.state = decode(&STATES, context.state())?;

        let mut attr = QpAttr {
            state: state.state,
            sq_draining: context.state() == wire::QpState::SQ_DRAINING,
            access: Access::empty()
                .with(AccessFlag::RemoteRead, context.remote_read())
                .with(AccessFlag::RemoteWrite, context.remote_write())
                .with(AccessFlag::RemoteAtomic, context.remote_atomic()),
            pkey_index: paths.primary.pkey_index,
            qkey: context.qkey(),
            path_mtu: u32::from(context.mtu()).try_into().ok(),
            timeout: paths.primary.timeout,
            retry_count: context.retry_count(),
            rnr_retry: paths.rnr_retry,
            min_rnr_timer: context.min_rnr_timer(),
            rq_psn: context.receive_psn(),
            sq_psn: context.send_psn(),
            max_rd_atomic: 1 << context.log_initiator_depth(),
            max_dest_rd_atomic: 1 << context.log_responder_depth(),
            migration_state: decode(&MIGRATION_STATES, context.migration_state())
                .unwrap_or_default(),
            dest_qp_num: context.remote_qpn(),
            ..fixed
        };
        if setup.transport.is_connected() {
            (attr.path, attr.alt_path) = (paths.primary.path, paths.alternate);
            // A migration may have changed the port.
            if state.state != QpState::Init && attr.path.port != 0 {
                attr.port = attr.path.port;
            }
        }
        Ok(attr)
    }
}
