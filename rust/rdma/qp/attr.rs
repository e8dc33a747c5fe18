// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair.

use crate::{
    ah::AhAttr,
    bindings,
    mr::Access,
    port::{
        self,
        Mtu, //
    }, //
};
use kernel::prelude::*;

c_enum! {
    /// The service that a queue pair gives.
    pub enum QpType {
        /// QP0, for subnet management.
        Smi = IB_QPT_SMI,
        /// QP1, for general services.
        Gsi = IB_QPT_GSI,
        /// Reliable connection.
        Rc = IB_QPT_RC,
        /// Unreliable connection.
        Uc = IB_QPT_UC,
        /// Unreliable datagram.
        Ud = IB_QPT_UD,
        /// The sending end of an extended reliable connection.
        XrcInitiator = IB_QPT_XRC_INI,
        /// The receiving end of an extended reliable connection.
        XrcTarget = IB_QPT_XRC_TGT,
        /// Whole Ethernet frames.
        RawPacket = IB_QPT_RAW_PACKET,
    }
}

c_flags! {
    /// The options of a queue pair.
    pub struct QpFlags(u32) of QpFlag {
        /// It will be asked to segment large sends.
        IpoibUdLso = IB_QP_CREATE_IPOIB_UD_LSO,
        /// It must not receive its own multicast messages.
        BlockMulticastLoopback = IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK,
        /// It serves a network interface. IPoIB says so if the device has flows.
        NetifQp = IB_QP_CREATE_NETIF_QP,
        /// The frames that it receives keep their FCS.
        ScatterFcs = IB_QP_CREATE_SCATTER_FCS,
    }
}

c_enum! {
    /// The state of a queue pair.
    #[derive(Default)]
    pub enum QpState {
        /// Empty and unconfigured.
        #[default]
        Reset = IB_QPS_RESET,
        /// Receives may be posted.
        Init = IB_QPS_INIT,
        /// Ready to receive.
        Rtr = IB_QPS_RTR,
        /// Ready to send.
        Rts = IB_QPS_RTS,
        /// The send queue is draining or drained.
        Sqd = IB_QPS_SQD,
        /// The send queue is in error.
        Sqe = IB_QPS_SQE,
        /// Every request is flushed.
        Error = IB_QPS_ERR,
    }
}

c_enum! {
    /// The state of automatic path migration.
    #[derive(Default)]
    pub enum MigrationState {
        /// There is no alternate path to move to.
        #[default]
        Migrated = IB_MIG_MIGRATED,
        /// This end has an alternate path.
        Rearm = IB_MIG_REARM,
        /// Both ends have one.
        Armed = IB_MIG_ARMED,
    }
}

/// The sizes of a queue pair.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct QpCap {
    /// The most requests on the send queue.
    pub max_send_wr: u32,
    /// The most requests on the receive queue.
    pub max_recv_wr: u32,
    /// The most entries in a send request.
    pub max_send_sge: u32,
    /// The most entries in a receive request.
    pub max_recv_sge: u32,
    /// The most bytes of inline data in a send request.
    pub max_inline_data: u32,
}

impl QpCap {
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        let mut cap = Self::default();
        copy_fields!(raw => cap:
            max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data,
        );
        cap
    }

    /// Overwrites the provider's fields of `raw`, and leaves `ib_core`'s.
    pub(crate) fn store(self, raw: &mut bindings::ib_qp_cap) {
        copy_fields!(self => raw:
            max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data,
        );
    }
}

/// The path that a connection can migrate to.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct AltPath {
    /// The path, with its port.
    pub path: AhAttr,
    /// The index of its P_Key.
    pub pkey_index: u16,
    /// Its acknowledgement timeout.
    pub timeout: u8,
}

