// SPDX-License-Identifier: GPL-2.0

//! Encoding a change of a QP's state: the command, the context, and the mask of what to apply.

use super::rss::Spread;
use crate::{
    address::{
        DoorbellAddress,
        RingAddress, //
    },
    caps::Caps, //
};
use hca::{
    command::{
        input_modifier::SQ_DRAINED_EVENT,
        Opcode, //
    },
    qp::{
        AddressVector,
        MigrationState,
        OptionalParams,
        QpContext,
        QpMailbox,
        QpState,
        Service,
        LOG_STRIDE_BASE, //
    }, //
};
use queue::{
    layout::{
        log2,
        QpLayout,
        Transport, //
    },
    wqe::Access,
    Error,
    Result, //
};

/// What never changes about a QP.
pub struct QpSetup {
    /// Its number, as the adapter knows it.
    pub qpn: u32,
    /// Its service.
    pub transport: Transport,
    /// It will be asked for large send offload.
    pub lso: bool,
    /// It sends those packets of a QP1 that are of RoCE v2.
    pub sends_v2: bool,
    /// The frames that it receives keep their FCS.
    pub keeps_fcs: bool,
    /// Every send reports a completion.
    pub signal_all: bool,
    /// A process writes its WQEs, so it gets none of the rights of a kernel QP.
    pub is_user: bool,
    /// Its PD.
    pub pd: u32,
    /// The CQ of its sends.
    pub send_cqn: u32,
    /// The CQ of its receives.
    pub receive_cqn: u32,
    /// The SRQ that replaces its receive queue.
    pub srqn: Option<u32>,
    /// The domain of an XRC target, or else zero.
    pub xrcd: u16,
    /// Where its queues lie in its ring.
    pub layout: QpLayout,
    /// That ring.
    pub ring: RingAddress,
    /// Its doorbells.
    pub doorbells: DoorbellAddress,
}

/// The way to a connected QP's peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Path {
    /// The destination. Its port and service level are ignored, as the chips keep those apart.
    pub address: AddressVector,
    /// The local port.
    pub port: u8,
    /// The service level.
    pub service_level: u8,
    /// What it has besides on an Ethernet port.
    pub roce: Option<RoceRoute>,
}

/// The way to a peer over Ethernet.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoceRoute {
    /// The MAC of the next hop.
    pub destination: u64,
    /// Whether packets go in UDP.
    pub is_v2: bool,
}

/// The entries of its port's tables from which a RoCE QP sends.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoceSource {
    /// That of its MAC.
    pub mac_index: u8,
    /// That of its VLAN, if it has one.
    pub vlan_index: Option<u8>,
}

/// A path with the attributes that each of a QP's two paths has for itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct FullPath {
    /// The path.
    pub path: Path,
    /// The index of its P_Key.
    pub pkey_index: u16,
    /// Its acknowledgement timeout.
    pub timeout: u8,
}

/// The attributes of a QP to change. They have the names and meanings that verbs give them.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs)]
pub struct QpChange {
    pub notify_drained: bool,
    pub access: Option<Access>,
    pub pkey_index: Option<u16>,
    pub port: Option<u8>,
    pub qkey: Option<u32>,
    pub path: Option<Path>,
    pub path_mtu: Option<u8>,
    pub timeout: Option<u8>,
    pub retry_count: Option<u8>,
    pub rnr_retry: Option<u8>,
    pub min_rnr_timer: Option<u8>,
    pub rq_psn: Option<u32>,
    pub sq_psn: Option<u32>,
    pub max_rd_atomic: Option<u8>,
    pub max_dest_rd_atomic: Option<u8>,
    pub alt_path: Option<FullPath>,
    pub migration_state: Option<MigrationState>,
    pub dest_qp_num: Option<u32>,
    /// It comes with the path of a RoCE QP, and as a datagram QP gets ready to receive.
    pub roce_source: Option<RoceSource>,
    /// It comes with each change of a raw packet QP that has no receive queue of its own.
    pub spread: Option<Spread>,
}

