// SPDX-License-Identifier: GPL-2.0

//! Building a port's rings, and putting them in the place of those that it has.

use crate::{
    alarm::Alarm,
    clock::Clock,
    config::Config,
    counters::Counters,
    datapath::{
        context::Context,
        rx::{
            RxRing,
            RxRings, //
        },
        tx::TxRing, //
    }, //
};
use hca::connectx::HashFunction;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::Arc,
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use mlxrs_core::ethernet::{
    port::Port as HwPort,
    qp::{
        Qpns,
        RssQp,
        Spread, //
    }, //
};
use net::{
    ethtool,
    tx::Loaded,
    Feature,
    Rtnl, //
};

/// How long all old rings together get to finish their work. It only runs out if the link is paused
/// or the adapter is stuck.
const DRAIN_TIMEOUT: Delta = Delta::from_secs(2);
const DRAIN_INTERVAL: Delta = Delta::from_micros(50);

/// How long a frame that has been steered may take to reach its CQ.
const PIPELINE_DELAY: Delta = Delta::from_millis(2);

pub(crate) type Interface = net::Interface<RxRings, TxRing>;

/// The parts of a port that its rings use, and that outlast them.
pub(crate) struct Shared {
    pub(crate) interface: Arc<Interface>,
    pub(crate) counters: Counters,
    pub(crate) alarm: Arc<Alarm>,
    pub(crate) clock: Arc<Clock>,
}

/// What the control path keeps of a set of rings. The rings themselves go to the interface's queues.
pub(crate) struct RingSet {
    pub(crate) rss: RssQp,
    pub(crate) qpns: Arc<Qpns>,
    pub(crate) rx_cqns: KVec<u32>,
    pub(crate) tx_cqns: KVec<u32>,
}

/// The rings of a set that are in no queue yet. Drop the set's RSS QP first.
pub(crate) struct NewRings {
    rx: KVec<KBox<RxRing>>,
    tx: KVec<Loaded<TxRing>>,
}

/// Builds rings for `config`. Nothing else changes, whether or not that succeeds.
#[inline(never)]
pub(crate) fn build(
    rtnl: &Rtnl,
    shared: &Shared,
    port: &HwPort,
    config: &Config,
) -> Result<(RingSet, NewRings)> {
    let qpns = Qpns::new(port, config.features.contains(Feature::Loopback))?;
    let context = Context {
        port,
        config,
        qpns: &qpns,
        alarm: &shared.alarm,
        clock: &shared.clock,
    };
    let (interface, counters) = (&shared.interface, &shared.counters);
    let mut rings = NewRings {
        rx: KVec::new(),
        tx: KVec::new(),
    };
    let (mut rx_cqns, mut tx_cqns) = (KVec::new(), KVec::new());

    let queues = interface.rx_queues().iter().zip(&counters.rx);
    for (index, (queue, counters)) in queues.take(config.queues.rx as usize).enumerate() {
        let ring = RxRing::new(rtnl, &context, (index, queue), counters)?;
        rx_cqns.push(ring.cqn(), GFP_KERNEL)?;
        rings.rx.push(ring, GFP_KERNEL)?;
    }
    let queues = interface.tx_queues().iter().zip(&counters.tx);
    for (index, (queue, counters)) in queues.take(config.queues.tx as usize).enumerate() {
        let (ring, cqn) = TxRing::load(&context, (index, queue), counters)?;
        tx_cqns.push(cqn, GFP_KERNEL)?;
        rings.tx.push(ring, GFP_KERNEL)?;
    }
    let spread = Spread {
        queues: config.rss_queues(),
        function: match config.rss.function {
            ethtool::HashFunction::Toeplitz => HashFunction::TOEPLITZ,
            ethtool::HashFunction::Xor => HashFunction::XOR,
        },
        key: &config.rss.key,
        strips_vlan: config.strips_vlan(),
    };
    let set = RingSet {
        rss: RssQp::new(&qpns, spread, *rx_cqns.first().ok_or(EINVAL)?)?,
        qpns,
        rx_cqns,
        tx_cqns,
    };
    Ok((set, rings))
}

