// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP states, the transitions between them, and what a query reports.

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;

use crate::rig::{self, expect, expect_empty, expect_event, expect_state, expect_success};
use crate::rig::{Link, OTHER_PORT, QUIET};
use crate::socket::{Socket, QKEY};
use crate::verbs::sys::{
    IBV_QPS_ERR as ERR, IBV_QPS_INIT as INIT, IBV_QPS_RESET as RESET, IBV_QPS_RTR as RTR,
    IBV_QPS_RTS as RTS, IBV_QPS_SQD as SQD, IBV_QPS_SQE as SQE,
};
use crate::verbs::{sys, Ah, Mr, Operation, Qp, QpAttr, PORT};

pub fn qp_transitions() -> Result<()> {
    const WAY_UP: [sys::ibv_qp_state; 6] = [RESET, INIT, RTR, RTS, SQD, ERR];
    let pd = rig::open()?;
    let (spec, attr) = (rig::spec(&pd, 4, 4)?, Qp::settings(pd.device.address()?));
    for kind in [sys::IBV_QPT_RC, sys::IBV_QPT_UC, sys::IBV_QPT_UD] {
        let qp = Qp::new(&spec, kind)?;
        for (index, &from) in WAY_UP.iter().enumerate() {
            for to in RESET..=ERR {
                let starts = matches!((from, to), (RESET, INIT) | (INIT, RTR) | (RTR, RTS));
                let allowed = starts
                    || matches!(
                        (from, to),
                        (_, RESET) | (INIT, INIT) | (RTS | SQD, RTS | SQD)
                    )
                    || (to == ERR && from != RESET);
                let attempt = || {
                    if qp.query()?.qp_state != from {
                        qp.advance(&WAY_UP[..=index], attr)?;
                    }
                    let outcome = match allowed && !starts {
                        true => qp.move_to(to),
                        false => qp.advance(&[to], attr),
                    };
                    let wanted = allowed.then_some(()).ok_or(Errno::EINVAL);
                    ensure!(outcome == wanted, "got {outcome:?}");
                    expect_state(&qp, if allowed { to } else { from })
                };
                attempt().with_context(|| format!("type {kind}, from state {from} to {to}"))?;
            }
        }
    }
    Ok(())
}

/// Checks that a query returns each of the fields as in `wanted`.
macro_rules! expect_fields {
    ($qp:expr, $wanted:expr, $($($field:ident).+),+) => {
        let found = $qp.query()?;
        $(
            let (found_value, wanted) = (found.$($field).+, $wanted.$($field).+);
            ensure!(found_value == wanted, "{} is {found_value}, not {wanted}", stringify!($($field).+));
        )+
    };
}

