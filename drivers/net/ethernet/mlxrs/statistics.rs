// SPDX-License-Identifier: GPL-2.0

//! A port's counts, as `ip -s link` and `ethtool -S` show them.

use crate::{
    config::Limits,
    counters::Counters, //
};
use kernel::prelude::*;
use mlxrs_core::ethernet::statistics::Counter;
use net::{
    ethtool::{
        PerDirection,
        Report, //
    },
    stats::LinkStats, //
};

pub(crate) fn link_stats(counters: &Counters) -> LinkStats {
    use Counter::*;
    let total = |parts: &[u64]| parts.iter().copied().fold(0, u64::wrapping_add);
    let wrong_lengths = [
        RxGiants,
        RxTooShort,
        RxRunts,
        RxJabbers,
        RxLengthField,
        RxTypeField,
    ];
    let rx_length_errors = total(&[
        counters.of_port(&wrong_lengths),
        counters.of_rx(|it| &it.bad_length),
    ]);
    let damaged = counters.of_port(&[RxFcsErrors, RxSymbolErrors]);
    LinkStats {
        rx: counters.rx.iter().map(|it| it.traffic.get()).sum(),
        tx: counters
            .tx
            .iter()
            .map(|it| it.completed.traffic.get())
            .sum(),
        rx_errors: total(&[rx_length_errors, damaged, counters.of_rx(|it| &it.bad_cqe)]),
        tx_errors: total(&[
            counters.of_port(&[TxGiants]),
            counters.of_tx(|it| &it.completed.bad_cqe),
        ]),
        rx_dropped: total(&[
            counters.of_port(&[RxDiscards]),
            counters.of_rx(|it| &it.no_memory),
        ]),
        tx_dropped: counters.of_port(&[TxDiscards]),
        multicast: counters.of_port(&[RxMulticast]),
        rx_length_errors,
        rx_crc_errors: counters.of_port(&[RxFcsErrors]),
        rx_missed_errors: counters.of_port(&[RxOverflows]),
    }
}

/// Lists the counts, with those of each of the `queues` in use. A count that `mlx4_en` has too has
/// the same name.
pub(crate) fn report(
    counters: &Counters,
    limits: &Limits,
    queues: PerDirection,
    report: &mut Report<'_>,
) {
    let link = link_stats(counters);
    for (name, value) in [
        ("rx_packets", link.rx.packets),
        ("tx_packets", link.tx.packets),
        ("rx_bytes", link.rx.bytes),
        ("tx_bytes", link.tx.bytes),
        ("rx_errors", link.rx_errors),
        ("tx_errors", link.tx_errors),
        ("rx_dropped", link.rx_dropped),
        ("tx_dropped", link.tx_dropped),
        ("multicast", link.multicast),
        ("rx_length_errors", link.rx_length_errors),
        ("tso_packets", counters.of_tx(|it| &it.tso)),
        ("xmit_more", counters.of_tx(|it| &it.xmit_more)),
        ("tx_blueflame", counters.of_tx(|it| &it.blueflame)),
        ("tx_timeout", counters.tx_timeouts.get()),
        ("ring_restarts", counters.restarts.get()),
        ("rx_csum_good", counters.of_rx(|it| &it.checksum_good)),
        ("rx_bad_cqes", counters.of_rx(|it| &it.bad_cqe)),
        ("tx_bad_cqes", counters.of_tx(|it| &it.completed.bad_cqe)),
        ("rx_xdp_drop", counters.of_rx(|it| &it.xdp_drop)),
        ("rx_xdp_aborted", counters.of_rx(|it| &it.xdp_aborted)),
        ("rx_xdp_redirect", counters.of_rx(|it| &it.xdp_redirect)),
        ("rx_xdp_tx", counters.of_rx(|it| &it.xdp_tx)),
        ("rx_xdp_tx_full", counters.of_rx(|it| &it.xdp_tx_full)),
    ] {
        report.add(fmt!("{}", name), value);
    }
    for &(counter, name) in Counter::ALL {
        if limits.counts_pauses || !matches!(counter, Counter::RxPauses | Counter::TxPauses) {
            report.add(fmt!("{}", name), counters.of_port(&[counter]));
        }
    }
    for (index, queue) in (0..queues.tx).zip(&counters.tx) {
        let traffic = queue.completed.traffic.get();
        report.add(fmt!("tx{}_packets", index), traffic.packets);
        report.add(fmt!("tx{}_bytes", index), traffic.bytes);
    }
    for (index, queue) in (0..queues.rx).zip(&counters.rx) {
        let traffic = queue.traffic.get();
        report.add(fmt!("rx{}_packets", index), traffic.packets);
        report.add(fmt!("rx{}_bytes", index), traffic.bytes);
        report.add(fmt!("rx{}_dropped", index), queue.no_memory.get());
    }
}