/// Waits for old rings, within one limit for all.
pub(crate) struct Patience<'a> {
    since: Instant<Monotonic>,
    port: &'a HwPort,
}

impl<'a> Patience<'a> {
    pub(crate) fn new(port: &'a HwPort) -> Self {
        Self {
            since: Instant::now(),
            port,
        }
    }

    fn wait_until(&self, is_done: impl Fn() -> bool) {
        let left = Delta::from_nanos(DRAIN_TIMEOUT.as_nanos() - self.since.elapsed().as_nanos());
        let is_over = || Ok(is_done() || self.port.hca().cmd.is_stopped());
        // If it runs out, the packets that are left are dropped with their ring.
        let _ = read_poll_timeout(is_over, |&is_over| is_over, DRAIN_INTERVAL, left);
    }
}

impl NewRings {
    /// Has the receive queues poll the new rings, and any old ones too. Steering may then name them.
    pub(crate) fn start_rx(&mut self, rtnl: &Rtnl, interface: &Interface, port: &HwPort) -> Result {
        let queues = interface.rx_queues().iter().enumerate();
        for (ring, (index, queue)) in self.rx.drain_all().zip(queues) {
            let mut ring = Some(ring);
            let leftover = queue.with(|rings| ring.take().and_then(|ring| rings.succeed(ring)));
            drop(leftover);
            if let Some(current) = ring {
                let rings = RxRings {
                    current,
                    previous: None,
                };
                queue.start(rtnl, rings, port.adapter.irq(index))?;
            }
            // The poll arms the new CQ.
            queue.schedule();
        }
        Ok(())
    }

    /// Moves each transmit queue to its new ring, once the old one has sent all that it has. That
    /// keeps packets in order, and the stack holds new ones meanwhile. Further queues are stopped.
    pub(crate) fn start_tx(
        &mut self,
        rtnl: &Rtnl,
        interface: &Interface,
        patience: &Patience<'_>,
    ) -> Result {
        let mut rings = self.tx.drain_all();
        for (index, queue) in interface.tx_queues().iter().enumerate() {
            queue.hold(rtnl);
            patience.wait_until(|| queue.is_idle());
            let Some(ring) = rings.next() else {
                queue.stop(rtnl);
                continue;
            };
            if queue
                .start(rtnl, ring, patience.port.adapter.irq(index))?
                .is_none()
            {
                queue.bind_to_cpu(rtnl);
            }
        }
        Ok(())
    }
}

/// Frees the `old` set, which steering no longer names, once its frames have reached the stack.
/// The first `kept` queues have new rings.
pub(crate) fn retire(rtnl: &Rtnl, interface: &Interface, old: RingSet, kept: usize, port: &HwPort) {
    fsleep(PIPELINE_DELAY);
    let count = old.rx_cqns.len();
    drop(old);
    let patience = Patience::new(port);
    for (index, queue) in interface.rx_queues().iter().enumerate().take(count) {
        let is_drained = |rings: &mut RxRings| {
            rings
                .previous
                .as_ref()
                .unwrap_or(&rings.current)
                .is_drained()
        };
        patience.wait_until(|| {
            queue.schedule();
            queue.with(is_drained).unwrap_or(true)
        });
        if index < kept {
            let previous = queue.with(|rings| rings.previous.take());
            drop(previous);
        } else {
            queue.stop(rtnl);
        }
    }
}

/// Stops all queues, and frees their rings with what is in them.
pub(crate) fn stop(rtnl: &Rtnl, interface: &Interface) {
    for queue in interface.tx_queues() {
        queue.stop(rtnl);
    }
    for queue in interface.rx_queues() {
        queue.stop(rtnl);
    }
}
