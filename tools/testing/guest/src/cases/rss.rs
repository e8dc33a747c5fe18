// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive work queues, and the QPs that spread frames over them.

use std::sync::Arc;

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;

use crate::frames::{Protocol::*, *};
use crate::rig::{self, OTHER_PORT};
use crate::verbs::{self, sys, Cq, Flow, Pd, Qp, Table, Wq, PORT};

/// From Microsoft's "Verifying the RSS Hash Calculation": the key, and then each source and
/// destination with the hash of the addresses, and that of the addresses and the ports.
const KEY: [u64; 5] = [
    0x6d5a56da255b0ec2,
    0x4167253d43a38fb0,
    0xd0ca2bcbae7b30b4,
    0x77cb2da38030f20c,
    0x6a42b73bbeac01fa,
];
#[rustfmt::skip]
const VECTORS: [(&str, &str, usize, usize); 4] = [
    ("66.9.149.187:2794", "161.142.100.80:1766", 0x323e8fc2, 0x51ccc178),
    ("153.39.163.191:44251", "202.188.127.2:1303", 0x5d1809c5, 0x10e828a2),
    ("[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c461c, 0xdde51bbf),
    ("[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251", "[fe80::200:f8ff:fe21:67cf]:38024", 0x4b61e985, 0x02d1feef),
];

const ADDRESSES: u32 = sys::IBV_RX_HASH_SRC_IPV4
    | sys::IBV_RX_HASH_DST_IPV4
    | sys::IBV_RX_HASH_SRC_IPV6
    | sys::IBV_RX_HASH_DST_IPV6;
const TCP_PORTS: u32 = sys::IBV_RX_HASH_SRC_PORT_TCP | sys::IBV_RX_HASH_DST_PORT_TCP;
const UDP_PORTS: u32 = sys::IBV_RX_HASH_SRC_PORT_UDP | sys::IBV_RX_HASH_DST_PORT_UDP;

fn wqs(pd: &Arc<Pd>, count: u32, flags: u32) -> Result<Vec<Arc<Wq>>> {
    pd.device.expect_wqs(count)?;
    let wq = |_| Ok(Wq::new(pd, &Cq::new(&pd.device, DEPTH)?, DEPTH, flags)?);
    (0..count).map(wq).collect()
}

/// Makes a queue ready, and fills it.
fn inbox(pd: &Arc<Pd>, wq: &Arc<Wq>) -> Result<Inbox> {
    wq.move_to(sys::IBV_WQS_RDY)?;
    let own = wq.clone();
    Inbox::new(
        pd,
        &wq.cq,
        DEPTH,
        Box::new(move |id, sge| own.receive(id, &[sge])),
    )
}

fn spreader(pd: &Arc<Pd>, table: &Arc<Table>, fields: u32, port: u8) -> verbs::Result<Qp> {
    let key = std::array::from_fn(|index| KEY[index / 8].to_be_bytes()[index % 8]);
    let qp = Qp::spreading(pd, table, fields, key)?;
    start(&qp, port, &Qp::START[..2]).map(|()| qp)
}

pub fn rss_spread() -> Result<()> {
    const QUEUES: usize = 8;
    let pd = rig::open()?;
    let (caps, all) = (
        pd.device.query()?.rss_caps,
        ADDRESSES | TCP_PORTS | UDP_PORTS,
    );
    let offered = caps.rx_hash_fields_mask == all.into()
        && caps.supported_qpts == 1 << sys::IBV_QPT_RAW_PACKET
        && caps.max_rwq_indirection_table_size >= QUEUES as u32;
    ensure!(offered, "the device offers {caps:?}");

    let (sender, wqs) = (Endpoint::sender(&pd)?, wqs(&pd, QUEUES as u32, 0)?);
    let inboxes = wqs
        .iter()
        .map(|wq| inbox(&pd, wq))
        .collect::<Result<Vec<_>>>()?;
    let table = Table::new(&pd.device, &wqs)?;
    for ports in [0, TCP_PORTS, UDP_PORTS] {
        let qp = spreader(&pd, &table, ADDRESSES | ports, PORT)?;
        let _flow = Flow::new(&qp, 0, &[to(RECEIVER)])?;
        for (from, to, of_addresses, with_ports) in VECTORS {
            for (protocol, own) in [(Tcp, TCP_PORTS), (Udp, UDP_PORTS)] {
                let index = if ports == own {
                    with_ports
                } else {
                    of_addresses
                } % QUEUES;
                let wc = sender.pass(&packet(protocol, from, to)?, &inboxes[index]);
                let wc = wc.with_context(|| format!("from {from}, with ports {ports:#x}"))?;
                ensure!(wc.qp == wqs[index].number(), "{wc:?}");
            }
        }
        sender.pass(&tagged(5, frame(RECEIVER, 60)), &inboxes[0])?;
    }
    expect_no_more(&Vec::from_iter(&inboxes))
}

pub fn rss_queue_states() -> Result<()> {
    let pd = rig::open()?;
    let (sender, wqs) = (
        Endpoint::sender(&pd)?,
        wqs(&pd, 1, sys::IBV_WQ_FLAGS_SCATTER_FCS)?,
    );
    let qp = spreader(&pd, &Table::new(&pd.device, &wqs)?, ADDRESSES, PORT)?;
    let (_flow, wq) = (Flow::new(&qp, 0, &[to(RECEIVER)])?, &wqs[0]);
    let refuses = |state| {
        let outcome = wq.move_to(state);
        ensure!(
            outcome == Err(Errno::EINVAL),
            "a move to {state} gives {outcome:?}"
        );
        Ok(())
    };
    for len in [60, 61] {
        refuses(sys::IBV_WQS_ERR)?;
        let inbox = inbox(&pd, wq)?;
        sender.send(&frame(RECEIVER, len))?;
        inbox.expect(&with_fcs(frame(RECEIVER, len)))?;
        wq.move_to(sys::IBV_WQS_ERR)?;
        inbox.expect_flush()?;
        refuses(sys::IBV_WQS_RDY)?;
        wq.move_to(sys::IBV_WQS_RESET)?;
    }
    Ok(())
}

/// A queue's state is the adapter's too while no QP spreads frames over it.
pub fn rss_queue_without_qp() -> Result<()> {
    let pd = rig::open()?;
    let (sender, wqs) = (Endpoint::sender(&pd)?, wqs(&pd, 1, 0)?);
    let table = Table::new(&pd.device, &wqs)?;
    for port in [PORT, OTHER_PORT, PORT] {
        let (inbox, qp) = (
            inbox(&pd, &wqs[0])?,
            spreader(&pd, &table, ADDRESSES, port)?,
        );
        if port == PORT {
            let _flow = Flow::new(&qp, 0, &[to(RECEIVER)])?;
            sender.pass(&frame(RECEIVER, 60), &inbox)?;
        }
        drop(qp);
        wqs[0].move_to(sys::IBV_WQS_ERR)?;
        std::thread::sleep(rig::QUIET);
        ensure!(wqs[0].cq.poll(1)?.len() == 1, "the queue was not flushed");
        wqs[0].move_to(sys::IBV_WQS_RESET)?;
        rig::expect_empty(&wqs[0].cq)?;
    }
    Ok(())
}

pub fn rss_refusals() -> Result<()> {
    let pd = rig::open()?;
    let wqs = wqs(&pd, 4, 0)?;
    for entries in [[1, 2], [0, 2], [1, 0], [0, 0]] {
        let outcome = Table::new(&pd.device, &entries.map(|it| wqs[it].clone())).map(drop);
        ensure!(
            outcome == Err(Errno::EINVAL),
            "{entries:?} gives {outcome:?}"
        );
    }
    let table = Table::new(&pd.device, &wqs[2..])?;
    for fields in [
        sys::IBV_RX_HASH_SRC_IPV4,
        TCP_PORTS,
        ADDRESSES | sys::IBV_RX_HASH_IPSEC_SPI,
    ] {
        let outcome = spreader(&pd, &table, fields, PORT).map(drop);
        ensure!(
            outcome == Err(Errno::EOPNOTSUPP),
            "{fields:#x} gives {outcome:?}"
        );
    }

    // A refusal for its second queue's port must leave the first free.
    let (sender, inbox) = (Endpoint::sender(&pd)?, inbox(&pd, &wqs[2])?);
    let _first = spreader(&pd, &Table::new(&pd.device, &wqs[3..])?, ADDRESSES, PORT)?;
    let outcome = spreader(&pd, &table, ADDRESSES, OTHER_PORT).map(drop);
    ensure!(
        outcome == Err(Errno::EINVAL),
        "a second port gives {outcome:?}"
    );
    let qp = spreader(&pd, &table, ADDRESSES, PORT)?;
    let _flow = Flow::new(&qp, 0, &[to(RECEIVER)])?;
    sender.pass(&frame(RECEIVER, 60), &inbox)?;
    let outcome = qp.move_to_error();
    ensure!(
        outcome == Err(Errno::EOPNOTSUPP),
        "a move to error gives {outcome:?}"
    );
    Ok(())
}