/// The attributes of a queue pair to change.
///
/// Ports exist, and P_Key indices are within the table of the port that comes with them, or else
/// of the QP's port. Other numbers come straight from the consumer, and may be too large.
#[derive(Clone, Copy, Debug)]
pub struct QpChange {
    qp_type: QpType,
    mask: u32,
    /// The state to move to.
    pub state: Option<QpState>,
    /// The state that the consumer takes it to be in.
    pub cur_state: Option<QpState>,
    /// Whether to raise an event when the send queue has drained.
    pub notify_drained: Option<bool>,
    /// The remote operations to allow.
    pub access: Option<Access>,
    /// The index of the P_Key.
    pub pkey_index: Option<u16>,
    /// The port.
    pub port: Option<u8>,
    /// The Q_Key.
    pub qkey: Option<u32>,
    /// The primary path.
    pub path: Option<AhAttr>,
    /// The path's MTU.
    pub path_mtu: Option<Mtu>,
    /// The acknowledgement timeout, as 4.096 µs times 2 to this power. Zero is none.
    pub timeout: Option<u8>,
    /// How often to retry after a timeout.
    pub retry_count: Option<u8>,
    /// How often to retry after an RNR NAK. Seven is for ever.
    pub rnr_retry: Option<u8>,
    /// The delay to ask for in an RNR NAK, coded as in that packet.
    pub min_rnr_timer: Option<u8>,
    /// The next sequence number to receive.
    pub rq_psn: Option<u32>,
    /// The next sequence number to send.
    pub sq_psn: Option<u32>,
    /// The most reads and atomics to have outstanding.
    pub max_rd_atomic: Option<u8>,
    /// The most reads and atomics to serve at once.
    pub max_dest_rd_atomic: Option<u8>,
    /// The alternate path.
    pub alt_path: Option<AltPath>,
    /// The state of path migration.
    pub migration_state: Option<MigrationState>,
    /// The QP at the other end.
    pub dest_qp_num: Option<u32>,
}

