// SPDX-License-Identifier: GPL-2.0

//! The least network driver: an interface whose device takes each packet and sends it nowhere.

use kernel::{
    device::{
        Bound,
        Device, //
    },
    faux,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::Delta, //
};
use net::{
    address::MacAddress,
    ethtool,
    rx,
    stats::{
        LinkStats,
        Traffic, //
    },
    tx,
    DeviceInfo,
    Driver,
    Features,
    Interface,
    Registration,
    Rtnl,
    Waker, //
};

const SLOTS: u32 = 64;

module! {
    type: Sample,
    name: "sink_net",
    description: "An example of a network driver",
    license: "GPL",
}

struct Sample {
    _registration: Registration<Sink>,
}

impl kernel::Module for Sample {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let info = DeviceInfo {
            address: MacAddress([2, 0, 0, 0, 0, 1]),
            port: 0,
            devlink_port: None,
            mtu: 68..=1500,
            max_rx_queues: 1,
            max_tx_queues: 1,
            optional_features: Features::empty(),
            fixed_features: Features::empty(),
            vlan_features: Features::empty(),
            max_tso_size: 0,
            filters_unicast: false,
            tx_timeout: Delta::from_secs(5),
        };
        let parent = Parent(faux::Registration::new(c"sink_net", None)?);
        let interface = Interface::new(parent, info)?;
        let sink = Sink {
            interface: interface.clone(),
            sent: Arc::new([Atomic::new(0), Atomic::new(0)], GFP_KERNEL)?,
        };
        Ok(Self {
            _registration: Registration::new(interface, Arc::new(sink, GFP_KERNEL)?)?,
        })
    }
}

/// Keeps the device bound. In a real driver that is the one that does the DMA.
struct Parent(faux::Registration);

impl AsRef<Device<Bound>> for Parent {
    fn as_ref(&self) -> &Device<Bound> {
        self.0.as_ref().as_ref()
    }
}

struct Sink {
    interface: Arc<Interface<Silence, Drain>>,
    /// Packets and bytes.
    sent: Arc<[Atomic<u64>; 2]>,
}

#[vtable]
impl Driver for Sink {
    type Rx = Silence;
    type Tx = Drain;

    fn open(&self, rtnl: &Rtnl) -> Result {
        for queue in self.interface.tx_queues() {
            let ring = Drain {
                interrupt: queue.waker(),
                sent: self.sent.clone(),
            };
            queue.start(rtnl, queue.load(SLOTS, ring, (), ())?, None)?;
        }
        self.interface.set_carrier(true);
        Ok(())
    }

    fn stop(&self, rtnl: &Rtnl) {
        self.interface.set_carrier(false);
        for queue in self.interface.tx_queues() {
            queue.stop(rtnl);
        }
    }

    fn stats(&self) -> LinkStats {
        let [packets, bytes] = self.sent.each_ref().map(|count| count.load(Relaxed));
        LinkStats {
            tx: Traffic { packets, bytes },
            ..LinkStats::default()
        }
    }
}

#[vtable]
impl ethtool::Operations for Sink {}

/// The transmit ring. A real one has the device's descriptors, and its doorbell.
struct Drain {
    interrupt: Waker,
    sent: Arc<[Atomic<u64>; 2]>,
}

impl tx::Ring for Drain {
    type Sender = ();
    type Completer = ();

    const MAX_SPAN: u16 = 1;

    fn send(&self, sender: &mut (), packet: tx::Outgoing<'_>) -> Result {
        // A real driver calls `packet.map()`, and writes a descriptor for each of the segments.
        if packet.map_nothing().commit(1, false).ends_batch {
            self.flush(sender);
        }
        Ok(())
    }

    /// This device interrupts as soon as its doorbell rings.
    fn flush(&self, _sender: &mut ()) {
        self.interrupt.wake();
    }

    /// A real driver asks its device how far that has come.
    fn complete(&self, _completer: &mut (), packets: &mut tx::Completions<'_>) -> bool {
        let has_more = (0..SLOTS).all(|_| packets.free_through(packets.tail(), || None));
        let traffic = packets.traffic();
        self.sent[0].add(traffic.packets, Relaxed);
        self.sent[1].add(traffic.bytes, Relaxed);
        has_more
    }

    fn arm(&self, _completer: &mut ()) {}
}

/// The receive ring. A real one has an [`rx::Buffers`], and takes a packet from that for each frame.
struct Silence;

impl rx::Ring for Silence {
    fn poll(&mut self, _poll: &rx::Poll, _budget: u32) -> u32 {
        0
    }

    fn arm(&mut self) {}
}
