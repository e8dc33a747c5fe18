// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries a QP's packets in the frames of an Ethernet port, and finds the packets among those.

use wire::{Burst, Frame, RoceError};

use super::qp::Qp;
use crate::device::Device;
use crate::ethernet::EthernetPort;
use crate::injection::Occasion;

/// Puts a frame for each packet in the outbox of the QP's port.
pub(crate) fn transmit(qp: &Qp, device: &mut Device, burst: &Burst) {
    for packet in burst.packets() {
        let is_spoiled = device
            .monitor
            .injector
            .strike(Occasion::RocePacket)
            .is_some();
        let Some(frame) = packet.frame(is_spoiled) else {
            return;
        };
        let counter = qp.paths.primary.counter_index;
        device.ethernet.count_sent(counter, &frame);
        let Some(port) = device.ethernet.port_mut(qp.port()) else {
            return;
        };
        port.send_roce(frame, qp.number);
    }
}

/// The packet in a frame. Frames for other hosts are left to steering, as a bridge needs.
pub(crate) fn decode(port: &EthernetPort, frame: &Frame) -> Result<Burst, RoceError> {
    if !frame.is_multicast() && !port.has_mac(frame.destination()) {
        return Err(RoceError::NotRoce);
    }
    let is_v2_on = port.roce.takes_v2 && port.roce.udp_port != 0;
    Burst::from_frame(frame, is_v2_on.then_some(port.roce.udp_port))
}