impl QpChange {
    /// # Safety
    ///
    /// These are the arguments of `modify_qp` on one of this crate's devices.
    pub(crate) unsafe fn from_raw(
        qp: *mut bindings::ib_qp,
        attr: *const bindings::ib_qp_attr,
        mask: u32,
    ) -> Result<Self> {
        if mask & !bindings::IB_QP_ATTR_STANDARD_BITS != 0 {
            return Err(EOPNOTSUPP);
        }

        /// Reads a field if the mask names it. Consumers leave the others uninitialised.
        macro_rules! field {
            ($bit:ident, $field:ident) => {
                // SAFETY: `attr` is valid, and the mask says that this field is set.
                (mask & bindings::$bit != 0).then(|| unsafe { (*attr).$field })
            };
        }

        // SAFETY: The QP is valid. A concurrent change may write `port`, so it is read once.
        let (device, qp_type, qp_port) = unsafe {
            (
                (*qp).device,
                (*qp).qp_type,
                (&raw const (*qp).port).read_volatile(),
            )
        };
        let check_pkey = |port: u32, index: u16| {
            // SAFETY: A device with a QP is registered.
            let length = unsafe { port::immutable(device, port) }?.pkey_tbl_len;
            (c_int::from(index) < length).then_some(index).ok_or(EINVAL)
        };

        let port = field!(IB_QP_PORT, port_num);
        let path = (mask & bindings::IB_QP_AV != 0)
            // SAFETY: The device is registered, and the mask says that the path is set.
            .then(|| unsafe { AhAttr::from_raw(device, &raw const (*attr).ah_attr) });
        // SAFETY: Likewise, and this bit covers all four fields.
        let alt_path = (mask & bindings::IB_QP_ALT_PATH != 0).then(|| unsafe {
            let path = AhAttr {
                port: port::validate(device, (*attr).alt_port_num)?,
                ..AhAttr::from_raw(device, &raw const (*attr).alt_ah_attr)?
            };
            Ok::<_, Error>(AltPath {
                path,
                pkey_index: check_pkey(path.port.into(), (*attr).alt_pkey_index)?,
                timeout: (*attr).alt_timeout,
            })
        });

        Ok(Self {
            qp_type: qp_type.try_into()?,
            mask,
            state: convert(field!(IB_QP_STATE, qp_state))?,
            cur_state: convert(field!(IB_QP_CUR_STATE, cur_qp_state))?,
            notify_drained: field!(IB_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify)
                .map(|enable| enable != 0),
            access: field!(IB_QP_ACCESS_FLAGS, qp_access_flags)
                .map(|bits| Access::from_bits_truncate(bits as u32)),
            pkey_index: field!(IB_QP_PKEY_INDEX, pkey_index)
                .map(|index| check_pkey(port.unwrap_or(qp_port), index))
                .transpose()?,
            port: port
                // SAFETY: The device is valid.
                .map(|port| unsafe { port::validate(device, port) })
                .transpose()?,
            qkey: field!(IB_QP_QKEY, qkey),
            path: path.transpose()?,
            path_mtu: convert(field!(IB_QP_PATH_MTU, path_mtu))?,
            timeout: field!(IB_QP_TIMEOUT, timeout),
            retry_count: field!(IB_QP_RETRY_CNT, retry_cnt),
            rnr_retry: field!(IB_QP_RNR_RETRY, rnr_retry),
            min_rnr_timer: field!(IB_QP_MIN_RNR_TIMER, min_rnr_timer),
            rq_psn: field!(IB_QP_RQ_PSN, rq_psn),
            sq_psn: field!(IB_QP_SQ_PSN, sq_psn),
            max_rd_atomic: field!(IB_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
            max_dest_rd_atomic: field!(IB_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
            alt_path: alt_path.transpose()?,
            migration_state: convert(field!(IB_QP_PATH_MIG_STATE, path_mig_state))?,
            dest_qp_num: field!(IB_QP_DEST_QPN, dest_qp_num),
        })
    }

    /// Returns the states before and after this change, of a QP last known to be in `state`.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the specification forbids the transition, or the consumer gave too few or too
    /// many attributes for it.
    pub fn transition(&self, state: QpState) -> Result<(QpState, QpState)> {
        let from = self.cur_state.unwrap_or(state);
        let to = self.state.unwrap_or(from);
        // SAFETY: The function indexes a table by both states and the type, which are in range.
        let allowed = unsafe {
            bindings::ib_modify_qp_is_ok(from as u32, to as u32, self.qp_type as u32, self.mask)
        };
        allowed.then_some((from, to)).ok_or(EINVAL)
    }
}

fn convert<E: TryFrom<u32, Error = Error>>(value: Option<u32>) -> Result<Option<E>> {
    value.map(E::try_from).transpose()
}

/// The attributes of a queue pair. Those that [`QpChange`] also has are described there.
#[derive(Clone, Copy, Debug, Default)]
pub struct QpAttr {
    /// The state.
    pub state: QpState,
    /// Whether the send queue is still draining, in [`QpState::Sqd`].
    pub sq_draining: bool,
    /// The sizes.
    pub cap: QpCap,
    /// The options that it was created with.
    pub flags: QpFlags,
    /// Whether every send request reports a completion.
    pub signal_all: bool,
    /// The remote operations allowed.
    pub access: Access,
    /// The index of the P_Key.
    pub pkey_index: u16,
    /// The port.
    pub port: u8,
    /// The Q_Key.
    pub qkey: u32,
    /// The primary path.
    pub path: AhAttr,
    /// The path's MTU, if it has one.
    pub path_mtu: Option<Mtu>,
    /// The acknowledgement timeout.
    pub timeout: u8,
    /// The retries after a timeout.
    pub retry_count: u8,
    /// The retries after an RNR NAK.
    pub rnr_retry: u8,
    /// The delay asked for in an RNR NAK.
    pub min_rnr_timer: u8,
    /// The next sequence number to receive.
    pub rq_psn: u32,
    /// The next sequence number to send.
    pub sq_psn: u32,
    /// The most reads and atomics outstanding.
    pub max_rd_atomic: u8,
    /// The most reads and atomics served at once.
    pub max_dest_rd_atomic: u8,
    /// The alternate path.
    pub alt_path: AltPath,
    /// The state of path migration.
    pub migration_state: MigrationState,
    /// The QP at the other end.
    pub dest_qp_num: u32,
}

impl QpAttr {
    pub(crate) fn to_raw(self) -> bindings::ib_qp_attr {
        let mut raw = bindings::ib_qp_attr {
            qp_state: self.state as u32,
            cur_qp_state: self.state as u32,
            sq_draining: self.sq_draining.into(),
            qp_access_flags: u32::from(self.access) as c_int,
            port_num: self.port.into(),
            ah_attr: self.path.to_raw(),
            path_mtu: self.path_mtu.map_or(0, |mtu| mtu as u32),
            retry_cnt: self.retry_count,
            alt_ah_attr: self.alt_path.path.to_raw(),
            alt_port_num: self.alt_path.path.port.into(),
            alt_pkey_index: self.alt_path.pkey_index,
            alt_timeout: self.alt_path.timeout,
            path_mig_state: self.migration_state as u32,
            ..Default::default()
        };
        copy_fields!(self => raw:
            pkey_index, qkey, timeout, rnr_retry, min_rnr_timer, rq_psn, sq_psn, max_rd_atomic,
            max_dest_rd_atomic, dest_qp_num,
        );
        self.cap.store(&mut raw.cap);
        raw
    }
}