impl QpChange {
    /// The port that it leaves a QP on, which was in `state` and last known to be on `port`.
    pub fn port_after(&self, port: u8, state: QpState) -> u8 {
        // A migration may have changed the port since it was set, but a new path says which it is.
        let new_path = self.path.filter(|_| state == QpState::SQ_DRAINED);
        self.port.or(new_path.map(|path| path.port)).unwrap_or(port)
    }
}

/// The attributes that software remembers, because a later change depends on them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remembered {
    /// The QP's port.
    pub port: u8,
    /// The remote operations that the consumer has allowed.
    pub access: Access,
    /// The reads and atomics to serve at once.
    pub responder_depth: u8,
    /// What tells its packets from those of other connections, for RoCE v2's UDP source port.
    pub flow: u32,
}

/// The attributes of a QP's context that the families encode differently.
pub struct Paths {
    /// The path in use.
    pub primary: FullPath,
    /// The path to migrate to.
    pub alternate: FullPath,
    /// The retries after an RNR NAK.
    pub rnr_retry: u8,
}

/// How a chip's QP contexts differ.
pub trait QpHal: Sync {
    /// The opcode modifier with which TO_RST_QP works from any state, and has no output.
    fn reset_modifier(&self) -> u8;

    /// Adds the fields that are the chip's own to the mailbox of a transition.
    fn amend(
        &self,
        mailbox: QpMailbox,
        transition: &Transition<'_>,
        caps: &Caps,
    ) -> Result<QpMailbox>;

    /// Decodes the fields that are the chip's own.
    fn paths(&self, context: &QpContext, caps: &Caps) -> Paths;
}

/// A change of state that is within the adapter's limits.
pub struct Transition<'a> {
    pub(crate) setup: &'a QpSetup,
    pub(crate) change: &'a QpChange,
    /// The states before and after.
    pub(crate) states: (QpState, QpState),
    /// What to remember once the change has been made.
    pub next: Remembered,
}

impl<'a> Transition<'a> {
    /// Checks a change against `caps`.
    ///
    /// Timers and retry counts are not checked. Old programs pass too many bits, of which each field
    /// keeps the low ones.
    pub fn new(
        caps: &Caps,
        setup: &'a QpSetup,
        last: Remembered,
        states: (QpState, QpState),
        change: &'a QpChange,
    ) -> Result<Self> {
        let next = Remembered {
            port: change.port_after(last.port, states.0),
            access: change.access.unwrap_or(last.access),
            responder_depth: change.max_dest_rd_atomic.unwrap_or(last.responder_depth),
            flow: match (
                change.path.map(|it| it.address.flow_label()),
                change.dest_qp_num,
            ) {
                (Some(label @ 1..), _) => label,
                // A product is the same at both ends.
                (_, Some(peer)) => setup.qpn.wrapping_mul(peer),
                _ if states.1 == QpState::INIT => setup.qpn,
                _ => last.flow,
            },
        };
        let port = caps.port(next.port)?;
        let suits_port = |path: Path| match port.roce {
            true => path.roce.is_some() && path.port == next.port,
            false => path.roce.is_none(),
        };
        // The old path's LID bits would be taken for an index in the MAC table.
        let needs_path = port.roce && next.port != last.port && states.0 == QpState::SQ_DRAINED;
        if !change.path.map_or(!needs_path, suits_port) || port.roce && change.alt_path.is_some() {
            return Err(Error::Invalid);
        }
        if let Some(alternate) = &change.alt_path {
            if alternate.pkey_index >= caps.port(alternate.path.port)?.pkeys {
                return Err(Error::Invalid);
            }
        }
        let within =
            |value: Option<u8>, limit: u32| value.is_none_or(|value| u32::from(value) <= limit);
        let valid = change.pkey_index.is_none_or(|index| index < port.pkeys)
            && (port.roce || setup.transport != Transport::RawPacket)
            && within(change.max_rd_atomic, caps.limits.initiator_depth)
            && within(change.max_dest_rd_atomic, caps.limits.responder_depth);
        valid
            .then_some(Self {
                setup,
                change,
                states,
                next,
            })
            .ok_or(Error::Invalid)
    }

