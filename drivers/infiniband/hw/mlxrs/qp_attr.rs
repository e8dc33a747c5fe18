// SPDX-License-Identifier: GPL-2.0

//! Translating the attributes of a QP between ib_core and the core.

use crate::{
    ah,
    context::Context,
    region::rights, //
};
use hca::qp::{
    self as wire,
    QpContext, //
};
use kernel::prelude::*;
use mlxrs_core::{
    hca::Hca,
    qp::transition::{
        self,
        FullPath,
        Paths, //
    }, //
};
use queue::layout::{
    QpLayout,
    QpParams,
    Transport,
    WqParams, //
};
use rdma::{
    mr::{
        Access,
        AccessFlag, //
    },
    qp::{
        AltPath,
        MigrationState,
        QpAttr,
        QpCap,
        QpChange,
        QpFlag,
        QpFlags,
        QpInit,
        QpState,
        QpType, //
    },
    Provider, //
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

pub(crate) fn state(state: QpState) -> wire::QpState {
    encode(&STATES, state)
}

/// Checks a request for a QP against what the adapter has.
pub(crate) fn params(
    hca: &Hca,
    init: &QpInit<'_, impl Provider<Context = Context>>,
) -> Result<QpParams> {
    let (dev, features, limits) = (&hca.caps.dev, &hca.caps.features, hca.limits());
    let is_user = init.user.is_some();
    let transport = match init.qp_type {
        QpType::Rc if dev.rc() => Transport::Rc,
        QpType::Uc if dev.uc() => Transport::Uc,
        QpType::Ud if dev.ud() => Transport::Ud,
        QpType::XrcInitiator if limits.has_xrc() && is_user => Transport::XrcInitiator,
        QpType::XrcTarget if limits.has_xrc() => Transport::XrcTarget,
        QpType::Smi if !is_user => Transport::Smi,
        QpType::Gsi if !is_user => Transport::Gsi,
        QpType::RawPacket if hca.caps.has_roce() && is_user => Transport::RawPacket,
        _ => return Err(EOPNOTSUPP),
    };
    let may_segment = transport == Transport::Ud && !is_user && features.lso;
    let (is_raw, spreads) = (
        transport == Transport::RawPacket,
        init.indirection_table.is_some(),
    );
    let allowed = QpFlags::empty()
        // It would only matter to flows on InfiniBand.
        .with(QpFlag::NetifQp, transport == Transport::Ud && !is_user)
        .with(QpFlag::ScatterFcs, is_raw && !spreads && dev.keep_fcs())
        .with(QpFlag::BlockMulticastLoopback, features.extended)
        .with(QpFlag::IpoibUdLso, may_segment);
    if !allowed.contains_all(init.flags) || spreads && init.cap.max_send_wr != 0 {
        return Err(EOPNOTSUPP);
    }

    let mut cap = match transport {
        Transport::XrcTarget => QpCap::default(),
        Transport::XrcInitiator if init.srq.is_some() => return Err(EINVAL),
        _ => init.cap,
    };
    // A library may lay a receive queue out even for a QP that never uses it.
    if init.srq.is_some() && !is_user {
        (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
    }
    if cap.max_send_wr.max(cap.max_recv_wr) > limits.wq.max_wr
        || cap.max_send_sge.max(cap.max_recv_sge) > limits.wq.max_sge
        || cap.max_inline_data > limits.wq.max_wqe_size
    {
        return Err(EINVAL);
    }
    Ok(QpParams {
        transport,
        send: WqParams {
            max_wr: cap.max_send_wr,
            max_sge: cap.max_send_sge,
        },
        receive: WqParams {
            max_wr: cap.max_recv_wr,
            max_sge: cap.max_recv_sge,
        },
        max_inline: cap.max_inline_data,
        has_rq: init.srq.is_none() && !transport.is_xrc(),
        lso: init.flags.contains(QpFlag::IpoibUdLso),
    })
}

/// The sizes that a QP really has.
pub(crate) fn cap(layout: &QpLayout) -> QpCap {
    QpCap {
        max_send_wr: layout.send.capacity,
        max_recv_wr: layout.receive.capacity,
        max_send_sge: layout.send.max_sge,
        max_recv_sge: layout.receive.max_sge,
        max_inline_data: layout.max_inline,
    }
}

pub(crate) fn change(hca: &Hca, change: &QpChange) -> Result<transition::QpChange> {
    let alternate = |AltPath {
                         path,
                         pkey_index,
                         timeout,
                     }| {
        ah::encode(hca, &path).map(|path| FullPath {
            path,
            pkey_index,
            timeout,
        })
    };
    Ok(transition::QpChange {
        notify_drained: change.notify_drained == Some(true),
        access: change.access.map(rights),
        pkey_index: change.pkey_index,
        port: change.port,
        qkey: change.qkey,
        path: change.path.map(|path| ah::encode(hca, &path)).transpose()?,
        path_mtu: change.path_mtu.map(|mtu| mtu as u8),
        timeout: change.timeout,
        retry_count: change.retry_count,
        rnr_retry: change.rnr_retry,
        min_rnr_timer: change.min_rnr_timer,
        rq_psn: change.rq_psn,
        sq_psn: change.sq_psn,
        max_rd_atomic: change.max_rd_atomic,
        max_dest_rd_atomic: change.max_dest_rd_atomic,
        alt_path: change.alt_path.map(alternate).transpose()?,
        migration_state: change
            .migration_state
            .map(|state| encode(&MIGRATION_STATES, state)),
        dest_qp_num: change.dest_qp_num,
        roce_source: None,
        spread: None,
    })
}

/// Adds what a QP's context says to the attributes that software `knows`.
pub(crate) fn queried(
    hca: &Hca,
    knows: QpAttr,
    transport: Transport,
    context: &QpContext,
    paths: &Paths,
) -> Result<QpAttr> {
    let mut attr = QpAttr {
        state: decode(&STATES, context.state())?,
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
        migration_state: decode(&MIGRATION_STATES, context.migration_state()).unwrap_or_default(),
        dest_qp_num: context.remote_qpn(),
        ..knows
    };
    if transport.is_connected() {
        attr.path = ah::decode(hca, &paths.primary.path);
        attr.alt_path = AltPath {
            path: ah::decode(hca, &paths.alternate.path),
            pkey_index: paths.alternate.pkey_index,
            timeout: paths.alternate.timeout,
        };
        // A migration may have changed the port.
        if attr.state != QpState::Init && attr.path.port != 0 {
            attr.port = attr.path.port;
        }
    }
    Ok(attr)
}
