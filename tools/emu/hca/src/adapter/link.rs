// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's side of its links: the packets that it sends and receives.

use wire::{Burst, Port};

use super::lifecycle::Adapter;
use crate::firmware::Hca;
use crate::injection::{Effect, Occasion};
use crate::management;
use crate::transport::{arrival, turn};

impl Adapter {
    /// The port with this number, counted from 1.
    #[inline]
    pub fn port(&mut self, number: u8) -> Option<&mut Port> {
        self.hca.device.ports.agent.port_mut(number)
    }

    /// Whether the `cut-cable` fault keeps the link of `port` down.
    #[inline]
    pub fn is_cable_cut(&self, port: u8) -> bool {
        let injector = &self.hca.device.monitor.injector;
        injector.holds(Effect::CutCable(port))
    }

    /// Tells the driver of each port that has become active, or has ceased to be.
    #[inline]
    pub fn report_port_changes(&mut self) {
        management::report_port_changes(&mut self.hca.device);
    }

    /// Takes the oldest packet that needs no QP's turn, with its port.
    #[inline]
    pub fn next_urgent(&mut self) -> Option<(u8, Burst)> {
        self.hca.device.ports.outbox.pop_front()
    }

    /// Takes the QPN of the next QP whose turn has come. [`Self::end_turn`] must follow.
    #[inline]
    pub fn next_due_qp(&mut self) -> Option<u32> {
        let device = &mut self.hca.device;
        device.queues.qp_timers.pop_due(device.clock.now)
    }

    /// The next packets of a QP's turn, with their port.
    ///
    /// Their data may still be in the sender's memory, so the caller must deliver or copy them
    /// before it calls the adapter again.
    #[inline]
    pub fn next_burst(&mut self, qpn: u32) -> Option<(u8, Burst)> {
        let Hca { qps, device, .. } = &mut self.hca;
        let qp = qps.get_mut(qpn).filter(|_| device.memory.bus.mastering)?;
        turn::next_burst(qp, device)
    }

    /// Ends a QP's turn, in which it `has_sent` something or not.
    #[inline]
    pub fn end_turn(&mut self, qpn: u32, has_sent: bool) {
        let Hca { qps, device, .. } = &mut self.hca;
        if let Some(qp) = qps.get_mut(qpn).filter(|_| device.memory.bus.mastering) {
            turn::end(qp, device, has_sent);
        }
    }

    /// Whether the `lose-message` fault strikes packets that the adapter is about to send.
    #[inline]
    pub fn loses(&mut self, burst: &Burst) -> bool {
        let injector = &mut self.hca.device.monitor.injector;
        let starts_request = burst.first && !burst.is_response() && !burst.management;
        starts_request && injector.strike(Occasion::Message).is_some()
    }

    /// Takes packets that came in by `port`, or that `looped` back without leaving it.
    #[inline]
    pub fn receive(&mut self, port: u8, burst: &Burst, looped: bool) {
        arrival::receive(&mut self.hca.qps, &mut self.hca.device, port, burst, looped);
    }
}