    /// The command's opcode and input modifier. A move to reset has no mailbox, and is not made here.
    pub fn command(&self) -> Result<(Opcode, u32)> {
        use QpState as S;
        let opcode = match self.states {
            (_, S::ERROR) => Opcode::TO_ERR_QP,
            (S::RESET, S::INIT) => Opcode::RST2INIT_QP,
            (S::INIT, S::INIT) => Opcode::INIT2INIT_QP,
            (S::INIT, S::RTR) => Opcode::INIT2RTR_QP,
            (S::RTR, S::RTS) => Opcode::RTR2RTS_QP,
            (S::RTS, S::RTS) => Opcode::RTS2RTS_QP,
            (S::RTS, S::SQ_DRAINED) => Opcode::RTS2SQD_QP,
            (S::SQ_DRAINED, S::RTS) => Opcode::SQD2RTS_QP,
            (S::SQ_DRAINED, S::SQ_DRAINED) => Opcode::SQD2SQD_QP,
            (S::SQ_ERROR, S::RTS) => Opcode::SQERR2RTS_QP,
            _ => return Err(Error::Invalid),
        };
        let notify = opcode == Opcode::RTS2SQD_QP && self.change.notify_drained;
        Ok((
            opcode,
            self.setup.qpn | if notify { SQ_DRAINED_EVENT } else { 0 },
        ))
    }

    /// The command's mailbox.
    pub fn mailbox(&self, hal: &dyn QpHal, caps: &Caps) -> Result<QpMailbox> {
        let (setup, change) = (self.setup, self.change);
        let log_depth = |depth: Option<u8>| log2(u32::from(depth.unwrap_or(0)).next_power_of_two());
        // The context has no responder depth of zero, so that refuses reads and atomics instead.
        let sets_access = change.access.is_some() || change.max_dest_rd_atomic.is_some();
        let (access, responds) = (
            self.next.access,
            sets_access && self.next.responder_depth != 0,
        );
        let service = match setup.transport {
            Transport::Rc => Service::RC,
            Transport::Uc => Service::UC,
            Transport::Ud => Service::UD,
            Transport::XrcInitiator | Transport::XrcTarget => Service::XRC,
            Transport::Smi | Transport::Gsi | Transport::RawPacket => Service::MLX,
        };
        let context = QpContext::zeroed()
            .with_state(self.states.1)
            .with_service(service)
            .with_migration_state(change.migration_state.unwrap_or(MigrationState::MIGRATED))
            .with_qpn(setup.qpn)
            .with_remote_qpn(change.dest_qp_num.unwrap_or(0))
            .with_log_initiator_depth(log_depth(change.max_rd_atomic))
            .with_retry_count(change.retry_count.unwrap_or(0))
            .with_send_psn(change.sq_psn.unwrap_or(0))
            .with_send_cqn(setup.send_cqn)
            .with_log_responder_depth(log_depth(change.max_dest_rd_atomic))
            .with_remote_read(responds && access.remote_read)
            .with_remote_write(sets_access && access.remote_write)
            .with_remote_atomic(responds && access.remote_atomic)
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
            .with_remote_read(sets_access)
            .with_remote_write(sets_access)
            .with_remote_atomic(sets_access)
            .with_alternate_path(change.alt_path.is_some());
        hal.amend(
            QpMailbox::zeroed()
                .with_optional(optional)
                .with_context(context),
            self,
            caps,
        )
    }

    /// Adds the sizes of both queues, for a chip that indexes them and does not only follow links.
    pub(crate) fn with_ring_sizes(&self, context: QpContext) -> QpContext {
        let QpLayout { send, receive, .. } = &self.setup.layout;
        context
            .with_log_sq_size(log2(send.slots))
            .with_log_sq_stride(send.log_stride.saturating_sub(LOG_STRIDE_BASE))
            .with_log_rq_size(log2(receive.slots))
            .with_log_rq_stride(receive.log_stride.saturating_sub(LOG_STRIDE_BASE))
    }
}