pub fn qp_attributes() -> Result<()> {
    let pd = rig::open()?;
    let (device, spec) = (&pd.device, rig::spec(&pd, 4, 4)?);
    let mut attr = QpAttr {
        port_num: OTHER_PORT,
        ah_attr: rig::global(device.path(OTHER_PORT, PORT)?, 0, device.gid(PORT, 0)?),
        alt_ah_attr: device.path(PORT, OTHER_PORT)?,
        alt_port_num: PORT,
        alt_pkey_index: 5,
        alt_timeout: 11,
        pkey_index: 3,
        qp_access_flags: sys::IBV_ACCESS_REMOTE_READ,
        path_mtu: sys::IBV_MTU_512,
        dest_qp_num: 0x12_3456,
        rq_psn: 0xab_cdef,
        sq_psn: 0x65_4321,
        max_rd_atomic: 2,
        max_dest_rd_atomic: 4,
        min_rnr_timer: 9,
        timeout: 17,
        retry_cnt: 5,
        rnr_retry: 3,
        qkey: QKEY,
        ..Default::default()
    };
    attr.ah_attr.sl = 6;

    let qp = Qp::new(&spec, sys::IBV_QPT_RC)?;
    qp.advance(&Qp::START, attr)?;
    expect_fields!(
        qp,
        attr,
        port_num,
        pkey_index,
        qp_access_flags,
        path_mtu,
        dest_qp_num
    );
    expect_fields!(qp, attr, rq_psn, sq_psn, max_rd_atomic, max_dest_rd_atomic);
    expect_fields!(qp, attr, min_rnr_timer, timeout, retry_cnt, rnr_retry);
    expect_fields!(
        qp,
        attr,
        ah_attr.dlid,
        ah_attr.sl,
        ah_attr.port_num,
        ah_attr.is_global
    );
    expect_fields!(
        qp,
        attr,
        ah_attr.grh.hop_limit,
        ah_attr.grh.traffic_class,
        ah_attr.grh.flow_label
    );

    (attr.min_rnr_timer, attr.qp_access_flags) = (20, sys::IBV_ACCESS_REMOTE_WRITE);
    let mask = sys::IBV_QP_MIN_RNR_TIMER | sys::IBV_QP_ACCESS_FLAGS | sys::IBV_QP_ALT_PATH;
    qp.modify(RTS, mask, attr)?;
    expect_fields!(
        qp,
        attr,
        min_rnr_timer,
        qp_access_flags,
        timeout,
        ah_attr.dlid
    );
    expect_fields!(
        qp,
        attr,
        alt_ah_attr.dlid,
        alt_port_num,
        alt_pkey_index,
        alt_timeout
    );

    // A drained QP can move to another port.
    qp.move_to(SQD)?;
    (attr.port_num, attr.ah_attr) = (PORT, device.path(PORT, OTHER_PORT)?);
    (attr.timeout, attr.retry_cnt, attr.pkey_index) = (14, 2, 0);
    let path = sys::IBV_QP_PORT | sys::IBV_QP_AV | sys::IBV_QP_PKEY_INDEX;
    qp.modify(
        SQD,
        path | sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT,
        attr,
    )?;
    expect_fields!(
        qp,
        attr,
        port_num,
        ah_attr.dlid,
        ah_attr.is_global,
        pkey_index,
        timeout,
        retry_cnt
    );

    let qp = Qp::new(&spec, sys::IBV_QPT_UD)?;
    qp.advance(&[INIT], attr)?;
    (attr.port_num, attr.qkey) = (OTHER_PORT, 7);
    qp.advance(&Qp::START, attr)?;
    expect_fields!(qp, attr, port_num, qkey, sq_psn);
    attr.qkey = 8;
    qp.modify(RTS, sys::IBV_QP_QKEY, attr)?;
    expect_fields!(qp, attr, port_num, qkey);
    Ok(())
}

/// What the device advertises can be had, and one more cannot.
pub fn qp_limits() -> Result<()> {
    let pd = rig::open()?;
    let (spec, limits) = (rig::spec(&pd, 1, 1)?, pd.device.query()?.orig_attr);
    let pkeys = pd.device.port(PORT)?.pkey_tbl_len;
    let (requests, entries) = (
        limits.max_qp_wr.unsigned_abs(),
        limits.max_sge.unsigned_abs(),
    );
    for excess in [0, 1] {
        for (what, max_wr, max_sge) in [
            ("requests", requests + excess, 1),
            ("entries", 1, entries + excess),
        ] {
            let sizes = sys::ibv_qp_cap {
                max_send_wr: max_wr,
                max_recv_wr: max_wr,
                max_send_sge: max_sge,
                max_recv_sge: max_sge,
                max_inline_data: 0,
            };
            let outcome = Qp::with(&spec, sys::IBV_QPT_RC, sizes, 0).map(drop);
            ensure!(
                outcome.is_ok() == (excess == 0),
                "{excess} {what} too many gave {outcome:?}"
            );
        }

        let base = Qp::settings(pd.device.address()?);
        let over = |limit: i32| u8::try_from(limit.unsigned_abs() + excess);
        for (what, mut attr) in [
            (
                "port",
                QpAttr {
                    port_num: over(limits.phys_port_cnt.into())?,
                    ..base
                },
            ),
            (
                "P_Key index",
                QpAttr {
                    pkey_index: pkeys - 1 + excess as u16,
                    ..base
                },
            ),
            (
                "initiator depth",
                QpAttr {
                    max_rd_atomic: over(limits.max_qp_init_rd_atom)?,
                    ..base
                },
            ),
            (
                "responder depth",
                QpAttr {
                    max_dest_rd_atomic: over(limits.max_qp_rd_atom)?,
                    ..base
                },
            ),
        ] {
            attr.ah_attr.port_num = attr.port_num;
            let outcome = Qp::new(&spec, sys::IBV_QPT_RC)?.advance(&Qp::START, attr);
            let wanted = (excess == 0).then_some(()).ok_or(Errno::EINVAL);
            ensure!(
                outcome == wanted,
                "{excess} above the last {what} gave {outcome:?}"
            );
        }
    }
    Ok(())
}

