// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's side of its Ethernet links: their state, and the frames that cross them.

use hca::connectx::RuleType;
use wire::{Burst, Frame, RoceError};

use super::lifecycle::Adapter;
use crate::ethernet::{Arrival, EthernetPort, Transmission};
use crate::firmware::Hca;
use crate::management;
use crate::transport::{arrival, frame_receiver, frame_sender, roce};

impl Adapter {
    fn ethernet_port(&self, port: u8) -> Option<&EthernetPort> {
        self.hca.device.ethernet.port(port)
    }

    /// Whether the adapter has such a port, and it can run Ethernet.
    pub fn can_be_ethernet(&self, port: u8) -> bool {
        self.ethernet_port(port).is_some()
    }

    /// Brings a port's Ethernet link up or down, tells the driver, and says whether it is up.
    pub fn train_ethernet(&mut self, number: u8, has_cable: bool) -> bool {
        let device = &mut self.hca.device;
        let Some(port) = device.ethernet.port_mut(number) else {
            return false;
        };
        let is_up = has_cable && port.open;
        port.has_cable = has_cable;
        if std::mem::replace(&mut port.has_link, is_up) != is_up {
            let (index, state) = (device.monitor.index, if is_up { "up" } else { "down" });
            log::info!("hca{index}: the Ethernet link of port {number} is {state}");
            management::raise_port_change(device, number, is_up);
        }
        is_up
    }

    /// The oldest frame that waits to leave a port.
    pub fn peek_frame(&self, port: u8) -> Option<&Transmission> {
        self.ethernet_port(port)?.outbox.front()
    }

    /// Takes that frame. Returns `None` if the port drops it instead.
    pub fn take_frame(&mut self, number: u8) -> Option<Transmission> {
        let Hca { qps, device, .. } = &mut self.hca;
        let port = device.ethernet.port_mut(number)?;
        let sent = port.outbox.pop().filter(|sent| port.transmit(sent));
        if let Some(Transmission { frame, .. }) = &sent {
            frame_receiver::mirror(qps, device, (number, &[RuleType::MIRROR_SENT]), frame);
        }
        frame_sender::resume(qps, device, number);
        sent
    }

    /// Notes whether the switch is holding a port's frames back.
    pub fn set_paused(&mut self, port: u8, paused: bool) {
        let device = &mut self.hca.device;
        if let Some(port) = device.ethernet.port_mut(port) {
            let pauses = &mut port.statistics.pauses_received;
            pauses.set(paused, device.clock.now);
        }
    }

    /// Whether a port asks to be sent no more frames for now. It never does for long.
    pub fn is_congested(&self, port: u8) -> bool {
        self.ethernet_port(port)
            .is_some_and(|port| port.inbox.is_congested())
    }

    /// Takes a frame that came in by a port, or that the QP `sender` has had it loop back.
    pub fn receive_frame(&mut self, number: u8, frame: Frame, sender: Option<u32>) {
        let Hca { qps, device, .. } = &mut self.hca;
        let (has_roce, new) = (device.params.caps.roce(), Arrival { frame, sender });
        let Some(port) = device.ethernet.port_mut(number) else {
            return;
        };
        if !port.admit(&new) {
            return;
        }
        let packet = has_roce.then(|| roce::decode(port, &new.frame));
        let sniffer = match new.frame.is_multicast() {
            true => RuleType::MULTICAST_SNIFFER,
            false => RuleType::UNICAST_SNIFFER,
        };
        // A mirror has seen a frame that is looped back already, as it was sent.
        let watchers = [sniffer, RuleType::MIRROR_RECEIVED];
        let watchers = &watchers[..1 + usize::from(sender.is_none())];
        frame_receiver::mirror(qps, device, (number, watchers), &new.frame);
        match packet {
            None | Some(Err(RoceError::NotRoce)) => {
                if let Some(port) = device.ethernet.port_mut(number) {
                    port.enqueue(new);
                }
                frame_receiver::drain(qps, device, number);
            }
            Some(Ok(packet)) => {
                let looped = sender.is_some();
                arrival::receive_roce(qps, device, number, (&new.frame, packet), looped);
            }
            Some(Err(error)) => {
                let index = device.monitor.index;
                log::debug!("hca{index}: port {number} drops a RoCE packet: {error:?}");
            }
        }
    }

    /// Has the port of the QP `qpn` send a burst that is for an Ethernet link.
    pub fn send_frames(&mut self, qpn: u32, burst: &Burst) {
        let is_lost = self.loses(burst);
        let Hca { qps, device, .. } = &mut self.hca;
        if let Some(qp) = qps.get(qpn).filter(|_| !is_lost) {
            roce::transmit(qp, device, burst);
        }
    }

    /// Counts a frame that came in with a wrong FCS.
    pub fn receive_damaged_frame(&mut self, port: u8) {
        if let Some(port) = self.hca.device.ethernet.port_mut(port) {
            port.statistics.count_fcs_error();
        }
    }
}