/// A reset forgets requests and completions alike.
pub fn qp_reuse() -> Result<()> {
    let pd = rig::open()?;
    let spec = rig::spec(&pd, 8, 8)?;
    let mut qps = [
        Qp::new(&spec, sys::IBV_QPT_RC)?,
        Qp::new(&spec, sys::IBV_QPT_RC)?,
    ];
    for round in 0..3 {
        let used = Link::from_qps(&spec, qps, |_, _| ())?;
        used.exchange(round)?;
        used.responder.receive(100, &[])?;
        used.requester.post(101, Operation::Send, &[])?;
        expect_success(&spec.send_cq, 101, sys::IBV_WC_SEND)?;
        // This one waits for a receive.
        used.requester.post(102, Operation::Send, &[])?;
        qps = [used.requester, used.responder];
        qps.iter().try_for_each(|qp| qp.move_to(RESET))?;
        expect_empty(&spec.send_cq)?;
        expect_empty(&spec.recv_cq)?;
    }
    Ok(())
}

pub fn communication_established() -> Result<()> {
    let pd = rig::open()?;
    let link = Link::new(&pd)?;
    let attr = QpAttr {
        dest_qp_num: link.requester.number(),
        ..Qp::settings(pd.device.address()?)
    };
    link.responder.advance(&[RESET, INIT, RTR], attr)?;
    link.exchange(1)?;
    expect_event(&pd.device, sys::IBV_EVENT_COMM_EST, Some(&link.responder))?;
    link.exchange(2)?;
    rig::expect_no_event(&pd.device)
}

pub fn send_queue_drain() -> Result<()> {
    let pd = rig::open()?;
    let link = Link::new(&pd)?;
    link.exchange(1)?;
    let notify = QpAttr {
        en_sqd_async_notify: 1,
        ..Default::default()
    };
    link.requester
        .modify(SQD, sys::IBV_QP_EN_SQD_ASYNC_NOTIFY, notify)?;
    expect_event(&pd.device, sys::IBV_EVENT_SQ_DRAINED, Some(&link.requester))?;
    ensure!(link.requester.query()?.sq_draining == 0, "still draining");

    link.responder.receive(2, &[])?;
    link.requester.post(3, Operation::Send, &[])?;
    std::thread::sleep(QUIET);
    expect_empty(&link.recv_cq)?;
    link.requester.move_to(RTS)?;
    expect_success(&link.send_cq, 3, sys::IBV_WC_SEND)?;
    expect_success(&link.recv_cq, 2, sys::IBV_WC_RECV).map(drop)
}

/// A datagram that is longer than any MTU stops the send queue alone, until it is restarted.
pub fn send_queue_error() -> Result<()> {
    const TOO_LONG: usize = 4097;
    let pd = rig::open()?;
    let (ah, mr) = (
        &Ah::new(&pd, pd.device.address()?)?,
        Mr::new(&pd, TOO_LONG)?,
    );
    let (failing, peer) = (Socket::new(&pd)?, Socket::new(&pd)?);
    let datagram = Operation::Datagram {
        ah,
        qp: peer.qp.number(),
        qkey: QKEY,
    };
    failing.qp.post(1, datagram, &[mr.local(0..TOO_LONG)])?;
    failing.qp.post(2, datagram, &[mr.local(0..1)])?;
    expect(&failing.send_cq, 1, sys::IBV_WC_LOC_LEN_ERR)?;
    expect(&failing.send_cq, 2, sys::IBV_WC_WR_FLUSH_ERR)?;
    expect_state(&failing.qp, SQE)?;

    peer.send(3, ah, failing.qp.number(), QKEY)?;
    failing.take(3, &peer)?;
    failing.qp.move_to(RTS)?;
    failing.send(4, ah, peer.qp.number(), QKEY)?;
    peer.take(4, &failing).map(drop)
}
